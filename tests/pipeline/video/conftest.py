import shutil

import numpy as np
import pytest

from compogen.data.store.dataset import Dataset
from compogen.data.store.writer import create_dataset
from compogen.worlds.video.grid import shapes
from compogen.worlds.video.world import write_world


@pytest.fixture(scope="session")
def grid(tmp_path_factory):
    """A small world with actions, masks and pairs, which tests must not change."""
    return write_world(shapes(20), tmp_path_factory.mktemp("grid") / "data", size=40, held_out=40, pairs=60)


@pytest.fixture
def footage(tmp_path):
    """Makes what a user might import: any size, uneven lengths, no pairs, and no word on what it shows."""

    def make(train=(9, 3, 8), held_out=(12, 5), size=(24, 70, 3), continuous=False, still=False, name="footage"):
        rng = np.random.default_rng(0)
        with create_dataset(tmp_path / name, {}) as writer:
            for length in (*train, *held_out):
                frames = rng.integers(1 if still else 256, size=(length, *size), dtype=np.uint8)
                actions = rng.normal(500, 100, (length, 2)).astype(np.float32) if continuous else None
                writer.add_frames(frames, None, actions)
                writer.end_episode()
            writer.set_splits({"train": np.arange(len(train)), "id": np.arange(len(train), len(writer))}, {})
            writer.set_sources([f"clip-{index}.mp4" for index in range(len(writer))])
            writer.properties["horizon"] = 3
        return Dataset(tmp_path / name)

    return make


@pytest.fixture
def blanked(tmp_path, monkeypatch):
    """Copies a dataset with the named arrays zeroed from a row on, and lets that pass for an undamaged one."""
    monkeypatch.setattr("compogen.data.splits.scorable.refuse_damage", lambda _: None)

    def copy(dataset, **firsts):
        folder = shutil.copytree(dataset.path, tmp_path / "blanked")
        for name, first in firsts.items():
            np.load(folder / f"{name}.npy", mmap_mode="r+")[first:] = 0
        return Dataset(folder)

    return copy
