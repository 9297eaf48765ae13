"""Starts a track for any loose piece of figure, and judges it with hindsight before its frames are given out."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import count, pairwise
from typing import NamedTuple

import cv2
import numpy as np
from torch import Tensor

from compogen.families.photo.tracking.figures import Figure
from compogen.families.photo.tracking.sights import CELL
from compogen.families.photo.tracking.tracks import Track, compete

TRIAL = 20  # frames, after which a new track is judged
HELD = 2 * TRIAL
PATIENCE = 25  # frames for which a hidden track is waited for
PROOF = 4  # frames in which an object must be seen, and be seen apart from any other
SMALLEST = CELL**2 / 3
GAP = 0.05  # of its size: pieces that lie closer are one
SAME_COLOURS = 0.7


@dataclass
class _Frame:
    figure: Figure
    labels: np.ndarray
    index: int
    areas: dict[int, int] = field(init=False)  # by track in view

    def __post_init__(self) -> None:
        self.count()

    def count(self) -> None:
        names, areas = np.unique(self.labels[self.labels > 0], return_counts=True)
        self.areas = dict(zip(names.tolist(), areas.tolist(), strict=True))

    def give(self, region: np.ndarray, name: int) -> None:
        self.labels[region] = name
        self.count()


class Linked(NamedTuple):
    labels: np.ndarray  # [h, w], the names of tracks, which start anew in each scene
    areas: dict[int, int]
    lasting: set[int]  # the tracks that are in this frame or will be in a later one
    features: Tensor


@dataclass
class _Birth:
    index: int
    parent: int  # the track that it broke away from, or 0


@dataclass
class _Linker:
    tracks: dict[int, Track] = field(default_factory=dict)
    on_trial: dict[int, _Birth] = field(default_factory=dict)
    held: deque[_Frame] = field(default_factory=deque)
    names: Iterator[int] = field(default_factory=lambda: count(1))

    def add(self, figure: Figure, index: int) -> None:
        labels, swerves = compete(self.tracks, figure, np.linalg.pinv(figure.sight.camera))
        for parent in [0, *self.tracks]:
            pieces = _pieces(figure.inside & (labels == parent), GAP * self.tracks[parent].size if parent else 0)
            for piece in pieces[1:] if parent else pieces:
                name = next(self.names)
                labels[piece], self.tracks[name] = name, Track.of(piece, figure)
                self.on_trial[name] = _Birth(index, parent)
                if parent:
                    self.tracks[parent] = replace(Track.of(pieces[0], figure), velocity=self.tracks[parent].velocity)
        for name, swerve in swerves.items():
            self.tracks[name].learn(labels == name, figure, swerve)
        self.held.append(_Frame(figure, labels, index))
        self.tracks = {name: t for name, t in self.tracks.items() if t.unseen <= PATIENCE and t.size > 1}

    def judge(self, born_by: int) -> None:
        while due := [name for name, birth in self.on_trial.items() if birth.index <= born_by]:
            name = due[0]
            birth = self.on_trial.pop(name)
            seen = [frame for frame in self.held if name in frame.areas]
            if whole := self._whole_of(name, seen):
                self._rename(name, whole)
            elif len(seen) < min(PROOF, len(self.held) / 2):
                self._rename(name, birth.parent)
            elif birth.parent:
                self._divide_back(birth, name)

    def oldest(self) -> Linked:
        lasting = {name for frame in self.held for name in frame.areas}
        frame = self.held.popleft()
        return Linked(frame.labels, frame.areas, lasting, frame.figure.sight.features)

    def _whole_of(self, name: int, seen: list[_Frame]) -> int:
        """The track that it touches and hardly ever leaves, or 0."""
        touching: dict[int, int] = {}
        present: dict[int, int] = {}
        for frame in seen:
            region = frame.labels == name
            near = _grown(region, 1 + GAP * region.sum() ** 0.5)
            for other in np.unique(frame.labels[near]).tolist():
                touching[other] = touching.get(other, 0) + 1
            for other in frame.areas:
                present[other] = present.get(other, 0) + 1
        wholes = [
            o
            for o, n in touching.items()
            if o not in (0, name) and present[o] - n < min(PROOF, n) and n >= len(seen) / 2
        ]
        return max(wholes, key=touching.__getitem__, default=0)

    def _rename(self, name: int, whole: int) -> None:
        for frame in self.held:
            if name in frame.areas:
                frame.give(frame.labels == name, whole)
        for birth in self.on_trial.values():
            birth.parent = whole if birth.parent == name else birth.parent
        if whole in self.on_trial and self.on_trial[whole].parent == whole:
            self.on_trial[whole].parent = 0
        self.tracks.pop(name, None)
        last = self.held[-1]
        if whole and (region := last.labels == whole).any():
            self.tracks[whole] = Track.of(region, last.figure)

    def _divide_back(self, birth: _Birth, name: int) -> None:
        """Follow it and its parent backwards, through the frames in which they were taken for one."""
        frames = [frame for frame in reversed(self.held) if frame.index <= birth.index]
        regions = {one: frames[0].labels == one for one in (birth.parent, name)}
        if not all(region.any() for region in regions.values()):
            return
        pair = {one: Track.of(region, frames[0].figure) for one, region in regions.items()}
        for track in pair.values():
            track.velocity = -track.velocity
        for later, frame in pairwise(frames):
            both = replace(frame.figure, inside=frame.labels == birth.parent)
            labels, swerves = compete(pair, both, later.figure.sight.camera)
            for one, track in pair.items():
                track.learn(labels == one, both, swerves[one])
            frame.give(labels == name, name)


def link(figures: Iterable[Figure]) -> Iterator[Linked]:
    """Each frame of one scene."""
    linker = _Linker()
    for index, figure in enumerate(figures):
        linker.add(figure, index)
        linker.judge(index - TRIAL)
        if len(linker.held) > HELD:
            yield linker.oldest()
    linker.judge(index)
    while linker.held:
        yield linker.oldest()


def _grown(region: np.ndarray, reach: float) -> np.ndarray:
    return cv2.dilate(region.view(np.uint8), np.ones((2 * round(reach) + 1,) * 2, dtype=np.uint8)).view(bool)


def _pieces(region: np.ndarray, gap: float) -> list[np.ndarray]:
    """Those that could be objects, largest first."""
    pieces = cv2.connectedComponents(_grown(region, gap / 2).view(np.uint8))[1]
    areas = np.bincount(pieces[region])
    return [region & (pieces == piece) for piece in np.argsort(-areas) if areas[piece] >= SMALLEST]
