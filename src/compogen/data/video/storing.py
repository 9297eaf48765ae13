"""Streams recordings into a dataset a frame at a time, and keeps account of the episodes written."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from compogen.data.importers.image_import import LARGEST_KEPT_SIDE, SMALLEST_PHOTO_SIDE
from compogen.data.splits.time_splits import Parts
from compogen.data.store.annotations import PackedAnnotation, Size
from compogen.data.store.dataset import ABSENT
from compogen.data.store.photos import encode_photo, stored_size
from compogen.data.store.writer import DatasetWriter
from compogen.data.video.recording import Recording, VideoFrame, VideoSet, check_moves
from compogen.support.errors import CompogenError

LARGEST_DEFAULT_RESOLUTION = 64
UNSTEADY = 1.6  # the longest step between frames, over the shortest


@dataclass(frozen=True)
class Clip:
    """A stored episode: frames `start` to `start + length` of recording number `video`."""

    video: int
    start: int
    length: int


@dataclass(frozen=True)
class _Prepared:
    """A frame that waits until its clip is full, and so holds no large image."""

    pixels: np.ndarray
    mask: np.ndarray | None
    state: np.ndarray | None
    ignored: np.ndarray | None
    photo: tuple[bytes, Size, PackedAnnotation | None] | None
    numbers: set[int]


def _one_row(row: np.ndarray | None) -> np.ndarray | None:
    return None if row is None else row[None]


def _looks_filmed(width: int, height: int) -> bool:
    """Rendered data comes as small squares."""
    return max(width, height) >= SMALLEST_PHOTO_SIDE and (width != height or width > LARGEST_KEPT_SIDE)


class EpisodeStore:
    def __init__(
        self, writer: DatasetWriter, source: VideoSet, resolution: int | None, clip_length: int | None
    ) -> None:
        self._writer, self._source, self._resolution, self._clip_length = writer, source, resolution, clip_length
        self.clips: list[Clip] = []
        self.size: Size = (0, 0)
        self.stacked = 0  # images in a frame
        self.keeps_photos = False
        self.object_count = 0  # the most that a state, or the masks of an episode, have shown
        self.track_count = 0  # objects in the masks, each once a video
        self.dropped_frames = 0
        self.unsteady: list[Recording] = []  # with a variable frame rate
        self._videos = 0
        self._photo_size: Size | None = None  # of the video
        self._in_episode: set[int] = set()
        self._in_video: set[int] = set()

    def add(
        self, recording: Recording, actions: np.ndarray | None, parts: Parts | None, on_frame: Callable[[], None]
    ) -> int:
        """Store one recording, and count its frames.

        It is cut into clips if they have a length, and those after the last full one are dropped. Otherwise each of
        its `parts` is an episode, and the frames between them are dropped.
        """
        spans = [] if parts is None or self._clip_length else list(parts.values())
        waiting: list[_Prepared] = []
        start = length = 0
        last_time, shortest_step, longest_step = None, np.inf, 0.0
        self._photo_size, self._in_video = None, set()
        for length, frame in enumerate(recording.frames(), start=1):
            on_frame()
            if frame.time is not None and last_time is not None:
                step = frame.time - last_time
                shortest_step, longest_step = min(shortest_step, step), max(longest_step, step)
            last_time = frame.time
            if length <= start:
                continue
            waiting.append(self._prepare(frame, recording))
            if len(waiting) == (self._clip_length or 1):
                for prepared in waiting:
                    self._write(prepared)
                waiting.clear()
            if length - start == self._clip_length or (len(spans) > 1 and length == spans[0].stop):
                self._end(Clip(self._videos, start, length - start), actions)
                spans = spans[1:]
                start = spans[0].start if spans else length
        self._check_length(recording, length)
        if not self._clip_length and length > start:
            self._end(Clip(self._videos, start, length - start), actions)
        if longest_step > UNSTEADY * shortest_step:
            self.unsteady.append(recording)
        self.dropped_frames += len(waiting)
        self.track_count += len(self._in_video)
        self._videos += 1
        return length

    def _prepare(self, frame: VideoFrame, recording: Recording) -> _Prepared:
        if not self.stacked:
            self._settle_sizes(frame)
        if len(frame.pictures) != self.stacked:
            raise CompogenError(
                f"{recording} has {3 * len(frame.pictures)} channels, and the episodes before it have "
                f"{3 * self.stacked}. Import files of one kind at a time."
            )
        ignored = photo = None
        if self.keeps_photos:
            ignored, size = frame.ignored_pixels(self.size), self._size_of_photo(frame, recording)
            photo = encode_photo(frame.pictures[0], frame.file), size, frame.annotation(size, recording.classes)
        pixels, mask = frame.pixels(self.size), frame.mask_pixels(self.size)
        return _Prepared(pixels, mask, frame.state, ignored, photo, frame.numbers())

    def _write(self, frame: _Prepared) -> None:
        mask, state, ignored = map(_one_row, (frame.mask, frame.state, frame.ignored))
        self._writer.add_frames(frame.pixels[None], masks=mask, states=state, ignored=ignored)
        if frame.photo:
            self._writer.add_photo(*frame.photo)
        self._in_episode |= frame.numbers
        self._in_video |= frame.numbers
        shown = len(self._in_episode) if frame.state is None else int(frame.state.any(axis=1).sum())
        self.object_count = max(self.object_count, shown)

    def _settle_sizes(self, first: VideoFrame) -> None:
        own, always = first.pictures[0].size, self._source.keeps_photos
        side = self._resolution or min(max(own), LARGEST_DEFAULT_RESOLUTION)
        self.size, self.stacked = (side, side), len(first.pictures)
        self.keeps_photos = self._resolution is None and _looks_filmed(*own) if always is None else always

    def _size_of_photo(self, frame: VideoFrame, recording: Recording) -> Size:
        size = stored_size(frame.pictures[0])
        self._photo_size = self._photo_size or size
        if size != self._photo_size:
            raise CompogenError(
                f"{frame.file or recording} has another size than the frames before it. "
                "Give a video's frames one size, or fit them to a square with --resolution."
            )
        return size

    def _check_length(self, recording: Recording, length: int) -> None:
        check_moves(recording, length)
        if self._clip_length and length < self._clip_length:
            raise CompogenError(
                f"{recording} has {length} frames, fewer than a clip of {self._clip_length}. "
                "Remove it, or lower --clip-length."
            )

    def _end(self, clip: Clip, actions: np.ndarray | None) -> None:
        if actions is not None:
            # Only now is it known which frame is the last, so the actions follow their frames into the store.
            taken = actions[clip.start : clip.start + clip.length - 1]
            none = np.full((1, *actions.shape[1:]), ABSENT if actions.ndim == 1 else 0, dtype=actions.dtype)
            no_frames = np.empty((0, *self.size, 3 * self.stacked), dtype=np.uint8)
            self._writer.add_frames(no_frames, actions=np.concatenate([taken, none]))
        self._writer.end_episode()
        self.clips.append(clip)
        self._in_episode = set()
