"""One-change pairs from held-out steps, where each action is known to change one object."""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise

import numpy as np

from compogen.data.store.annotations import Size
from compogen.data.video.recording import Recording
from compogen.data.video.storing import Clip

MOST_PAIRS = 3000
MOST_BYTES = 200 * 2**20  # pairs wait in memory to be shuffled

Pair = tuple[np.ndarray, np.ndarray, int, int]  # before, after, object, kind of change


def _steps(recording: Recording, clips: Sequence[Clip], size: Size) -> Iterator[tuple[np.ndarray, np.ndarray, int]]:
    wanted = {time for clip in clips for time in range(clip.start, clip.start + clip.length - 1)}
    for time, (before, after) in enumerate(pairwise(recording.frames())):
        if time in wanted:
            yield before.pixels(size), after.pixels(size), time


def pairs_from_actions(
    recordings: Sequence[Recording],
    actions: Sequence[np.ndarray],
    clips: Sequence[Clip],
    size: Size,
    objects: int,
    kinds: int,
) -> list[Pair]:
    """The first visible changes in `clips`, up to an equal share for each object."""
    found: list[list[Pair]] = [[] for _ in range(objects)]
    for video, group in groupby(clips, key=lambda clip: clip.video):
        for before, after, time in _steps(recordings[video], list(group), size):
            share = min(MOST_PAIRS, MOST_BYTES // (2 * before.nbytes)) // objects
            changed, kind = divmod(int(actions[video][time]), kinds)
            if len(found[changed]) < share and not np.array_equal(before, after):
                found[changed].append((before, after, changed, kind))
    return [pair for pairs in found for pair in pairs]
