"""From a stream of frames to a stream of tracks, and `segment` on one video."""

import io
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from itertools import groupby

import cv2
import numpy as np
from PIL import Image
from scipy import ndimage
from torch import Tensor

from compogen.data.io.mask_folder import MaskFolder
from compogen.data.io.overlays import as_png
from compogen.data.video.streams import Moment, Video
from compogen.data.video.track_files import track_files
from compogen.segmentation.encoder import SceneEncoder
from compogen.support.errors import counted
from compogen.support.progress import progress, say
from compogen.tracking.config import TrackerConfig
from compogen.tracking.foreground import Frame, foregrounds, observe
from compogen.tracking.linking import link

MOST_NUMBERS = np.iinfo(np.uint16).max
DEFAULTS = TrackerConfig()


@dataclass(frozen=True)
class TrackedFrame:
    """A frame and the tracks in view."""

    picture: Image.Image = field(repr=False)
    labels: np.ndarray = field(repr=False)  # uint16 [H, W]: 0 is the background, and a track keeps its slot
    numbers: dict[int, int]  # of the track in each slot that the labels show, in order. No other track ever has it.
    patches: Tensor = field(repr=False)  # [row, column, dim], the backbone's features
    is_cut: bool  # a new scene starts here, so no track goes on from the frame before
    left_out: int  # objects for which there was no slot


def follow(
    frames: Iterable[Image.Image],
    again: Iterable[Image.Image],
    encoder: SceneEncoder,
    slots: int | None = None,
    advance: Callable[[int], None] = lambda _: None,
    config: TrackerConfig = DEFAULTS,
) -> Iterator[TrackedFrame]:
    """The tracks in each RGB frame, which come some 60 frames late.

    Args:
        frames: Of one size.
        again: The same frames, so that those on which it has yet to decide are not held at their full size.
        encoder: Its cache, if it has one, keeps the backbone's work.
        slots: Labels stay below it, so a track may get the slot of one that has ended, or have to wait for one.
            By default a track's slot is its number.
        advance: Counts frames as the backbone sees them, which is most of the work.
        config: The tracker's settings.
    """
    pictures, allotted = iter(again), _Slots(slots)

    def observed() -> Iterator[Frame]:
        for frame in observe(frames, encoder, config):
            advance(1)
            yield frame

    for scene, seen in groupby(observed(), lambda frame: frame.scene):
        allotted.release(lasting=set())
        for index, linked in enumerate(link(foregrounds(seen, config), config)):
            allotted.release(linked.lasting)
            labels = np.zeros(linked.labels.shape, dtype=np.uint16)
            numbers = {}
            for name in sorted(linked.areas, key=linked.areas.__getitem__, reverse=True):
                if place := allotted.of(name):
                    labels[linked.labels == name], numbers[place[0]] = place
            picture, is_cut = next(pictures), scene > 0 and index == 0
            labels = _resized(labels, picture.size)
            shown = {slot: numbers[slot] for slot, window in enumerate(ndimage.find_objects(labels), start=1) if window}
            yield TrackedFrame(picture, labels, shown, linked.features, is_cut, len(linked.areas) - len(numbers))


class _Slots:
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


@dataclass(frozen=True)
class Tracks:
    """One video's objects."""

    count: int  # of tracks, which are numbered from 1
    frames: int
    cuts: list[int]  # the frames at which a new scene starts
    boxes: np.ndarray = field(repr=False)  # [row, (frame, track, slot, left, top, width, height)], counted from 0
    _masks: list[bytes] = field(repr=False)  # as PNG, in a few kilobytes each

    def mask(self, frame: int) -> np.ndarray:
        """Slot numbers [H, W] over the upright frame; 0 is the background."""
        return np.array(Image.open(io.BytesIO(self._masks[frame])))


def tracks_of(video: Video, encoder: SceneEncoder, folder: MaskFolder | None) -> Tracks:
    masks, cuts, boxes, crowded = [], [], [], 0
    moments: list[Moment] = []  # the one that `follow` is about to yield

    def again() -> Iterator[Image.Image]:
        for moment in video:
            moments[:] = [moment]
            yield moment.picture

    writing = nullcontext() if folder is None else track_files(folder, video)
    with writing as add, progress("tracking", video.length) as advance:
        pictures = (moment.picture for moment in video)
        for index, frame in enumerate(follow(pictures, again(), encoder, encoder.config.slots, advance)):
            mask = frame.labels.astype(np.uint8)
            if add is not None:
                add(moments[0], mask, frame.numbers)
            masks.append(as_png(Image.fromarray(mask)))
            for slot, number in frame.numbers.items():
                boxes.append((index, number, slot, *cv2.boundingRect((mask == slot).view(np.uint8))))
            cuts += [index] * frame.is_cut
            crowded += frame.left_out > 0
    if crowded:
        say(f"Objects were left out of {counted(crowded, 'frame')} of {video.path}, for want of slots. Raise --slots.")
    table = np.array(boxes, dtype=np.int64).reshape(-1, 7)
    return Tracks(int(table[:, 1].max(initial=0)), len(masks), cuts, table, masks)
