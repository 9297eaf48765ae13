import sys
from pathlib import Path

import numpy as np
import pytest

from compogen.data import import_dataset
from compogen.data.importers.formats import cswm
from compogen.worlds.video.grid import SHAPE_COLOURS, shapes

h5py = pytest.importorskip("h5py")
SAMPLES = Path(__file__).parents[4] / "shared/samples/cswm"


@pytest.fixture
def buffer(formats, tmp_path):
    return formats.cswm(tmp_path / "buffer.h5", [formats.noise(5)] * 2, [[1, 0, 2, 1]] * 2)


def test_episodes_come_in_numeric_order_with_their_last_frame(formats, tmp_path, monkeypatch):
    monkeypatch.setattr(cswm, "VALUES_PER_READ", 3 * 16 * 16 * 3)
    episodes = [formats.noise(2 + index, index) for index in range(12)]
    actions = [np.arange(len(frames) - 1) for frames in episodes]
    dataset = import_dataset(formats.cswm(tmp_path / "a.h5", episodes, actions), tmp_path / "data")
    assert np.array_equal(dataset.frames, np.concatenate(episodes))
    assert dataset.actions.tolist() == [action for taken in actions for action in (*taken, -1)]
    assert dataset.manifest["properties"] == {"markov": True, "horizon": 1, "action_count": 12}
    assert dataset.sources[10] == "a.h5#10"
    assert dataset.pairs is None


def test_stacked_frames_are_kept_and_all_zero_actions_dropped(formats, tmp_path):
    frames = formats.noise(11, shape=(16, 16, 6))
    dataset = import_dataset(formats.cswm(tmp_path / "a.h5", [frames], [[0] * 10], np.float64), tmp_path / "data")
    assert np.array_equal(dataset.frames, frames)
    assert dataset.actions is None
    assert dataset.manifest["properties"] == {"markov": True, "horizon": 10}


def test_a_grid_world_gets_pairs_from_its_evaluation_file(formats, tmp_path):
    episodes = [shapes().episode(np.random.default_rng(seed), held_out=True) for seed in range(9)]
    (tmp_path / "in").mkdir()
    for name, part in ("train", episodes[:4]), ("eval", episodes[4:]):
        formats.cswm(tmp_path / f"in/shapes_{name}.h5", [e.frames for e in part], [e.actions for e in part])
    dataset = import_dataset(tmp_path / "in", tmp_path / "data")
    assert [dataset.sources[episode] for episode in dataset.splits["id"]] == [f"shapes_eval.h5#{n}" for n in range(5)]
    assert dataset.manifest["properties"]["object_count"] == 5
    assert len(dataset.pairs.objects) > 30
    training = {frame.tobytes() for e in dataset.splits["train"] for frame in dataset.frames[11 * e : 11 * e + 11]}
    for before, after, changed, kind in zip(*vars(dataset.pairs).values(), strict=True):
        assert before.tobytes() not in training
        colour = list(SHAPE_COLOURS.values())[changed]
        old, new = (np.argwhere((frame == colour).all(-1)).mean(axis=0) for frame in (before, after))
        assert np.rint((new - old) / 10).tolist() == [[-1, 0], [0, 1], [1, 0], [0, -1]][kind]
    assert import_dataset(tmp_path / "in", tmp_path / "plain", actions_per_object=0).pairs is None


@pytest.mark.skipif(not SAMPLES.exists(), reason="needs C-SWM replay buffers")
@pytest.mark.parametrize(
    ("name", "shape", "count"), [("shapes", (36, 50, 50, 3), 20), ("balls", (22, 50, 50, 6), None)]
)
def test_real_buffers(name, shape, count, tmp_path):
    dataset = import_dataset(SAMPLES / f"{name}.h5", tmp_path / "data")
    assert dataset.frames.shape == shape
    assert dataset.manifest["properties"].get("action_count") == count
    with h5py.File(SAMPLES / f"{name}.h5") as file:
        truth = file["0/next_obs"][:].transpose(0, 2, 3, 1)
    assert np.abs(dataset.frames[1 : len(truth) + 1] / 255 - truth).max() <= 0.501 / 255


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("action", lambda old: old[:3], "4 steps but actions of shape (3,)"),
        ("action", lambda old: old - 1, "whole numbers"),
        ("action", lambda old: None, "no array 'action'"),
        ("obs", lambda old: old * 255, "Scale them"),
        ("obs", lambda old: old * np.nan, "Scale them"),
        ("obs", lambda old: old.transpose(0, 2, 3, 1), "shape (4, 16, 16, 3)"),
        ("next_obs", lambda old: old[::-1], "unbroken"),
    ],
)
def test_a_bad_episode_is_named(buffer, refused, name, change, cause):
    with h5py.File(buffer, "r+") as file:
        new = change(file["1"].pop(name)[:])
        if new is not None:
            file["1"][name] = new
    refused(buffer, "buffer.h5 (episode 1)", cause)


@pytest.mark.parametrize("kept", [0, 5, 3000, -1])
def test_a_truncated_file_is_refused(buffer, refused, kept):
    buffer.write_bytes(buffer.read_bytes()[:kept])
    refused(buffer, "buffer.h5", "truncated")


def test_files_with_different_channels_are_refused(buffer, formats, refused, tmp_path):
    formats.cswm(tmp_path / "stacked.h5", [formats.noise(3, shape=(16, 16, 6))], [[0, 0]])
    refused(tmp_path, "stacked.h5", "6 channels")


def test_without_h5py_the_message_has_the_install_command(buffer, refused, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    refused(buffer, 'pip install ".[formats]"')
