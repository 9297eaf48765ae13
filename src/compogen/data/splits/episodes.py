"""Splits episodes: as the user's names for files and folders say, and otherwise at random."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from compogen.data.splits.twins import Twins

WORDS = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "id",
    "eval": "id",
    "evaluation": "id",
    "id": "id",
}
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
