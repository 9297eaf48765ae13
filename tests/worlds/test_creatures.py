from itertools import combinations

import numpy as np
import pytest
from PIL import Image

from compogen import worlds
from compogen.data import coverage
from compogen.support.errors import CompogenError
from compogen.worlds.creatures import draw_creatures
from compogen.worlds.layouts import Anchored


def test_creatures_differ_in_silhouette_and_coats_show_at_14_pixels():
    pictures, shapes = {}, {}
    for (name, coat), cutout in draw_creatures().items():
        canvas, mask = np.zeros((32, 32, 3), dtype=np.float32), np.zeros((32, 32), dtype=np.uint8)
        Anchored(32).sprite(cutout).draw(canvas, mask, np.array([16.0, 16.0]), 1)
        pictures[name, coat], shapes[name] = canvas, mask > 0
    assert len(shapes) == 32 and len(pictures) == 96
    for a, b in combinations(shapes, 2):
        assert (shapes[a] ^ shapes[b]).sum() >= 15, (a, b)
    for name, (a, b) in ((name, coats) for name in shapes for coats in combinations(("plain", "stripes", "spots"), 2)):
        assert (np.abs(pictures[name, a] - pictures[name, b]).max(axis=-1) > 30).sum() >= 8, (name, a, b)


def test_the_background_split_is_balanced(tmp_path):
    data = worlds.make("creatures", tmp_path / "data", size=2400)
    assert [len(part) for part in data.splits.values()] == [1600, 200, 300, 300]
    assert data.frames.shape == (2400, 32, 32, 3)
    seen = coverage(data).train > 0
    assert set(seen.sum(axis=0)) == {16} and set(seen.sum(axis=1)) == {5}
    assert (data.labels.objects[:, 1] < 0).mean() == pytest.approx(0.25, abs=0.03)
    assert np.array_equal(data.masks.max(axis=(1, 2)), (data.labels.objects >= 0).sum(axis=1))


def test_a_seed_fixes_the_data_at_any_resolution(tmp_path):
    first, same, other = (
        worlds.make("creatures", tmp_path / str(i), size=70, seed=seed) for i, seed in enumerate([0, 0, 1])
    )
    assert first.hash == same.hash != other.hash
    assert first.split_rule["held_out"] != other.split_rule["held_out"]
    large = worlds.make("creatures", tmp_path / "large", size=70, resolution=224)
    shrunk = np.array([Image.fromarray(frame).resize((32, 32)) for frame in large.frames])
    assert np.abs(shrunk.astype(int) - first.frames).mean() < 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"world": "creature"}, "Did you mean 'creatures'"),
        ({"size": 30}, r"Use --size \d+ or more"),
        ({"resolution": 225}, "from 8 to 224"),
        ({"seed": -1}, "--seed"),
        ({"by": "colour"}, "no split 'colour'"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing(tmp_path, options, message):
    with pytest.raises(CompogenError, match=message):
        worlds.make(**{"world": "creatures", "out": tmp_path / "data", **options})
    assert not list(tmp_path.iterdir())
