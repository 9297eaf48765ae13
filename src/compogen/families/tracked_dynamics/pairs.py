"""Pairs of frames in which one object moves, which real video lacks (for Saanum et al., section 3.2).

A cast of tracked objects is pasted on a held-out frame. All draw their places from one pool and move equally far, so
that only its look can tell which one moved. Each scene cuts them from other frames, so that no one seam names them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from compogen.data.store.dataset import Dataset
from compogen.families.tracked_dynamics.compositor import Sprite, cleared, pasted
from compogen.interfaces.footage import Followed, PairedFrames
from compogen.interfaces.forecasts import TrackTable

MOVE = 0.04  # of the frame's side: about one patch
LEAST_TRAVEL = 0.02  # of the frame's side, from the first sight of an object to the farthest
LARGEST_SHARE = 0.25  # of the frame, for an object's box
LAYOUTS_TRIED = 30


def cast_of(tracks: TrackTable, most: int) -> tuple[np.ndarray, int]:
    """Long-lived tracks that move, and their frames in all. They share a frame, so no two are one object."""
    lives = np.zeros(tracks.numbers.max(initial=0) + 1, int)
    for number in np.unique(tracks.numbers):
        boxes = tracks.boxes[tracks.numbers == number] / tracks.side
        travels = np.linalg.norm(boxes[:, :2] - boxes[0, :2], axis=1).max() > LEAST_TRAVEL
        lives[number] = len(boxes) * (travels and np.median(boxes[:, 2:].prod(axis=1)) < LARGEST_SHARE)
    together = (tracks.numbers[tracks.rows(frame)] for frame in range(tracks.length))
    ranked = (numbers[np.argsort(-lives[numbers], kind="stable")[:most]] for numbers in together)
    cast = max((numbers[lives[numbers] > 0] for numbers in ranked), key=lambda one: (len(one), lives[one].sum()))
    return cast, int(lives[cast].sum())


@dataclass(frozen=True)
class ComposedPairs(Sequence[PairedFrames]):
    """Each is composed when it is asked for, and is the same every time."""

    dataset: Dataset
    clip: Followed
    cast: np.ndarray
    length: int
    hollow: bool

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, number: Any) -> Any:
        rng, tracks = np.random.default_rng(range(self.length)[number]), self.clip.tracks
        rows = [rng.choice(np.flatnonzero(tracks.numbers == one)) for one in self.cast]
        cuts = [self._cut(tracks.frames[row], tracks.numbers[row]) for row in rows]
        picture, mask = self._frame(int(rng.integers(tracks.length)))
        ground, places = cleared(picture, np.isin(mask, self.cast)), self._places(rng)
        turns = rng.uniform(0, 2 * np.pi, len(cuts))
        moves = MOVE * tracks.side * np.stack([np.cos(turns), np.sin(turns)], axis=1)
        after = [pasted(ground, cuts, places + moves * alone[:, None]) for alone in np.eye(len(cuts))]
        return PairedFrames(pasted(ground, cuts, places), after)

    def _frame(self, frame: int) -> tuple[Image.Image, np.ndarray]:
        return self.dataset.picture(self.clip.frames[frame]), self.clip.numbered(frame)

    def _cut(self, frame: int, number: int) -> Sprite:
        picture, mask = self._frame(frame)
        return Sprite.of(cleared(picture, mask > 0) if self.hollow else picture, mask == number)

    def _places(self, rng: np.random.Generator) -> np.ndarray:
        """Where the cast has been seen. Of a few layouts, the first without overlap, or else the roomiest."""
        boxes = self.clip.tracks.boxes[np.isin(self.clip.tracks.numbers, self.cast)]
        layouts = rng.choice(boxes[:, :2], (LAYOUTS_TRIED, len(self.cast)))
        first, second = np.triu_indices(len(self.cast), 1)
        needed = np.median(boxes[:, 2:], axis=0) + MOVE * self.clip.tracks.side
        room = (np.abs(layouts[:, first] - layouts[:, second]) / needed).max(axis=2).min(axis=1)
        return layouts[room.clip(max=1).argmax()]


def scenes(
    dataset: Dataset, clips: Sequence[Followed], count: int, objects: int, hollow: bool
) -> Sequence[PairedFrames]:
    """From the clip with the best cast."""
    casts = [(*cast_of(clip.tracks, objects), clip) for clip in clips]
    cast, _, clip = max(casts, key=lambda one: (len(one[0]), one[1]))
    return ComposedPairs(dataset, clip, cast, count, hollow) if len(cast) > 1 else []
