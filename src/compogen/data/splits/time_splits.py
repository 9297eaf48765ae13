"""Splits a long video by time, with gaps, so that neighbouring frames never fall on both sides."""

from collections.abc import Mapping, Sequence
from math import ceil

from compogen.data.splits.episodes import FEWEST_TO_SPLIT
from compogen.data.video.recording import VideoSet

Parts = Mapping[str, range]  # the frames of each split, in order of time
SHARES = {"id": 0.25, "val": 0.15}
SHORTEST = 60  # frames
GAP_SECONDS, LEAST_GAP, MOST_GAP_SHARE = 1, 10, 0.05


def parts_by_video(
    source: VideoSet, named: Sequence[str | None], horizon: int, clip_length: int | None
) -> dict[int, Parts]:
    """For the long training videos, where they are too few to hold some out. `named` is each video's given split."""
    training = [video for video, name in enumerate(named) if name == "train"]
    if source.keeps_videos_whole or len(training) >= FEWEST_TO_SPLIT:
        return {}
    missing = [name for name in SHARES if name not in named]
    parts, least = {}, clip_length or horizon + 1
    for video in training if missing else ():
        recording = source.recordings[video]
        if found := split_in_time(recording.length, recording.rate, missing, least, clip_length or 1):
            parts[video] = found
    return parts


def split_in_time(length: int, rate: float | None, held_out: Sequence[str], least: int, unit: int) -> Parts | None:
    """`held_out` is taken from the end, in whole units of frames and `least` or more. None if too little remains."""
    if length < SHORTEST:
        return None
    gap = unit * ceil(min(max(LEAST_GAP, GAP_SECONDS * (rate or 0)), MOST_GAP_SHARE * length) / unit)
    parts, stop = {}, length - length % unit
    for name in held_out:
        parts[name] = range(stop - unit * max(ceil(least / unit), round(SHARES[name] * length / unit)), stop)
        stop = parts[name].start - gap
    return {"train": range(stop)} | dict(reversed(parts.items())) if stop >= max(least, length / 4) else None
