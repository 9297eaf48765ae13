"""Some of a dataset's images, read on demand in the forms that a model needs."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from compogen.runs.feature_cache import CachedFeatures
from compogen.runs.frames import to_tensor

Index = Tensor | np.ndarray


@dataclass(frozen=True)
class ImageSet:
    """Code that is given one cannot reach the dataset's other images. Indexing it gives what the decoder paints."""

    _frames: np.ndarray
    indices: np.ndarray
    size: tuple[int, int]
    device: torch.device
    features: CachedFeatures | None  # of a frozen base encoder
    decodes_features: bool

    def __len__(self) -> int:
        return len(self.indices)

    def pixels(self, index: Index) -> Tensor:
        return to_tensor(self._frames[self.indices[np.asarray(index)]], self.size, self.device)

    def inputs(self, index: Index) -> Tensor:
        """What the encoder takes."""
        return self.pixels(index) if self.features is None else self.features[self.indices[np.asarray(index)]]

    def __getitem__(self, index: Index) -> Tensor:
        return self.inputs(index) if self.decodes_features else self.pixels(index)

    def parts(self, size: int, start: int = 0) -> tuple[Tensor, ...]:
        """Indices of batches that cover the set from `start` on."""
        return torch.arange(start, len(self)).split(size)
