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
    """A frame and the tracks in view, in the order of their slots. Lengths are in the frame's own pixels."""

    picture: Image.Image = field(repr=False)
    labels: np.ndarray = field(repr=False)  # uint16 [H, W]: 0 is the background, and a track keeps its slot
    numbers: np.ndarray  # [track], never used for another
    slots: np.ndarray  # [track], its label
    centres: np.ndarray = field(repr=False)  # [track, (x, y)], the centroid of its mask
    boxes: np.ndarray = field(repr=False)  # [track, (left, top, width, height)]
    features: np.ndarray = field(repr=False)  # [track, dim], the mean of the backbone's features under its mask
    patches: Tensor = field(repr=False)  # [row, column, dim], those features
    is_cut: bool  # a new scene starts here, so no track goes on from the frame before
    left_out: int  # objects for which there was no slot


def described(
    picture: Image.Image, labels: np.ndarray, numbers: dict[int, int], features: Tensor, is_cut: bool, left_out: int
) -> TrackedFrame:
    """From labels [H, W] at the picture's size, each one's track, and the patches' features [row, column, dim]."""
    windows = {slot: window for slot, window in enumerate(ndimage.find_objects(labels), start=1) if window}
    centres, boxes = [], []
    for slot, (rows, columns) in windows.items():
        down, across = np.nonzero(labels[rows, columns] == slot)
        centres.append((columns.start + across.mean() + 0.5, rows.start + down.mean() + 0.5))
        boxes.append((columns.start, rows.start, columns.stop - columns.start, rows.stop - rows.start))
    means = np.zeros((len(windows), features.shape[2]), dtype=np.float32)
    for index, slot in enumerate(windows):
        grid = features.shape[1], features.shape[0]
        cover = np.array(Image.fromarray(labels == slot).convert("F").resize(grid, Image.Resampling.BOX))
        means[index] = np.tensordot(cover / cover.sum(), features.float().numpy(), 2)
    return TrackedFrame(
        picture,
        labels,
        np.array([numbers[slot] for slot in windows], dtype=np.int64),
        np.array(list(windows), dtype=np.int64),
        np.array(centres, dtype=np.float64).reshape(-1, 2),
        np.array(boxes, dtype=np.int64).reshape(-1, 4),
        means,
        features,
        is_cut,
        left_out,
    )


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
            left_out = len(linked.areas) - len(numbers)
            yield described(picture, _resized(labels, picture.size), numbers, linked.features, is_cut, left_out)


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
                add(moments[0], mask, dict(zip(frame.slots.tolist(), frame.numbers.tolist(), strict=True)))
            masks.append(as_png(Image.fromarray(mask)))
            boxes.append(np.column_stack([np.full_like(frame.numbers, index), frame.numbers, frame.slots, frame.boxes]))
            cuts += [index] * frame.is_cut
            crowded += frame.left_out > 0
    if crowded:
        say(f"Objects were left out of {counted(crowded, 'frame')} of {video.path}, for want of slots. Raise --slots.")
    table = np.concatenate(boxes)
    return Tracks(int(table[:, 1].max(initial=0)), len(masks), cuts, table, masks)
