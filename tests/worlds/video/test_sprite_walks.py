import numpy as np
import pytest

from compogen.worlds.video.sprites import CHANGES, MultiSprites

CORNERS = np.array([[0, 0, 5, 0], [0, 11, 5, 0], [11, 0, 0, 19], [10, 10, 3, 0]])
KINDS = list(CHANGES)


def pixels_before_and_after(index, change):
    world = MultiSprites(128)
    masks = world.draw(np.stack([CORNERS, world.step(CORNERS, index, KINDS.index(change))])).masks
    return [np.argwhere(mask == index + 1) for mask in masks]


@pytest.mark.parametrize(("change", "shift"), [("up", (-8, 0)), ("right", (0, 8)), ("down", (8, 0)), ("left", (0, -8))])
def test_moves(change, shift):
    before, after = pixels_before_and_after(3, change)
    assert np.array_equal(before + shift, after)


@pytest.mark.parametrize(("change", "scale"), [("grow", 0.9), ("shrink", 0.7)])
def test_area_follows_the_scale(change, scale):
    before, after = pixels_before_and_after(3, change)
    assert len(after) / len(before) == pytest.approx((scale / 0.8) ** 2, rel=0.05)


@pytest.mark.parametrize(("change", "degrees"), [("turn clockwise", 18), ("turn anticlockwise", -18)])
def test_turns(change, degrees):
    _, after = pixels_before_and_after(1, change)
    down, right = np.linalg.eigh(np.cov(after.T)).eigenvectors[:, -1]
    assert np.degrees(np.arctan(down / right)) == pytest.approx(degrees, abs=1.5)


def test_limits_block_and_orientation_wraps():
    world = MultiSprites()
    for index, change in (0, "up"), (0, "left"), (0, "grow"), (1, "right"), (2, "down"), (2, "shrink"):
        assert np.array_equal(world.step(CORNERS, index, KINDS.index(change)), CORNERS)
    assert world.step(CORNERS, 2, KINDS.index("turn clockwise"))[2, 3] == 0
    assert world.step(CORNERS, 0, KINDS.index("turn anticlockwise"))[0, 3] == 19
