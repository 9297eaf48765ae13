"""What a model says about one clip: the tracks of its objects, and where they go next."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image
from scipy import ndimage

from compogen.data.store.annotations import Size
from compogen.data.video.streams import Video, open_video
from compogen.interfaces.model import Model, Prediction
from compogen.runs.folder import Stage
from compogen.support.errors import CompogenError, plain_arguments
from compogen.support.files import PathLike


class Paths(NamedTuple):
    """Boxes around one moment, which are NaN where the object is not seen."""

    seen: np.ndarray  # [row, context, 4], ending with that moment
    future: np.ndarray  # [row, horizon, 4]


class Detections(NamedTuple):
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
    """A clip's detections end to end: a row for each object in each frame that shows it."""

    size: Size
    length: int  # in frames
    frames: np.ndarray
    numbers: np.ndarray
    slots: np.ndarray
    boxes: np.ndarray

    @classmethod
    def of(cls, size: Size, found: Sequence[Detections]) -> Self:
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


# Given each moment, its mask of slots at the video's size, and the track in each slot or None if they are the same.
# Where there are any, the confidences by slot follow.
OnMask = Callable[..., None]


@dataclass(frozen=True)
class Track:
    """One object through time."""

    number: int
    slot: int  # its value in the masks, which another track may take after this one has ended
    frames: np.ndarray  # those that show it, counted from 0
    centres: np.ndarray = field(repr=False)  # [frame, 2]: x and y of its mask's centroid, in pixels
    sizes: np.ndarray = field(repr=False)  # [frame, 2]: its width and height

    @classmethod
    def each_of(cls, tracks: TrackTable, first_frame: int = 0) -> list["Track"]:
        rows = {number: tracks.numbers == number for number in np.unique(tracks.numbers).tolist()}
        return [
            cls(number, int(tracks.slots[own][0]), first_frame + tracks.frames[own], *np.hsplit(tracks.boxes[own], 2))
            for number, own in rows.items()
        ]


@dataclass(frozen=True)
class Forecast:
    """A model without masks has no tracks, and one without dynamics has no roll-out."""

    tracks: list[Track]
    rollout: list[Track]  # of the objects in the last frame, through the frames that would follow
    latents: np.ndarray = field(repr=False)  # [frame, slots, dim]
    latent_rollout: np.ndarray | None = field(repr=False)  # [step, slots, dim]
    _draw: Callable[[], Iterator[Image.Image]] | None = field(default=None, repr=False, compare=False)

    def draw(self) -> list[Image.Image]:
        """The frames of the roll-out. There are none where the model cannot draw."""
        return list(self._draw()) if self._draw else []


class Forecaster(Model):
    """The base of all families on video."""

    takes_video = True

    @plain_arguments
    def predict(self, video: PathLike, actions: ArrayLike | None = None) -> Forecast:
        """Follow the objects of a clip, and predict the run's `horizon` of frames after it.

        Args:
            video: A video file, or a folder of its frames.
            actions: Those to take after the last frame, one a step. A model that was trained with actions gives no
                roll-out without them.

        Returns:
            The `tracks` and their `rollout`, in which each has a `number`, a `slot`, its `frames`, and its `centres`
                and `sizes` [frame, (x, y)] in pixels; the `latents` [frame, slots, dim] and their `latent_rollout`; and
                `draw()`, which gives the roll-out's frames.
        """
        return self.forecast(open_video(video), actions, None)

    @abstractmethod
    def forecast(self, video: Video, actions: ArrayLike | None, on_mask: OnMask | None) -> Forecast:
        """It holds only a few frames at a time."""

    @classmethod
    def refusal(cls, config: Any, stage: Stage) -> str | None:
        return "On videos, only the preset layered-dynamics has replay, and only ours."

    def use_search(self) -> None:
        """From now on, search every frame that is encoded."""
        raise CompogenError("Search is for runs on images, and for layered-dynamics. Leave out --search.")

    def predictions(self, pictures: Iterable[Image.Image], search: bool) -> Iterator[Prediction]:
        raise CompogenError("This run was trained on videos. Give it a video file, or a folder of frames.")
