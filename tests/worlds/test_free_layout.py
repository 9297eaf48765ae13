import numpy as np
import pytest
from PIL import Image

from compogen.support.errors import CompogenError
from compogen.worlds import make
from compogen.worlds.layouts import Free, StagedScene


@pytest.fixture(scope="module")
def stages():
    layout, rng = Free(None), np.random.default_rng(0)
    cutout = Image.new("RGBA", (50, 50))
    cutout.paste("red", (5, 5, 45, 45))
    photograph = layout.shrink(Image.fromarray(rng.integers(60, 160, (9, 12, 3), dtype=np.uint8)))
    stage = layout.stager(60, rng)
    return [stage([layout.sprite(cutout)] * 4, photograph) for _ in range(60)]


def alone(stage, place):
    one = StagedScene(stage.backdrop, [stage.sprites[place]], stage.centres[[place]], stage.scales[[place]])
    return one.paint()[1] > 0


def test_objects_overlap_by_up_to_a_third(stages):
    hidden = [1 - (stage.paint()[1] == k + 1).sum() / alone(stage, k).sum() for stage in stages for k in range(4)]
    assert 0.3 < max(hidden) <= 1 / 3 + 1e-9


def test_objects_are_whole_and_differ_in_size_by_up_to_half(stages):
    sides = np.sqrt([alone(stage, k).sum() for stage in stages for k in range(4)])
    assert np.abs(sides - 64 * Free.side * np.concatenate([stage.scales for stage in stages])).max() < 1.1
    assert 1.4 < sides.max() / sides.min() < 1.6


def test_backgrounds_are_cropped_and_lit_anew(stages):
    backdrops = np.stack([stage.backdrop for stage in stages]).reshape(len(stages), -1)
    assert np.ptp(backdrops.mean(axis=1)) > 40
    assert np.median(np.corrcoef(backdrops)) < 0.5


def test_free_creatures_have_one_to_four_objects_with_masks_to_match(tmp_path):
    data = make("creatures", tmp_path / "data", size=120, layout="free")
    counts = (data.labels.objects >= 0).sum(axis=1)
    assert data.resolution == (64, 64) and set(counts) == {1, 2, 3, 4}
    assert [len(np.unique(mask)) - 1 for mask in data.masks] == counts.tolist()


def test_a_world_of_videos_has_no_layout(tmp_path):
    with pytest.raises(CompogenError, match="--layout"):
        make("cubes", tmp_path / "data", layout="free")
