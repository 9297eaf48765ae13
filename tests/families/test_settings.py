from types import SimpleNamespace

import pytest
import torch

from compogen import CompogenError
from compogen.data.io.text_files import read_yaml
from compogen.families.layered.model import LayeredModel
from compogen.interfaces.parts import PartsConfig
from compogen.inversion import EntropySearch, PooledReplay, PriorSearch, RoleReplay
from compogen.pipeline.stages import configure
from compogen.registry import presets
from compogen.runs.settings import override


@pytest.mark.parametrize(
    ("section", "method"),
    [
        ("replay", RoleReplay),
        ("published_replay", PooledReplay),
        ("search", PriorSearch),
        ("published_search", EntropySearch),
    ],
)
def test_a_config_and_the_library_have_the_same_defaults(section, method):
    defaults = getattr(PartsConfig(), section).model_dump(exclude={"prototypes", "left_alone"})
    assert method(**defaults) == method()


def test_settings_may_be_nested_dotted_dashed_or_text(tmp_path):
    (tmp_path / "settings.yaml").write_text("loss:\n  kl: 1e-4\ntraining.learning-rate: '0.5'\ntraining.clip: none\n")
    config = override(PartsConfig(), read_yaml(tmp_path / "settings.yaml"))
    assert (config.loss.kl, config.training.learning_rate, config.training.clip) == (1e-4, 0.5, None)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"training.stesp": 3}, "Did you mean 'training.steps'"),
        ({"training.steps": 0}, "training.steps = 0.*greater than 0"),
        ({"loss.kl": "nan"}, "loss.kl.*finite"),
        ({"encoder.heads": 5}, "multiple of encoder.heads"),
        ({"slots": 1}, "Too few slots"),
    ],
)
def test_a_bad_setting_is_named(settings, message):
    with pytest.raises(CompogenError, match=message):
        override(PartsConfig(), settings)


def test_a_whole_number_may_have_an_exponent():
    assert override(PartsConfig(), {"training.steps": "2e3"}).training.steps == 2000


@pytest.mark.parametrize(
    ("data", "expected"), [((32, 32), (4, (32, 32))), ((224, 224), (8, (64, 64))), ((120, 240), (8, (32, 64)))]
)
def test_large_data_is_scaled_down_in_its_own_shape(data, expected):
    record = SimpleNamespace(resolution=data, objects=(), backgrounds=())
    model = LayeredModel(PartsConfig(resolution=64), record, torch.device("cpu"))
    assert (model.patch, model.size) == expected


def test_crowded_scenes_get_longer_training_and_a_spare_slot_unless_told_otherwise(scenes):
    plain, crowded = (configure("layered", scenes, 0, None, settings) for settings in ({}, {"slots": 5}))
    assert (plain.layers.spare_slots, crowded.layers.spare_slots) == (
        0,
        1,
    ) and crowded.replay.steps > plain.replay.steps
    chosen = configure("layered", scenes, 0, crowded.training.steps // 2, {"slots": 5, "layers.spare_slots": 0})
    assert (chosen.layers.spare_slots, chosen.replay.steps) == (0, crowded.replay.steps // 2)


def test_a_setting_that_the_layered_model_would_ignore_is_refused(scenes):
    with pytest.raises(CompogenError, match="ignores the `loss` settings"):
        configure("layered", scenes, 0, None, {"loss.cross_slot": 1})


@pytest.mark.parametrize(
    ("preset", "settings", "message"),
    [
        ("layered", {"replay.real": 0}, "The layered model replays"),
        ("layered-dynamics", {"images.dim": 20}, "dim must exceed"),
        ("crl", {"training.batch": 1}, "A contrastive loss takes"),
        ("tracked-dynamics", {"training.batch": 1}, "A contrastive loss takes"),
    ],
)
def test_settings_that_conflict_are_refused_in_the_rules_own_words(preset, settings, message):
    with pytest.raises(CompogenError, match=f"^Bad setting. {message}"):
        override(presets()[preset].preset_config(preset), settings)
