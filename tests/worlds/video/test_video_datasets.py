import numpy as np
import pytest

from compogen.support.errors import CompogenError
from compogen.worlds.video.grid import cubes, shapes
from compogen.worlds.video.sprites import MultiSprites
from compogen.worlds.video.three_body import ThreeBody
from compogen.worlds.video.world import Counts, one_change_pairs, write_world

WITH_ACTIONS = [cubes, shapes, MultiSprites]
WORLDS = [*WITH_ACTIONS, ThreeBody]


def frames_of(dataset, split):
    episodes = dataset.splits[split]
    return dataset.frames[dataset.offsets[episodes[0]] : dataset.offsets[episodes[-1] + 1]]


@pytest.mark.parametrize("world", WORLDS)
def test_a_smaller_set_is_the_start_of_a_larger_one(world, tmp_path):
    small, large = (write_world(world(), tmp_path / str(size), size, seed=3) for size in (2, 3))
    for split in "train", "val", "id":
        part = frames_of(small, split)
        assert np.array_equal(part, frames_of(large, split)[: len(part)])
    assert np.array_equal(small.pairs.after, large.pairs.after[:20])
    assert sorted(np.concatenate(list(large.splits.values()))) == list(range(len(large)))
    assert len({large.states[start].tobytes() for start in large.offsets[:-1]}) == len(large)
    assert np.diff(large.offsets).min() > large.manifest["properties"]["horizon"]
    assert (large.actions is None) == (world is ThreeBody)


def test_the_seed_decides_the_content(tmp_path):
    first, again, other = (write_world(shapes(), tmp_path / str(n), 1, seed) for n, seed in enumerate([0, 0, 1]))
    assert first.hash == again.hash != other.hash


def test_beyond_a_trial_size_the_held_out_parts_are_whole(tmp_path):
    world = shapes(16)
    assert world.counts == Counts(train=1000, held_out=1000, pairs=3000)
    world.counts = Counts(train=1000, held_out=7, pairs=30)
    dataset = write_world(world, tmp_path / "data", 50)
    assert [len(part) for part in dataset.splits.values()] == [50, 7, 7, 0]
    assert len(dataset.frames) == 50 * 101 + 14 * 11
    assert np.bincount(dataset.pairs.objects).tolist() == [6] * 5


@pytest.mark.parametrize("make_world", WITH_ACTIONS)
def test_each_stored_action_leads_to_the_next_frame(make_world, tmp_path):
    world = make_world()
    dataset = write_world(world, tmp_path / "data", 1)
    assert dataset.actions.dtype == np.int64
    assert np.array_equal(np.flatnonzero(dataset.actions == -1), dataset.offsets[1:] - 1)
    states, kinds = dataset.states.astype(int), dataset.manifest["properties"]["actions_per_object"]
    for time in np.flatnonzero(dataset.actions >= 0):
        assert np.array_equal(world.step(states[time], *divmod(dataset.actions[time], kinds)), states[time + 1])
    assert np.array_equal(world.draw(states).frames, dataset.frames)


@pytest.mark.parametrize("make_world", WORLDS)
def test_pairs_visibly_change_exactly_their_object(make_world):
    world = make_world()
    pairs = list(one_change_pairs(world, seed=0, count=120))
    for changed, change in pairs:
        assert np.flatnonzero((change.states[0] != change.states[1]).any(axis=1)).tolist() == [changed]
        assert (change.frames[0] != change.frames[1]).any()
    objects = np.array([changed for changed, _ in pairs])
    assert np.ptp(np.bincount(objects)) == 0
    assert not np.array_equal(objects[:60], objects[60:])
    if make_world in WITH_ACTIONS:
        assert all(np.array_equal(world.step(c.states[0], changed, c.kind), c.states[1]) for changed, c in pairs)


@pytest.mark.parametrize("option", [{"size": 0}, {"seed": -1}, {"held_out": 0}, {"pairs": -1}])
def test_impossible_counts_are_refused(option, tmp_path):
    with pytest.raises(CompogenError, match=next(iter(option))):
        write_world(shapes(), tmp_path / "data", **option)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("world", WORLDS)
def test_the_smallest_resolution_works_and_a_smaller_one_is_refused(world):
    assert world(16).episode(np.random.default_rng(0), held_out=True).masks.shape == (11, 16, 16)
    with pytest.raises(CompogenError, match="from 16 to 512"):
        world(15)
