"""From a stream of frames to a stream of tracks."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby

import cv2
import numpy as np
from PIL import Image
from scipy import ndimage

from compogen.families.photo.encoder import SceneEncoder
from compogen.tracking.figures import figures
from compogen.tracking.linking import link
from compogen.tracking.results import TrackedFrame, described
from compogen.tracking.sights import Sight, sights

MOST_NUMBERS = np.iinfo(np.uint16).max


def follow(
    frames: Iterable[Image.Image],
    encoder: SceneEncoder,
    slots: int | None = None,
    again: Iterable[Image.Image] | None = None,
    advance: Callable[[int], None] = lambda _: None,
) -> Iterator[TrackedFrame]:
    """The tracks in each RGB frame, which come some 60 frames late.

    Args:
        frames: Of one size.
        encoder: Its cache, if it has one, keeps the backbone's work.
        slots: Labels stay below it, so a track may get the slot of one that has ended, or have to wait for one.
            By default a track's slot is its number.
        again: The same frames. With it, those that wait are not held at their full size.
        advance: Counts frames as the backbone sees them, which is most of the work.
    """
    if again is None:
        frames, again = _twice(frames)
    pictures, seats = iter(again), _Seats(slots)

    def counted() -> Iterator[Sight]:
        for sight in sights(frames, encoder):
            advance(1)
            yield sight

    for scene, seen in groupby(counted(), lambda sight: sight.scene):
        seats.release(lasting=set())
        for index, linked in enumerate(link(figures(seen))):
            seats.release(linked.lasting)
            labels = np.zeros(linked.labels.shape, dtype=np.uint16)
            numbers = {}
            for name in sorted(linked.areas, key=linked.areas.__getitem__, reverse=True):
                if seat := seats.of(name):
                    labels[linked.labels == name], numbers[seat[0]] = seat
            picture, is_cut = next(pictures), scene > 0 and index == 0
            left_out = len(linked.areas) - len(numbers)
            yield described(picture, _resized(labels, picture.size), numbers, linked.features, is_cut, left_out)


def _twice(frames: Iterable[Image.Image]) -> tuple[Iterator[Image.Image], Iterator[Image.Image]]:
    """The second must lag the first. `itertools.tee` would hold dozens of frames more."""
    waiting: deque[Image.Image] = deque()

    def first() -> Iterator[Image.Image]:
        for frame in frames:
            waiting.append(frame)
            yield frame

    def second() -> Iterator[Image.Image]:
        while waiting:
            yield waiting.popleft()

    return first(), second()


class _Seats:
    """Gives each track the next number, and the slot that has been free the longest."""

    def __init__(self, slots: int | None) -> None:
        self._free = deque(range(1, slots or MOST_NUMBERS + 1))
        self._taken: dict[int, tuple[int, int]] = {}
        self._count = 0

    def of(self, name: int) -> tuple[int, int] | None:
        """Its slot and its number, unless all slots are taken."""
        if name not in self._taken and self._free:
            self._count += 1
            self._taken[name] = self._free.popleft(), self._count
        return self._taken.get(name)

    def release(self, lasting: set[int]) -> None:
        self._free.extend(self._taken.pop(name)[0] for name in sorted(self._taken.keys() - lasting))


def _resized(labels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """At `size` = (W, H), with smooth outlines."""
    resized = cv2.resize(labels, size, interpolation=cv2.INTER_NEAREST_EXACT)
    best = cv2.resize(255 * (labels == 0).view(np.uint8), size)
    resized[best > 127] = 0
    for slot, window in enumerate(ndimage.find_objects(labels), start=1):
        if window:
            share = cv2.resize(255 * (labels == slot).view(np.uint8), size)
            resized[share > best] = slot
            best = np.maximum(best, share)
    return resized
