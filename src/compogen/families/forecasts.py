"""What a model says about one clip, and how it is asked."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from compogen.data.video.streams import Moment, Video, open_video
from compogen.families.interface import Model
from compogen.families.predictions import Prediction
from compogen.families.track_table import TrackTable
from compogen.support.arguments import plain_arguments
from compogen.support.errors import CompogenError
from compogen.support.files import PathLike

# Given each moment, its mask of slots at the video's size, and the track in each slot or None if they are the same.
OnMask = Callable[[Moment, np.ndarray, Mapping[int, int] | None], None]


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

    def predictions(self, pictures: Iterable[Image.Image], search: bool) -> Iterator[Prediction]:
        raise CompogenError("This run was trained on videos. Give it a video file, or a folder of frames.")
