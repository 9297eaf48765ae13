import numpy as np
import pytest

from compogen.worlds.video.three_body import GRAVITY, ThreeBody, random_orbit, simulate

RING = np.exp(2j * np.pi * np.arange(3) / 3)


def test_lagranges_triangle_circles_at_the_known_rate():
    radius = 12
    speed = np.sqrt(GRAVITY / (np.sqrt(3) * radius))
    states = simulate((25 + 25j + radius * RING).tolist(), (1j * speed * RING).tolist())
    expected = 25 + 25j + radius * RING * np.exp(1j * speed / radius * 2 * np.arange(12))[:, None]
    assert np.abs(states[..., 0] + 1j * states[..., 1] - expected).max() < 0.2


@pytest.mark.parametrize("seed", range(5))
def test_orbits_keep_their_momentum_and_angular_momentum(seed):
    x, y, vx, vy = random_orbit(np.random.default_rng(seed)).T
    for conserved in vx, vy, x * vy - y * vx:
        assert np.ptp(conserved.sum(axis=0)) < 1e-9


def test_collisions_and_walls_end_an_orbit():
    assert simulate((25 + 25j + 5 * RING).tolist(), [0j] * 3) is None
    assert simulate((25 + 25j + 12 * RING).tolist(), (1 + 0.7j * RING).tolist()) is None


@pytest.mark.parametrize("resolution", [50, 80])
def test_frames_stack_the_older_picture_first_and_show_the_states(resolution):
    episode = ThreeBody(resolution).episode(np.random.default_rng(0), held_out=False)
    assert episode.frames.shape == (11, resolution, resolution, 6)
    assert np.array_equal(episode.frames[1:, ..., :3], episode.frames[:-1, ..., 3:])
    weights = episode.frames[..., 3:] / episode.frames[..., 3:].sum(axis=(1, 2), keepdims=True)
    centres = (np.arange(resolution) + 0.5) * 50 / resolution
    assert np.allclose(np.einsum("tyxb,x->tb", weights, centres), episode.states[..., 0], atol=0.05)
    assert np.allclose(np.einsum("tyxb,y->tb", weights, centres), episode.states[..., 1], atol=0.05)


@pytest.mark.parametrize("ball", range(3))
def test_a_pair_changes_only_the_channels_of_its_ball(ball):
    before, after = ThreeBody().change(np.random.default_rng(0), ball).frames
    assert np.flatnonzero((before != after).any(axis=(0, 1))).tolist() == [ball, ball + 3]
