import importlib.util
import sys

import numpy as np
import pytest
from scipy.spatial.distance import pdist

from compogen.support.errors import CompogenError
from compogen.worlds.video.rigid import (
    CAMERA,
    SHAPES,
    STATE_NAMES,
    Body,
    Simulation,
    mesh,
    random_cast,
    rigid_simple,
    rigid_varied,
    throw,
)
from compogen.worlds.video.world import one_change_pairs, write_world

needs_pybullet = pytest.mark.skipif(not importlib.util.find_spec("pybullet"), reason="needs the physics extra")


def at(*position, velocity=(0, 0, 0)):
    return [*position, 0, 0, 0, 1, *velocity]


def staged(cast, motions, resolution=16):
    stage = Simulation(resolution)
    stage.set_up(cast, np.array(motions, dtype=float))
    return stage


def test_casts_have_three_to_ten_bodies_that_start_apart_and_head_for_the_middle():
    rng = np.random.default_rng(0)
    casts = [random_cast(rng) for _ in range(60)]
    assert {len(cast) for cast in casts} == set(range(3, 11))
    for cast in casts:
        motions, reach = throw(cast, rng), np.array([body.reach for body in cast])
        assert (pdist(motions[:, :3]) > (reach[:, None] + reach)[np.triu_indices(len(cast), 1)]).all()
        assert (motions[:, 2] - reach >= 1).all()
        assert np.abs(motions[:, 7:9] + motions[:, :2]).max() <= 4


@pytest.mark.parametrize("shape", SHAPES)
def test_a_mesh_faces_outward_and_encloses_the_volume_of_its_shape(shape):
    corners, normals = mesh(shape)
    assert np.linalg.det(corners.reshape(-1, 3, 3)).sum() / 6 == pytest.approx(SHAPES[shape], rel=0.07)
    assert ((corners * normals).sum(axis=1) > 0).all()


def test_without_pybullet_the_message_has_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "pybullet", None)
    with pytest.raises(CompogenError, match=r'pip install "\.\[physics\]"'):
        rigid_simple()


@needs_pybullet
def test_a_thrown_body_follows_a_parabola():
    stage = staged([Body("small", "red", "metal", "cube")], [at(0, 0, 5, velocity=(2, 0, 0))])
    stage.advance(6)
    assert stage.motions()[0] == pytest.approx(at(1, 0, 5 - 10 * 0.5**2 / 2, velocity=(2, 0, -5)), abs=0.02)


@needs_pybullet
def test_rubber_bounces_higher_than_metal_and_both_come_to_rest():
    cast = [Body("large", "red", material, "sphere") for material in ("rubber", "metal")]
    stage = staged(cast, [at(-2, 0, 4), at(2, 0, 4)])
    stage.advance(13)
    assert stage.motions()[0, 2] > stage.motions()[1, 2] + 0.2
    stage.advance(24)
    assert stage.motions()[:, 2] == pytest.approx(0.7, abs=0.02)


@needs_pybullet
def test_a_collision_keeps_momentum():
    cast = [Body("large", "red", "metal", "sphere"), Body("small", "red", "rubber", "sphere")]
    stage = staged(cast, [at(0, 0, 9, velocity=(4, 0, 0)), at(2, 0, 9)])
    stage.advance(6)
    speeds = stage.motions()[:, 7]
    assert speeds[1] > 4 > speeds[0]
    assert speeds @ [body.mass for body in cast] == pytest.approx(4 * cast[0].mass)


@needs_pybullet
def test_a_sphere_is_drawn_where_and_as_large_as_the_lens_says_and_casts_a_shadow():
    cast = [Body("small", "red", "metal", "cube"), Body("large", "blue", "rubber", "sphere")]
    stage = staged(cast, [at(50, 0, 1), at(*np.multiply(CAMERA, 0.3))], resolution=64)
    frame, mask = stage.render()
    assert np.unique(mask).tolist() == [0, 2]
    assert np.argwhere(mask).mean(axis=0) == pytest.approx(31.5, abs=1)
    radius = 0.7 / (0.7 * np.linalg.norm(CAMERA)) * 35 / 32 * 64
    assert np.count_nonzero(mask) == pytest.approx(np.pi * radius**2, rel=0.1)
    assert frame[32, 32].argmax() == 2
    assert (frame == 105).all(axis=-1).any()


@needs_pybullet
@pytest.mark.parametrize("make_world", [rigid_simple, rigid_varied])
def test_sets_are_nested_and_masks_name_only_bodies_that_are_present(make_world, tmp_path):
    world = make_world(16)
    small, large = (write_world(world, tmp_path / str(size), size, held_out=1, pairs=2) for size in (1, 2))
    assert np.array_equal(small.states, np.delete(large.states, np.s_[24:48], axis=0))
    assert np.array_equal(small.frames, np.delete(large.frames, np.s_[24:48], axis=0))
    assert np.array_equal(small.pairs.after, large.pairs.after)
    assert large.actions is None
    assert (large.masks.max(axis=(1, 2)) <= large.states[..., STATE_NAMES.index("present")].sum(axis=1)).all()
    casts = {large.states[start, :, STATE_NAMES.index("present") :].tobytes() for start in large.offsets[:-1]}
    assert len(casts) == (4 if world.varied else 1)


@needs_pybullet
def test_pairs_move_one_body_of_a_fixed_cast():
    pairs = list(one_change_pairs(rigid_varied(32), seed=0, count=10))
    for changed, change in pairs:
        assert np.flatnonzero((change.states[0] != change.states[1]).any(axis=1)).tolist() == [changed]
        assert np.array_equal(change.states[..., 10:], pairs[0][1].states[..., 10:])
