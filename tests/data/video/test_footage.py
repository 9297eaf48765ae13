"""Real video keeps its frames, and a long one is split by time."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compogen.data import describe, import_dataset, preview_sheet, summarise
from compogen.data.splits.episodes import split_in_time
from compogen.data.video.streams import open_video


def counting(length, shape=(8, 8)):
    """Frame t is grey at t."""
    return np.tile(np.arange(length, dtype=np.uint8)[:, None, None, None], (1, *shape, 3))


def times(dataset):
    """For each split, the first and last frame of its episodes."""
    ends = [dataset.frames[[start, stop - 1], 0, 0, 0].tolist() for start, stop in pairwise(dataset.offsets)]
    return {name: [ends[episode] for episode in part] for name, part in dataset.splits.items() if len(part)}


def test_a_movie_keeps_its_frames_in_their_own_shape(formats, tmp_path):
    path = formats.movie(tmp_path / "a.mp4", 15 * counting(12, (48, 112)))
    dataset = import_dataset(path, tmp_path / "data")
    assert (dataset.manifest["format"], dataset.frames.shape) == (2, (12, 64, 64, 3))
    assert dataset.manifest["properties"] == {"markov": False, "horizon": 10, "frame_rate": pytest.approx(10)}
    for moment in open_video(path):
        assert np.abs(np.asarray(dataset.picture(moment.index), dtype=int) - np.asarray(moment.picture)).max() <= 2
    assert np.flatnonzero(~dataset.ignored[0, :, 0]).tolist() == list(range(18, 45))
    assert "1 episode, 12 frames in their own shape" in describe(dataset)
    assert preview_sheet(dataset).getpixel((1010, 40)) == dataset.picture(11).getpixel((0, 0))


@pytest.mark.parametrize(
    ("shape", "resolution", "kept"),
    [((16, 1100), None, (15, 1024)), ((16, 100), 32, None), ((16, 99), None, None), ((128, 128), None, None)],
)
def test_which_frames_are_kept(shape, resolution, kept, formats, tmp_path):
    formats.folder(tmp_path / "in", counting(2, shape))
    dataset = import_dataset(tmp_path / "in", tmp_path / "data", kind="videos", resolution=resolution)
    assert (dataset.photos and tuple(dataset.photos.sizes[0])) == kept


def test_kept_frames_share_a_size(formats, refused, tmp_path):
    formats.folder(tmp_path / "in", counting(3, (16, 100)))
    formats.folder(tmp_path / "in", counting(1, (20, 100)))
    refused(tmp_path / "in", "frame1.png has another size")


@pytest.mark.parametrize("width", [32, 128])
def test_objects_that_pass_one_at_a_time_are_each_counted_once(width, formats, tmp_path):
    masks = np.zeros((10, 16, width), dtype=np.uint8)
    masks[:, 4:12, 4:12] = (2 + np.arange(10) // 2)[:, None, None]
    formats.folder(tmp_path / "in", counting(10, (16, width)), "{}.png")
    formats.folder(tmp_path / "in", masks, "{}_mask.png")
    dataset = import_dataset(tmp_path / "in", tmp_path / "data", kind="videos")
    assert summarise(dataset)["objects"] == dataset.manifest["properties"]["object_count"] == 5
    assert [dataset.annotation(frame).numbers for frame in (0, 1, 9)] == [(2,), (2,), (6,)]


def test_one_long_video_is_split_by_time(formats, tmp_path):
    formats.folder(tmp_path / "in", counting(100))
    (tmp_path / "actions.csv").write_text("action\n" + "\n".join(map(str, range(99))))
    dataset = import_dataset(tmp_path / "in", tmp_path / "data", actions=tmp_path / "actions.csv")
    assert times(dataset) == {"train": [[0, 49]], "val": [[55, 69]], "id": [[75, 99]]}
    assert (dataset.sources, dataset.split_rule["by"]) == (["in@0", "in@55", "in@75"], "time")
    assert dataset.actions[48:52].tolist() == [48, -1, 55, 56]


def test_clips_of_one_long_video_leave_a_gap_too(formats, tmp_path):
    formats.folder(tmp_path / "in", counting(105))
    dataset = import_dataset(tmp_path / "in", tmp_path / "data", clip_length=10)
    assert len(dataset) == 10
    assert {name: (ends[0][0], ends[-1][1]) for name, ends in times(dataset).items()} == {
        "train": (0, 29),
        "val": (40, 59),
        "id": (70, 99),
    }


@pytest.mark.parametrize(
    ("lengths", "expected"),
    [
        ({"a": 60, "b": 5}, {"train": [[0, 27], [0, 4]], "val": [[31, 41]], "id": [[45, 59]]}),
        ({"train/a": 60, "test/b": 5}, {"train": [[0, 45]], "val": [[49, 59]], "id": [[0, 4]]}),
        ({"a": 60, "b": 60, "c": 60}, {"train": [[0, 59]], "val": [[0, 59]], "id": [[0, 59]]}),
    ],
)
def test_time_supplies_only_what_whole_videos_cannot(lengths, expected, formats, tmp_path):
    for number, (name, length) in enumerate(lengths.items()):
        frames = counting(length)
        frames[:, -1] = 100 * number  # or they would be copies of one video
        formats.folder(tmp_path / "in" / name, frames)
    assert times(import_dataset(tmp_path / "in", tmp_path / "data", kind="videos")) == expected


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.integers(60, 5000), st.none() | st.floats(0.5, 240), st.integers(2, 30), st.just(1) | st.integers(2, 40))
def test_parts_are_ordered_long_enough_and_never_touch(length, rate, least, unit):
    parts = split_in_time(length, rate, ["id", "val"], least, unit)
    if parts is None:
        assert length < 12 * max(least, unit)
        return
    assert list(parts) == ["train", "val", "id"]
    assert parts["train"].start == 0 and length - unit < parts["id"].stop <= length
    assert all(len(part) >= least and not part.start % unit and not part.stop % unit for part in parts.values())
    assert all(later.start - earlier.stop >= min(10, length / 20) for earlier, later in pairwise(parts.values()))
