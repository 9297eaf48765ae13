import pytest

from compogen import CompogenError
from compogen.runs.image_config import ImageConfig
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
