"""From a stream of frames to a stream of tracks, and `segment` on one video."""

import io
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np
from PIL import Image
from torch import Tensor

from compogen.data.io.mask_folder import MaskFolder, mask_png
from compogen.data.store.annotations import windows
from compogen.data.video.streams import Moment, Video
from compogen.data.video.track_files import track_files
from compogen.segmentation.encoder import SceneEncoder
from compogen.segmentation.regions import at_size
from compogen.support.errors import counted
from compogen.support.progress import progress, say
from compogen.support.threads import in_threads
from compogen.tracking.config import TrackerConfig
from compogen.tracking.keyframes import Keyframe
from compogen.tracking.linking import Linked, link
from compogen.tracking.motion import between, spans
from compogen.tracking.outlines import Labelled, outlined

DEFAULTS = TrackerConfig()


@dataclass(frozen=True)
class TrackedFrame:
    """A frame and the tracks in view."""

    picture: Image.Image = field(repr=False)
    labels: np.ndarray = field(repr=False)  # uint8 [H, W]: 0 is the background, and a track keeps its slot
    numbers: dict[int, int]  # of the track in each slot that the labels show, in order. No other track ever has it.
    confidences: dict[int, float]  # by slot
    patches: Tensor | None = field(repr=False)  # [row, column, dim], the backbone's features of a keyframe
    is_cut: bool  # a new scene starts here, so no track goes on from the frame before
    left_out: int  # objects for which there was no slot


class _Known(NamedTuple):
    """Of a frame, from the keyframes around it."""

    confidences: dict[int, float]
    lasting: set[int]
    patches: Tensor | None


def follow(
    frames: Iterable[Image.Image],
    again: Iterable[Image.Image],
    encoder: SceneEncoder,
    slots: int,
    advance: Callable[[int], None] = lambda _: None,
    config: TrackerConfig = DEFAULTS,
) -> Iterator[TrackedFrame]:
    """The tracks in each RGB frame, which come some 80 frames late.

    Args:
        frames: Of one size.
        again: The same frames, so that those on which it has yet to decide are not held at their full size.
        encoder: Its segmenter finds the objects. Its cache, if it has one, keeps that work.
        slots: Labels stay below it, so a track may get the slot of one that has ended, or have to wait for one.
        advance: Counts frames as the segmenter passes them, which is most of the work.
        config: The tracker's settings.
    """
    pictures, allotted = iter(again), _Slots(slots)

    def in_scenes() -> Iterator[tuple[int, Keyframe]]:
        found = partial(Keyframe.of, encoder=encoder, config=config)
        scene, before = 0, None
        for keyframe in in_threads(found, spans(frames, encoder.config.patches, config)):
            scene, before = scene + (before is not None and keyframe.likeness(before) < config.cut), keyframe
            advance(len(keyframe.frames))
            yield scene, keyframe

    for scene, keyframes in groupby(in_scenes(), lambda pair: pair[0]):
        allotted.release(lasting=set())
        for index, (names, known) in enumerate(_each_frame(link((one for _, one in keyframes), config), config)):
            allotted.release(known.lasting)
            picture, present = next(pictures), sorted(windows(names), key=lambda name: -known.confidences[name])
            places = {name: place for name in present if (place := allotted.of(name))}
            table = np.zeros(1 + max(present, default=0), np.uint8)
            table[[*places]] = [slot for slot, _ in places.values()]
            labels = at_size(table[names], (picture.height, picture.width))
            owners = {slot: name for name, (slot, _) in places.items()}
            shown = {slot: owners[slot] for slot in windows(labels)}
            yield TrackedFrame(
                picture,
                labels,
                {slot: places[name][1] for slot, name in shown.items()},
                {slot: known.confidences[name] for slot, name in shown.items()},
                known.patches,
                scene > 0 and index == 0,
                len(present) - len(places),
            )


def _each_frame(scene: Iterable[Linked], config: TrackerConfig) -> Iterator[tuple[np.ndarray, _Known]]:
    waiting: deque[_Known] = deque()

    def filled() -> Iterator[Labelled]:
        before = None
        for now in scene:
            frames, before = now.keyframe.frames, before or now._replace(labels=np.zeros_like(now.labels))
            confidences = before.confidences | now.confidences
            known = _Known(confidences, now.lasting | {*confidences}, None)
            waiting.extend([known] * (len(frames) - 1) + [known._replace(patches=now.keyframe.features)])
            yield from map(Labelled.of, frames, between(before.labels, now.labels, before.keyframe.frames[-1], frames))
            before = now

    return ((labels, waiting.popleft()) for labels in outlined(filled(), config))


class _Slots:
    """Gives each track the next number, and the slot that has been free the longest."""

    def __init__(self, slots: int) -> None:
        self._free = deque(range(1, slots))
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


@dataclass(frozen=True)
class Tracks:
    """One video's objects."""

    count: int  # of tracks, which are numbered from 1
    frames: int
    cuts: list[int]  # the frames at which a new scene starts
    boxes: np.ndarray = field(repr=False)  # [row, (frame, track, slot, left, top, width, height)], counted from 0
    confidences: np.ndarray = field(repr=False)  # [row], from 0 to 1
    _masks: list[bytes] = field(repr=False)  # as PNG, in a few kilobytes each

    def mask(self, frame: int) -> np.ndarray:
        """Slot numbers [H, W] over the upright frame; 0 is the background."""
        return np.array(Image.open(io.BytesIO(self._masks[frame])))


def tracks_of(
    video: Video, encoder: SceneEncoder, slots: int, folder: MaskFolder | None, config: TrackerConfig = DEFAULTS
) -> Tracks:
    masks, cuts, boxes, confidences, crowded = [], [], [], list[float](), 0
    moments: list[Moment] = []  # the one that `follow` is about to yield

    def again() -> Iterator[Image.Image]:
        for moment in video:
            moments[:] = [moment]
            yield moment.picture

    writing = nullcontext() if folder is None else track_files(folder, video)
    with writing as add, progress("tracking", video.length) as advance:
        pictures = (moment.picture for moment in video)
        for index, frame in enumerate(follow(pictures, again(), encoder, slots, advance, config)):
            if add is not None:
                add(moments[0], frame.labels, frame.numbers, frame.confidences)
            masks.append(mask_png(frame.labels))
            for slot, (left, top, right, bottom) in windows(frame.labels).items():
                boxes.append((index, frame.numbers[slot], slot, left, top, right - left, bottom - top))
            confidences += frame.confidences.values()
            cuts += [index] * frame.is_cut
            crowded += frame.left_out > 0
    if crowded:
        say(f"Objects were left out of {counted(crowded, 'frame')} of {video.path}, for want of slots. Raise --slots.")
    table = np.array(boxes, dtype=np.int64).reshape(-1, 7)
    return Tracks(int(table[:, 1].max(initial=0)), len(masks), cuts, table, np.array(confidences), masks)
