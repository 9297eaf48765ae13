from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compogen.data.splits.episodes import named_split, split_episodes
from compogen.data.splits.twins import Twins


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(1, 4), st.sampled_from([None, None, "train", "val", "id"])), min_size=1))
def test_splits_share_out_every_episode_and_never_train_on_a_held_out_video(videos):
    clips, named = zip(*videos, strict=True)
    origin = np.repeat(np.arange(len(videos)), clips)
    splits = split_episodes(origin, named, 0, Twins(len(origin)))
    assert sorted(np.concatenate(list(splits.values()))) == list(range(len(origin)))
    assert len(splits["train"])
    assert len(splits["id"]) or len(origin) == 1
    if {None, "train"} & set(named):
        assert {named[video] for video in origin[splits["train"]]} <= {None, "train"}
    if named.count(None) + named.count("train") >= 3:
        assert sum(len(set(origin[part])) for part in splits.values()) == len(videos)


@pytest.mark.parametrize(("count", "sizes"), [(3, [1, 1, 1]), (100, [80, 10, 10]), (20_000, [18_000, 1000, 1000])])
def test_a_tenth_is_held_out_twice_up_to_a_thousand(count, sizes):
    assert [len(part) for part in split_episodes(np.arange(count), [None] * count, 0, Twins(count)).values()] == sizes


def test_only_folders_and_files_of_many_episodes_name_a_split():
    assert named_split(Path("Test/a.mp4"), by_file_name=False) == "id"
    assert named_split(Path("test.mp4"), by_file_name=False) is None
    assert named_split(Path("balls_eval.h5"), by_file_name=True) == "id"
    assert named_split(Path("interval.h5"), by_file_name=True) is None
