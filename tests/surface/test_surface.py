import pytest
import yaml

from tests.surface.pin import PIN, breaks, call_breaks, current

PINNED = yaml.safe_load(PIN.read_text())


def test_nothing_public_has_gone_or_changed():
    assert breaks(PINNED, current()) == []


def test_everything_public_is_pinned():
    assert current() == PINNED, "Pin the additions with `python -m tests.surface.pin`."


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        ("run / out size=1 more=2 * seed=0 extra=None", []),
        ("run out=None size=1 seed=0", []),
        ("run / out size=1", ["seed is gone"]),
        ("run / out more=2 size=1 * seed=0", ["size has moved"]),
        ("run / out * size=1 seed=0", ["size has moved"]),
        ("run out / size=1 * seed=0", ["out can no longer be named"]),
        ("run / out size=2 * seed", ["size had the default 1", "seed had the default 0"]),
        ("run / out size=1 * seed=0 data", ["data is new and required"]),
    ],
)
def test_the_pin_tells_additions_from_breaks(new, expected):
    assert list(call_breaks(["run", "/", "out", "size=1", "*", "seed=0"], new.split())) == expected


def test_the_pin_misses_a_name_or_a_command():
    pinned = {"calls": {"compogen eval": []}, "names": {"presets": ["a", "b"]}}
    now = {"calls": {}, "names": {"presets": ["b", "c"]}}
    assert breaks(pinned, now) == ["compogen eval: it is gone", "presets: a is gone"]
