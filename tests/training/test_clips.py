import numpy as np
import pytest
import torch

from compogen.data.store.dataset import Dataset
from compogen.data.store.writer import create_dataset
from compogen.training.frames import clip_starts, window_batches

CPU = torch.device("cpu")


@pytest.fixture
def numbered(tmp_path):
    """Episodes of 4, 2, 7 and 5 frames. Each frame's brightness and action are its index."""
    with create_dataset(tmp_path / "data", {}) as writer:
        for indices in np.split(np.arange(18), [4, 6, 13]):
            writer.add_frames(
                np.ones((1, 4, 6, 3), np.uint8) * indices[:, None, None, None].astype(np.uint8), None, indices
            )
            writer.end_episode()
        writer.set_splits({"train": np.arange(3), "id": np.array([3])}, {})
    return Dataset(tmp_path / "data")


def test_every_episode_gives_a_clip_before_any_gives_a_second(numbered):
    assert clip_starts(numbered, "train", 2, stride=2).tolist() == [0, 4, 6, 2, 8, 10]
    assert clip_starts(numbered, "id", 6).tolist() == []


def test_windows_cover_the_training_episodes_and_never_leave_one(numbered):
    clips = window_batches(numbered, 3, 200, (2, 3), CPU)()
    assert set(clips.starts.tolist()) == {0, 1, 6, 7, 8, 9, 10}
    indices = clips.starts[:, None] + torch.arange(3)
    torch.testing.assert_close(clips.frames * 255, indices[..., None, None, None].float().expand(200, 3, 3, 2, 3))
    assert clips.actions.equal(indices[:, :2])
