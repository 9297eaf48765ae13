import numpy as np
from PIL import Image

from compogen.worlds import compose, make
from compogen.worlds.layouts import STEP, Anchored


def test_a_pair_differs_only_around_one_object(tmp_path):
    data = make("creatures", tmp_path / "data", size=100, resolution=16)
    assert np.bincount(data.pairs.objects).tolist() == [6] * 5
    assert set(data.manifest["properties"]["object_names"]) < set(data.labels.object_names)
    for before, after in zip(data.pairs.before, data.pairs.after, strict=True):
        changed = np.argwhere((before != after).any(axis=2))
        assert len(changed) and np.ptp(changed, axis=0).max() <= 16 * (Anchored.side + STEP) + 3


def test_a_pair_is_labelled_with_the_object_that_moved_and_its_direction(tmp_path):
    for folder in ("objects", "backgrounds"):
        (tmp_path / folder).mkdir()
    for channel, name in enumerate("abc"):
        cutout = Image.new("RGBA", (20, 20))
        cutout.paste((*(255 * (channel == other) for other in range(3)), 255), (2, 2, 18, 18))
        cutout.save(tmp_path / "objects" / f"{name}.png")
        Image.new("RGB", (8, 8)).save(tmp_path / "backgrounds" / f"{name}.png")
    pairs = compose(tmp_path / "objects", tmp_path / "backgrounds", tmp_path / "data", size=40).pairs
    places = np.indices((32, 32))[::-1]
    for before, after, moved, action in zip(pairs.before, pairs.after, pairs.objects, pairs.actions, strict=True):
        assert np.abs(before - after.astype(int)).sum(axis=(0, 1)).argmax() == moved
        first, second = ((places * im[..., moved]).sum(axis=(1, 2)) / im[..., moved].sum() for im in (before, after))
        step = np.array([(-1, 0), (1, 0), (0, -1), (0, 1)][action]) * 32 * STEP
        assert np.abs(second - first - step).max() < 1  # the other object can hide an edge
