"""What would stop a step from being captured on CUDA, found without a card. `tests/cuda` has the real thing."""

from collections import Counter

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

import compogen
from compogen.interfaces.video_config import PAPER
from compogen.training.batches import Batches, Rows
from compogen.training.capture import Graph
from compogen.training.loop import Loss, Schedule, fit
from compogen.worlds.video.grid import shapes
from compogen.worlds.video.world import write_world
from tests.families.tracked_dynamics.footage import circling, small_settings
from tests.presets import IMAGE_PRESETS, VIDEO_PRESETS

WAITING = ("_local_scalar_dense", "is_nonzero", "equal", "nonzero", "masked_select", "bincount", "_unique2")


class OnlyOnTheDevice(TorchDispatchMode):
    """The CPU plays the card. `meta`, as the default device, plays the host."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name = func.overloadpacket.__name__
        masks = (
            name.startswith("index")
            and isinstance(args[1], list)
            and torch.bool in [getattr(i, "dtype", 0) for i in args[1]]
        )
        assert name not in WAITING and not masks, f"{name} waits for the device"
        result = func(*args, **(kwargs or {}))
        assert not getattr(result, "is_meta", False), f"{name} works on the host"
        assert name != "lift_fresh" or not result.ndim, "a list or an array is uploaded"
        return result


@pytest.fixture
def checked(monkeypatch):
    """Counts the second call of each graph, which is checked, by title."""
    counts = Counter()

    def run(graph, work):
        graph._calls += 1
        if graph._calls != 2:
            return work()
        counts[graph._title] += 1
        with torch.device("meta"), OnlyOnTheDevice():
            return work()

    def unchecked(function):
        def call(*arguments):
            with torch.device("cpu"), _disable_current_modes():
                return function(*arguments)

        return call

    monkeypatch.setattr(Graph, "run", run)
    # These take another path on a card, or would move a tensor to the default device.
    for owner, name in (Batches, "__call__"), (Rows, "__getitem__"), (functional, "one_hot"), (torch, "as_tensor"):
        monkeypatch.setattr(owner, name, unchecked(getattr(owner, name)))
    return counts


@pytest.mark.parametrize(
    "mistake",
    [
        lambda values, done: min(done, 0.5),
        lambda values, done: values[values > 0],
        lambda values, done: values[[0, 1]],
        lambda values, done: torch.rand(2),
        lambda values, done: values.new_tensor([1, 2]),
    ],
)
def test_the_check_finds_the_usual_mistakes(checked, mistake):
    model = nn.Linear(2, 2)

    def loss(done):
        mistake(model.bias, done)
        return Loss(model.bias.sum(), {})

    with pytest.raises(AssertionError, match=r"device|host|uploaded"):
        fit(model, loss, Schedule(2, 0.1))


@pytest.mark.parametrize("preset", IMAGE_PRESETS)
def test_image_presets_train_replay_and_search_on_the_device_alone(checked, preset, scenes, tiny, checkpoint, tmp_path):
    settings = tiny | {"replay.steps": 2, "search.steps": 4, "search.left_alone": 0}
    if IMAGE_PRESETS[preset].encoder.base:
        settings["encoder.base"] = checkpoint("Dinov2")
    compogen.train(preset, scenes, tmp_path, steps=2, settings=settings, device="cpu")
    model = compogen.load(tmp_path, device="cpu")
    model.predict(scenes.frames[:2])
    if replayable := model.refusal(model.config, "replay") is None:
        compogen.replay_run(tmp_path, device="cpu")
    assert checked[f"training {preset}"]
    assert (bool(checked["replay"]), bool(checked["search"])) == (replayable, model.decoder is not None)


def test_the_model_of_real_video_trains_on_the_device_alone(checked, small_photo, tmp_path):
    data, settings = circling(tmp_path, 8), small_settings(small_photo)
    compogen.train("tracked-dynamics", data, tmp_path / "run", steps=2, settings=settings, device="cpu")
    assert checked["training tracked-dynamics"]


def test_video_presets_train_on_the_device_alone(checked, tmp_path):
    data = write_world(shapes(20), tmp_path / "data", size=2, held_out=2, pairs=0)
    for preset in (preset for preset in VIDEO_PRESETS if not preset.startswith(PAPER)):
        settings = {"training.batch": 2} | ({"frozen": tmp_path / "cwm"} if preset == "slot-decoder" else {})
        settings |= {"dynamics.kind": "transformer"} if preset == "seq-ae" else {}
        compogen.train(preset, data, tmp_path / preset, steps=2, settings=settings, device="cpu")
        assert checked[f"training {preset}"]
