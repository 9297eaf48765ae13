"""Starts a track for any loose piece of figure, and judges it before its frames are given out."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import count
from typing import NamedTuple

import cv2
import numpy as np
from torch import Tensor

from compogen.tracking.figures import Figure
from compogen.tracking.hindsight import GAP, PROOF, Draft, carried_by, divide, lost_as, whole_of
from compogen.tracking.parts import coloured_parts
from compogen.tracking.sights import CELL
from compogen.tracking.tracks import Track, compete, grown

TRIAL = 20  # frames, after which a new track is judged
HELD = 2 * TRIAL  # so that a judgement reaches as far back
PATIENCE = 25  # frames for which a hidden track is waited for
INTACT = 0.85  # of its whole area, which an object's pieces must have between them to be objects
RETRY = 5  # frames
SMALLEST = CELL**2 / 3


class Linked(NamedTuple):
    labels: np.ndarray  # [h, w], the names of tracks, which start anew in each scene
    areas: dict[int, int]
    lasting: set[int]  # the tracks that are in this frame or will be in a later one
    features: Tensor


class _Birth(NamedTuple):
    frame: int
    parent: int  # the track that it broke away from, or 0


def link(figures: Iterable[Figure]) -> Iterator[Linked]:
    """Each frame of one scene."""
    linker = _Linker()
    for index, figure in enumerate(figures):
        linker.add(figure, index)
        linker.judge(born_by=index - TRIAL)
        linker.judge_again(index)
        if len(linker.drafts) > HELD:
            yield linker.oldest()
    linker.judge(born_by=index)
    while linker.drafts:
        yield linker.oldest()


class _Linker:
    def __init__(self) -> None:
        self.drafts: deque[Draft] = deque()
        self._tracks: dict[int, Track] = {}
        self._on_trial: dict[int, _Birth] = {}
        self._young: dict[int, int] = {}  # past their trial, with the frames of their births
        self._next_try: dict[int, int] = {}  # the frame from which a track may be tried for parts again
        self._names = count(1)

    def add(self, figure: Figure, index: int) -> None:
        tracks = self._tracks
        labels, swerves = compete(tracks, figure, np.linalg.pinv(figure.sight.camera))
        for parent in [0, *tracks]:
            pieces = _pieces(figure.inside & (labels == parent), GAP * tracks[parent].area ** 0.5 if parent else 0)
            if parent and not _has_parted(tracks[parent], pieces):
                continue
            for piece in pieces[1:] if parent else pieces:
                name = next(self._names)
                labels[piece], tracks[name], self._on_trial[name] = name, Track.of(piece, figure), _Birth(index, parent)
            if parent:
                tracks[parent] = Track.of(pieces[0], figure)
        for parent in [name for name in tracks if index >= self._next_try.get(name, 0)]:
            self._try_parts(parent, labels, figure, index)
        for name, swerve in swerves.items():
            tracks[name].learn(labels == name, figure, swerve)
        self.drafts.append(Draft(figure, labels, index))
        self._tracks = {name: track for name, track in tracks.items() if track.unseen <= PATIENCE and track.area > 1}
        self._next_try = {name: frame for name, frame in self._next_try.items() if frame > index}

    def _try_parts(self, parent: int, labels: np.ndarray, figure: Figure, index: int) -> None:
        """Objects that touch from first to last never come loose, so parts of another hue go on trial too."""
        for part in coloured_parts(labels == parent, figure.sight.pixels)[1:]:
            name = next(self._names)
            labels[part], self._tracks[name], self._on_trial[name] = name, Track.of(part, figure), _Birth(index, parent)
            self._tracks[parent], self._next_try[parent] = Track.of(labels == parent, figure), index + RETRY
            self._next_try[name] = index + RETRY

    def judge(self, born_by: int) -> None:
        """A new track is part of another, a flicker, one that was lost, or an object of its own."""
        for name in [name for name, birth in self._on_trial.items() if birth.frame <= born_by]:
            birth = self._on_trial.pop(name)
            self._young[name] = birth.frame
            if whole := whole_of(name, self.drafts):
                self._merge(name, whole)
            elif sum(name in draft.areas for draft in self.drafts) < min(PROOF, len(self.drafts) / 2):
                self._merge(name, birth.parent)
            elif lost := lost_as(name, self.drafts):
                self._merge(name, lost)
            elif birth.parent:
                divide(name, birth.parent, [draft for draft in self.drafts if draft.index <= birth.frame])
                # The name goes on with whichever of the two was the parent in the frames that were given out.
                if self.drafts[0].areas.get(name, 0) > self.drafts[0].areas.get(birth.parent, 0):
                    self._rename({name: birth.parent, birth.parent: name})

    def judge_again(self, index: int) -> None:
        """The pieces of one that came out from behind a sign were seen apart, but have travelled as one since."""
        for name in [name for name, born in self._young.items() if born <= index - HELD]:
            del self._young[name]
            if (whole := carried_by(name, list(self.drafts)[-TRIAL:])) in self._young:
                self._merge(name, whole)

    def oldest(self) -> Linked:
        lasting = {name for draft in self.drafts for name in draft.areas}
        draft = self.drafts.popleft()
        return Linked(draft.labels, draft.areas, lasting, draft.figure.sight.features)

    def _merge(self, name: int, whole: int) -> None:
        last = self.drafts[-1]
        if name in last.areas and whole:
            self._tracks[whole] = Track.of(np.isin(last.labels, (name, whole)), last.figure)
        if whole in self._tracks or not whole:
            self._tracks.pop(name, None)
        self._rename({name: whole})

    def _rename(self, names: dict[int, int]) -> None:
        for draft in self.drafts:
            for new, region in [(names[old], draft.labels == old) for old in names.keys() & draft.areas.keys()]:
                draft.give(region, new)
        for name, birth in self._on_trial.items():
            parent = names.get(birth.parent, birth.parent)
            self._on_trial[name] = _Birth(birth.frame, 0 if parent == name else parent)
        self._tracks = {names.get(name, name): track for name, track in self._tracks.items()}


def _has_parted(track: Track, pieces: list[np.ndarray]) -> bool:
    """Whether its pieces are objects. What a pole cuts in two loses area, and its pieces stay near."""
    if len(pieces) < 2:
        return False
    region = np.logical_or.reduce(pieces)
    return region.sum() > INTACT * track.whole or len(_pieces(region, track.whole**0.5)) > 1


def _pieces(region: np.ndarray, gap: float) -> list[np.ndarray]:
    """Those that could be objects, largest first."""
    pieces = cv2.connectedComponents(grown(region, gap / 2).view(np.uint8))[1]
    areas = np.bincount(pieces[region])
    return [region & (pieces == piece) for piece in np.argsort(-areas) if areas[piece] >= SMALLEST]
