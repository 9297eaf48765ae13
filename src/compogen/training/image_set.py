"""Some of a dataset's images, read on demand in the forms that a model needs."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from compogen.training.batches import Batches, Rows
from compogen.training.feature_cache import CachedFeatures
from compogen.training.frames import to_tensor

Index = Tensor | np.ndarray
MOST_ENCODED = 30_000  # readouts and replay hold latents in memory, so beyond this they use a sample of `train`


class ImageBatch(NamedTuple):
    places: Tensor  # in the set, on its device
    inputs: Tensor  # what the encoder takes
    targets: Tensor  # what the decoder paints


@dataclass(frozen=True)
class ImageSet:
    """Code that is given one cannot reach the dataset's other images. Indexing it gives what the decoder paints.

    An index on a CUDA card keeps the images there, if they fit, so that a captured step can read them.
    """

    _frames: np.ndarray
    indices: np.ndarray
    size: tuple[int, int]
    device: torch.device
    features: CachedFeatures | None  # of a frozen base encoder
    decodes_features: bool

    def __len__(self) -> int:
        return len(self.indices)

    @cached_property
    def _pixels(self) -> Rows:
        return Rows(self._frames, self.device, self.indices)

    @cached_property
    def _features(self) -> Rows | None:
        return None if self.features is None else self.features.rows(self.indices)

    def pixels(self, index: Index) -> Tensor:
        return to_tensor(self._pixels[index], self.size, self.device)

    def inputs(self, index: Index) -> Tensor:
        """What the encoder takes."""
        return self.pixels(index) if self._features is None else self._features[index].float()

    def __getitem__(self, index: Index) -> Tensor:
        return self.inputs(index) if self.decodes_features else self.pixels(index)

    def batches(self, size: int) -> Batches[ImageBatch]:
        """Random training batches, for `fit` and its loss."""

        def assemble(places: Tensor, *rows: Tensor) -> ImageBatch:
            targets = rows[0].float() if self.decodes_features else to_tensor(rows[0], self.size, self.device)
            return ImageBatch(places, rows[1].float() if len(rows) > 1 else targets, targets)

        arrays = None if self.decodes_features else self._pixels, self._features
        return Batches([rows for rows in arrays if rows is not None], size, assemble)

    def parts(self, size: int, start: int = 0) -> tuple[Tensor, ...]:
        """Indices of batches that cover the set from `start` on."""
        return torch.arange(start, len(self)).split(size)
