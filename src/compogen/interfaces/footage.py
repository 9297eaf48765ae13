"""What the pipeline asks of a family that follows objects through video at its own size."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from torch import Tensor

from compogen.data.store.dataset import Dataset
from compogen.interfaces.forecasts import Forecaster, TrackTable
from compogen.nn.world_model import WorldModel

CONTRASTIVE = "cwm"  # the method of `RealVideoModel.network`


@dataclass(frozen=True)
class Followed:
    """Consecutive frames of a dataset, and the objects that were found in them."""

    frames: range
    tracks: TrackTable
    masks: Sequence[np.ndarray]  # uint8 slots [H, W] for each frame
    looks: np.ndarray  # [row of the tracks, dim], each object's mean features

    def numbered(self, frame: int) -> np.ndarray:
        """A frame's mask, with the number of each track in the place of its slot."""
        rows, numbers = self.tracks.rows(frame), np.zeros(256, np.int64)
        numbers[self.tracks.slots[rows]] = self.tracks.numbers[rows]
        return numbers[self.masks[frame]]


class PairedFrames(NamedTuple):
    """A frame, and for each object of a cast the same frame with that one moved."""

    before: Image.Image
    after: list[Image.Image]


def stretches(dataset: Dataset, split: str, most: int) -> list[range]:
    """The frames of a split's episodes, up to `most` in all. Of too many, the same random ones are taken every time."""
    chosen = []
    for episode in np.random.default_rng(0).permutation(dataset.splits[split]):
        frames = range(*dataset.offsets[episode : episode + 2].tolist())
        if most > 0:
            chosen.append(frames[:most])
        most -= len(frames)
    return sorted(chosen, key=lambda frames: frames.start)


class RealVideoModel(Forecaster):
    """Its config has `slots`, `context`, `horizon`, `pairs`, and the caps `train_frames` and `test_frames`."""

    config: Any
    sees = "real videos"
    network: WorldModel  # of a distributed code, which it encodes from `features`

    @abstractmethod
    def follow(self, dataset: Dataset, clips: Sequence[range]) -> list[Followed]:
        """Each clip is tracked by itself."""

    @abstractmethod
    def unlinked(self, picture: Image.Image) -> np.ndarray:
        """The mask of a frame that is seen alone, as a baseline for tracks."""

    @abstractmethod
    def ahead(self, tracks: TrackTable) -> np.ndarray:
        """Boxes [row, horizon, 4] that follow each row of the tracks, from that frame and earlier ones alone."""

    @abstractmethod
    def features(self, pictures: Iterable[Image.Image]) -> Iterator[Tensor]:
        """Frozen features [dim, row, column] of each."""
