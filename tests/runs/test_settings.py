import pytest

from compogen import CompogenError
from compogen.runs.image_config import ImageConfig
from compogen.runs.presets import image_config
from compogen.runs.settings import override, read_yaml


def test_settings_may_be_nested_dotted_dashed_or_text(tmp_path):
    (tmp_path / "settings.yaml").write_text("loss:\n  kl: 1e-4\ntraining.learning-rate: '0.5'\ntraining.clip: none\n")
    config = override(ImageConfig(), read_yaml(tmp_path / "settings.yaml"))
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
        override(ImageConfig(), settings)


@pytest.mark.parametrize("text", ["a: " + "[" * 500, "a: &a [1]\nb: *a", "a: !!python/name:len", "- 1", "a: ["])
def test_yaml_that_is_not_plain_settings_is_refused(tmp_path, text):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(CompogenError, match=r"bad\.yaml"):
        read_yaml(tmp_path / "bad.yaml")


@pytest.mark.parametrize(
    ("data", "expected"), [((32, 32), (4, (32, 32))), ((224, 224), (8, (64, 64))), ((120, 240), (8, (32, 64)))]
)
def test_large_data_is_scaled_down_in_its_own_shape(data, expected):
    assert ImageConfig(resolution=64).working_size(data) == expected


def test_crowded_scenes_get_longer_training_and_a_spare_slot_unless_told_otherwise(scenes):
    plain, crowded = (image_config("layered", scenes, 0, None, settings) for settings in ({}, {"slots": 5}))
    assert (plain.all_slots, crowded.all_slots) == (3, 6) and crowded.replay.steps > plain.replay.steps
    chosen = image_config("layered", scenes, 0, crowded.training.steps // 2, {"slots": 5, "layers.spare_slots": 0})
    assert (chosen.all_slots, chosen.replay.steps) == (5, crowded.replay.steps // 2)


def test_a_setting_that_the_layered_model_would_ignore_is_refused(scenes):
    with pytest.raises(CompogenError, match="ignores the `loss` settings"):
        image_config("layered", scenes, 0, None, {"loss.cross_slot": 1})
