from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from compogen.compositing.cutouts import CutOut, alone
from compogen.compositing.pasting import compose, replayed, without
from compogen.compositing.scenes import draw_recipes
from compogen.runs.segmentation_config import CompositingConfig

RED, GREEN, BLUE, WHITE = (255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 255)
PLAIN = CompositingConfig()


def square(thing, ground, top, left, side, size=(60, 80)):
    inside = np.zeros(size, dtype=bool)
    inside[top : top + side, left : left + side] = True
    return CutOut.of(Image.fromarray(np.where(inside[..., None], thing, ground).astype(np.uint8)), inside)


def test_an_object_takes_the_place_of_the_backgrounds_own_which_leaves_no_gother():
    scene = compose(square(RED, GREEN, 5, 5, 10), square(WHITE, BLUE, 20, 40, 21), PLAIN)
    wanted = square(RED, BLUE, 25, 45, 10)
    assert np.array_equal(scene.image, wanted.image) and np.array_equal(scene.inside, wanted.inside)


def test_an_object_keeps_its_share_of_the_picture():
    scene = compose(square(RED, GREEN, 5, 5, 10), square(WHITE, BLUE, 0, 0, 4, size=(120, 160)), PLAIN)
    assert scene.inside.sum() == 400


def test_an_object_alone_is_cropped_and_a_full_one_leaves_grey():
    assert alone(square(RED, GREEN, 5, 5, 10)).image.getcolors() == [(100, RED)]
    assert without(square(RED, GREEN, 0, 0, 99), PLAIN).getcolors() == [(4800, (128, 128, 128))]


def test_replay_trades_a_halo_of_the_old_background_for_the_new():
    loose = CutOut(square(RED, GREEN, 20, 20, 20).image, square(RED, GREEN, 19, 19, 22).mask)
    scene = replayed(loose, square(WHITE, BLUE, 20, 40, 20), PLAIN)
    colours = {colour for _, colour in scene.image.getcolors()}
    assert {RED, BLUE} < colours and max(green for _, green, _ in colours) < GREEN[1] / 4  # blended, with no green rim
    assert scene.inside.sum() == pytest.approx(22**2, rel=0.05)


def test_relighting_takes_the_old_backgrounds_cast_off_an_object():
    diver = square((84, 104, 164), (84, 104, 164), 10, 10, 20)
    scene = compose(diver, square(WHITE, (100, 100, 100), 10, 10, 20), CompositingConfig(relight=1))
    assert np.ptp(np.asarray(scene.image)[scene.inside][0]) <= 10


def test_every_class_meets_every_background_equally_however_rare_it_is():
    classes = np.repeat([0, 1, 2], [300, 30, 6])
    pairs = draw_recipes("varied", np.arange(336), classes, 270, seed=0)
    assert Counter((classes[one], classes[other]) for _, one, other, _ in pairs) == dict.fromkeys(np.ndindex(3, 3), 30)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.integers(0, 3), max_size=12), st.integers(1, 30), st.booleans())
def test_pairs_are_of_two_different_usable_pictures(classes, count, labelled):
    usable = np.arange(len(classes))[::2]
    pairs = draw_recipes("varied", usable, np.array(classes) if labelled else None, count, seed=1)
    assert len(pairs) == (count if len(usable) > 1 else 0)
    assert all(one != other and {one, other} <= set(usable) for _, one, other, _ in pairs)
