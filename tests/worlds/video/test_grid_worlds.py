from pathlib import Path

import numpy as np
import pytest

from compogen.worlds.video.grid import SHAPE_COLOURS, cubes, shapes

SAMPLE = Path(__file__).parents[4] / "shared/samples/cswm/shapes.h5"
STATE = np.array([[0, 0], [0, 1], [2, 2], [4, 4], [3, 0]])


@pytest.mark.parametrize(("kind", "target"), [(0, [1, 2]), (1, [2, 3]), (2, [3, 2]), (3, [2, 1])])
def test_directions_are_up_right_down_left(kind, target):
    expected = STATE.copy()
    expected[2] = target
    assert np.array_equal(shapes().step(STATE, 2, kind), expected)


@pytest.mark.parametrize(("changed", "kind"), [(0, 0), (0, 3), (3, 1), (3, 2), (0, 1), (1, 3)])
def test_walls_and_objects_block_a_move(changed, kind):
    assert np.array_equal(shapes().step(STATE, changed, kind), STATE)


@pytest.mark.parametrize("resolution", [20, 50, 65])
def test_a_shape_is_in_its_cell_with_its_colour(resolution):
    canvas = shapes(resolution).draw(STATE[None])
    for index, colour in enumerate(SHAPE_COLOURS.values()):
        shown = canvas.masks[0] == index + 1
        assert np.array_equal(np.argwhere(shown).mean(axis=0) * 5 // resolution, STATE[index])
        assert (canvas.frames[0][shown] == colour).all()
    assert not canvas.frames[canvas.masks == 0].any()


@pytest.mark.skipif(not SAMPLE.exists(), reason="needs a C-SWM replay buffer")
def test_shapes_replays_a_real_cswm_episode_pixel_for_pixel():
    h5py = pytest.importorskip("h5py")
    with h5py.File(SAMPLE) as file:
        truth = np.rint(file["0/obs"][:] * 255).transpose(0, 2, 3, 1)
        actions = file["0/action"][:-1]
    world = shapes()
    states = [np.array([np.argwhere((truth[0] == colour).all(-1))[0] // 10 for colour in SHAPE_COLOURS.values()])]
    for action in actions:
        states.append(world.step(states[-1], *divmod(action, 4)))
    assert np.array_equal(world.draw(np.stack(states)).frames, truth)


def test_a_near_cube_is_larger_and_hides_a_far_one():
    others = [[0, 4], [4, 0], [0, 3]]
    states = np.array([[[2, 2], [0, 0], *others], [[2, 2], [3, 2], *others], [[2, 2], [4, 4], *others]])
    for order in [0, 1, 2, 3, 4], [1, 0, 2, 3, 4]:
        masks = cubes().draw(states[:, order]).masks
        middle, moved = ((masks == order[index] + 1).sum(axis=(1, 2)) for index in (0, 1))
        assert middle[1] < 0.7 * middle[0]
        assert moved[2] > 1.5 * moved[0]


def test_a_cube_has_three_shades():
    canvas = cubes(64).draw(STATE[None])
    blues, counts = np.unique(canvas.frames[canvas.masks == 4][:, 2], return_counts=True)
    assert sorted(blues[np.argsort(counts)[-3:]]) == [140, 204, 255]


def test_a_frame_does_not_depend_on_the_rest_of_its_episode():
    world = cubes()
    episode = world.episode(np.random.default_rng(0), held_out=False)
    for time in range(0, 101, 10):
        assert np.array_equal(world.draw(episode.states[[time]]).frames[0], episode.frames[time])
