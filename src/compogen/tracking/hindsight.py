"""What the frames before and after say of a new track."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from compogen.tracking.figures import Figure
from compogen.tracking.palettes import palette
from compogen.tracking.parts import SMALLEST_PART
from compogen.tracking.tracks import Track, compete, grown

GAP = 0.05  # of its size: pieces that lie closer touch
PROOF = 4  # frames in which an object must be seen, and be seen apart from any other
STRAY = 0.1  # of its size, for each frame that an object is lost
SLIDE = 0.4  # of their joint size
SAME_COLOURS = 0.8  # Bhattacharyya's coefficient of two palettes


@dataclass
class Draft:
    """A frame whose labels may still change."""

    figure: Figure
    labels: np.ndarray  # [h, w], the names of tracks
    index: int
    areas: dict[int, int] = field(init=False)  # by track in view

    def __post_init__(self) -> None:
        names, areas = np.unique(self.labels[self.labels > 0], return_counts=True)
        self.areas = dict(zip(names.tolist(), areas.tolist(), strict=True))

    def give(self, region: np.ndarray, name: int) -> None:
        self.labels[region] = name
        self.__post_init__()

    def centre(self, name: int) -> np.ndarray:
        return np.argwhere(self.labels == name).mean(axis=0)


def whole_of(name: int, drafts: Sequence[Draft]) -> int:
    """The track that it mostly touches and is hardly ever seen apart from, or 0."""
    seen = [draft for draft in drafts if name in draft.areas]
    touching: Counter[int] = Counter()
    apart: Counter[int] = Counter()
    for draft in seen:
        near = set(np.unique(draft.labels[grown(draft.labels == name, 1 + GAP * draft.areas[name] ** 0.5)]).tolist())
        touching.update(near - {0, name})
        apart.update(draft.areas.keys() - near)
    wholes = [one for one, count in touching.items() if 2 * count >= len(seen) and apart[one] < min(PROOF, count)]
    return max((one for one in wholes if not _slide(name, one, seen)), key=touching.__getitem__, default=0)


def carried_by(name: int, drafts: Sequence[Draft]) -> int:
    """The track that it is a part of while both travel, or 0. Objects that only rest on each other are two."""
    seen = [draft for draft in drafts if name in draft.areas]
    if len(seen) < len(drafts) / 2:
        return 0
    travel = np.hypot(*(seen[-1].centre(name) - seen[0].centre(name)))
    return whole_of(name, seen) if travel > seen[-1].areas[name] ** 0.5 else 0


def _slide(name: int, other: int, drafts: Sequence[Draft]) -> bool:
    """Whether the two shift against each other further than the parts of one body do."""
    both = [draft for draft in drafts if other in draft.areas]
    offsets = np.array([draft.centre(name) - draft.centre(other) for draft in both])
    size = np.median([draft.areas[name] + draft.areas[other] for draft in both]) ** 0.5
    smaller = np.median([min(draft.areas[name], draft.areas[other]) for draft in both])
    shift = np.hypot(*np.ptp(np.quantile(offsets, [0.1, 0.9], axis=0), axis=0))
    return bool(smaller >= SMALLEST_PART and shift > SLIDE * size)


def lost_as(name: int, drafts: Sequence[Draft]) -> int:
    """The track of like colours that was last seen near where this one first was, or 0."""

    def colours(one: int) -> np.ndarray:
        return palette(np.concatenate([draft.figure.bins[draft.labels == one] for draft in drafts]))

    first = next(draft for draft in drafts if name in draft.areas)
    likeness = {}
    for other, last in {other: draft for draft in drafts for other in draft.areas}.items():
        size = max(draft.areas.get(one, 0) for draft in drafts for one in (name, other)) ** 0.5
        wait = first.index - last.index
        if wait > 0 and np.hypot(*(first.centre(name) - last.centre(other))) < size * (1 + STRAY * wait):
            likeness[other] = np.sqrt(colours(name) * colours(other)).sum()
    return max((one for one in likeness if likeness[one] > SAME_COLOURS), key=likeness.__getitem__, default=0)


def divide(name: int, parent: int, drafts: Sequence[Draft]) -> None:
    """Follow two tracks back from the last frame, where they parted, through those in which they were taken for one."""
    last = drafts[-1]
    if not {name, parent} <= last.areas.keys():
        return
    pair = {one: Track.of(last.labels == one, last.figure) for one in (parent, name)}
    for track in pair.values():
        track.velocity = -track.velocity
    for later, draft in pairwise(reversed(drafts)):
        both = replace(draft.figure, inside=draft.labels == parent)
        labels, swerves = compete(pair, both, later.figure.sight.camera)
        for one, track in pair.items():
            track.learn(labels == one, both, swerves[one])
        draft.give(labels == name, name)
