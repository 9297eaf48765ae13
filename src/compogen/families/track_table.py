"""The objects of one clip through time, and the stretches of their paths from which dynamics learn."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import ndimage

from compogen.data.store.annotations import Size


class Paths(NamedTuple):
    """Boxes around one moment, which are NaN where the object is not seen."""

    seen: np.ndarray  # [row, context, 4], ending with that moment
    future: np.ndarray  # [row, horizon, 4]


class Sighting(NamedTuple):
    """The objects of one frame, in the order of their slots."""

    numbers: np.ndarray  # [object], of its track, which no other object ever has
    slots: np.ndarray  # [object], its value in the mask, which another may take after it has left
    boxes: np.ndarray  # [object, 4]: x and y of its mask's centroid, and its width and height, in pixels

    @classmethod
    def of(cls, mask: np.ndarray, first: int = 1) -> Self:
        """Of the slots from `first` up in a mask [H, W], each taken for one track."""
        spans = {slot: span for slot, span in enumerate(ndimage.find_objects(mask + (1 - first)), first) if span}
        slots, boxes = np.array(list(spans), np.int64), np.empty((len(spans), 4), np.float32)
        for box, (slot, (rows, columns)) in zip(boxes, spans.items(), strict=True):
            y, x = np.argwhere(mask[rows, columns] == slot).mean(axis=0) + 0.5
            box[:] = columns.start + x, rows.start + y, columns.stop - columns.start, rows.stop - rows.start
        return cls(slots, slots, boxes)


@dataclass(frozen=True)
class TrackTable:
    """A clip's sightings end to end: a row for each object in each frame that shows it."""

    size: Size
    length: int  # in frames
    frames: np.ndarray
    numbers: np.ndarray
    slots: np.ndarray
    boxes: np.ndarray

    @classmethod
    def of(cls, size: Size, found: Sequence[Sighting]) -> Self:
        frames = np.repeat(np.arange(len(found)), [len(one.slots) for one in found])
        return cls(size, len(found), frames, *map(np.concatenate, zip(*found, strict=True)))

    def rows(self, frame: int) -> slice:
        return slice(*np.searchsorted(self.frames, [frame, frame + 1]))

    @property
    def side(self) -> float:
        """That of a square of the frame's area."""
        return float(np.sqrt(self.size[0] * self.size[1]))

    @property
    def origin(self) -> np.ndarray:
        """A box of no size in the middle of the frame."""
        return np.array([self.size[1] / 2, self.size[0] / 2, 0, 0], np.float32)

    def paths(self, context: int, horizon: int) -> Paths:
        """Around each row."""
        stride = self.numbers.max(initial=0) + 1
        keys = self.frames * stride + self.numbers
        wanted, order = keys[:, None] + stride * np.arange(1 - context, horizon + 1), keys.argsort()
        rows = order[np.searchsorted(keys, wanted, sorter=order).clip(max=len(keys) - 1)]
        boxes = np.where((keys[rows] == wanted)[..., None], self.boxes[rows], np.float32("nan"))
        return Paths(boxes[:, :context], boxes[:, context:])

    @property
    def places(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's frame, and its place among the objects of that frame."""
        return self.frames, np.arange(len(self.frames)) - np.searchsorted(self.frames, self.frames)

    @property
    def most_at_once(self) -> int:
        return int(self.places[1].max(initial=0)) + 1

    def by_frame(self, values: np.ndarray, places: int) -> np.ndarray:
        """Values [row, ...] as [frame, place, ...], with NaN in the places that a frame does not need."""
        padded = np.full((self.length, places, *values.shape[1:]), np.nan, np.float32)
        padded[self.places] = values
        return padded
