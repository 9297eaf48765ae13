"""Splits episodes: as the user's names for files and folders say, and otherwise at random."""

import re
from collections.abc import Mapping, Sequence
from math import ceil
from pathlib import Path

import numpy as np

from compogen.data.splits.assigning import TRAIN_WORDS, VAL_WORDS
from compogen.data.splits.twins import Twins
from compogen.data.video.recording import VideoSet

WORDS = TRAIN_WORDS | VAL_WORDS | dict.fromkeys(("test", "eval", "evaluation", "id"), "id")
HELD_OUT_SHARE, MOST_HELD_OUT = 0.1, 1000
FEWEST_TO_SPLIT = 3


def named_split(relative: Path, by_file_name: bool) -> str | None:
    """The split that a folder is named after, or with `by_file_name` a word in a name such as `cubes_eval.h5`."""
    words = [part.casefold() for part in relative.parts[:-1]]
    if by_file_name:
        words += re.findall(r"[a-z]+", relative.name.casefold())
    return next((WORDS[word] for word in words if word in WORDS), None)


def given_splits(named: Sequence[str | None]) -> list[str]:
    """Each video's split before any is held out, from the one that the user gave it, if any."""
    if not {"train", None} & set(named):
        return ["train"] * len(named)
    scored = "id" if "id" in named else "val"  # as the validation sets of MOVi and DAVIS are
    return ["id" if name == scored else name or "train" for name in named]


def split_episodes(videos: np.ndarray, named: Sequence[str | None], seed: int, twins: Twins) -> dict[str, np.ndarray]:
    """`videos[e]` is the video that episode e was cut from, and `named[v]` the split that the user gave video v."""
    split = np.array(given_splits(named), dtype=object)[videos]
    training = np.flatnonzero(split == "train")
    # The clips of a video and of its copies stay together. With too few videos for that, the last clips are held out.
    links = [*enumerate(videos.tolist()), *enumerate((-1 - twins.groups).tolist())]
    units = Twins(len(videos), links).groups
    if len(whole := np.unique(units[training])) >= FEWEST_TO_SPLIT:
        order = np.random.default_rng(seed).permutation(whole)
    else:
        units, order = twins.groups, np.unique(twins.groups[training])[::-1]
    count = int(np.clip(round(HELD_OUT_SHARE * len(order)), 1, MOST_HELD_OUT))
    for name in "id", "val":
        if name not in split and len(order) > count:
            split[training[np.isin(units[training], order[:count])]] = name
            order = order[count:]
    return {name: np.flatnonzero(split == name) for name in ("train", "val", "id")}


# Splits a long video by time, with gaps, so that neighbouring frames never fall on both sides.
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
