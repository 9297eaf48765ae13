import numpy as np
import pytest

from compogen.worlds.video.grid import Habitats, shapes
from compogen.worlds.video.world import write_world


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_world(Habitats(), tmp_path_factory.mktemp("habitats") / "data", size=12, held_out=30, pairs=20)


def frames_of(data, split):
    return np.concatenate([np.arange(*data.offsets[episode : episode + 2]) for episode in data.splits[split]])


def on_own_ground(masks):
    """From the pictures: whether the middle of shape k is in the k-th fifth of the frame."""
    middles = [
        ((masks == k + 1) * np.arange(50)).sum(axis=(1, 2)) / (masks == k + 1).sum(axis=(1, 2)) for k in range(5)
    ]
    return np.stack(middles, axis=1) // 10 == np.arange(5)


def test_only_ood_shows_a_shape_on_its_held_out_ground_and_in_every_frame(data):
    for split in "train", "val", "id":
        assert not on_own_ground(data.masks[frames_of(data, split)]).any()
    unseen = on_own_ground(data.masks[frames_of(data, "ood")])
    assert unseen.any(axis=1).all() and unseen.any(axis=0).all()


def test_training_shows_every_other_ground(data):
    columns = data.states[frames_of(data, "train")][..., 1]
    assert [set(columns[:, k]) for k in range(5)] == [set(range(5)) - {k} for k in range(5)]


@pytest.mark.parametrize("split", ["train", "ood"])
def test_the_rules_are_those_of_shapes_in_every_split(data, split):
    plain, states = shapes(), data.states.astype(int)
    steps = [at for at in frames_of(data, split) if data.actions[at] >= 0]
    assert all(np.array_equal(plain.step(states[at], *divmod(data.actions[at], 4)), states[at + 1]) for at in steps)


def test_pairs_are_of_seen_frames():
    world, rng = Habitats(), np.random.default_rng(0)
    states = np.concatenate([world.change(rng, changed % 5).states for changed in range(100)])
    assert not on_own_ground(world.draw(states).masks).any()
