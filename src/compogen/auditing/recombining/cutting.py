"""Where the masks come from: the photo model, or the data."""

import os
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
import torch

from compogen.auditing.recombining.sampling import even_sample, kinds_of
from compogen.data.store.annotations import resized
from compogen.data.store.dataset import Dataset
from compogen.families.photo.config import BACKBONE
from compogen.families.photo.fitting import USABLE_AREA
from compogen.families.photo.subjects import SubjectFinder
from compogen.support.errors import CompogenError
from compogen.support.files import PathLike
from compogen.support.progress import say

EXAMPLES = 300  # of train, from which the foreground is learned
LONGEST_MASK = 512


def backbone_name(given: PathLike | None) -> str:
    """As a run stores it."""
    name = os.fspath(given or BACKBONE)
    return str(Path(name).resolve()) if Path(name).is_dir() else name


class Cutter:
    """`masks` has each picture that `cut` was given, as a bool array of its shape at any size."""

    def __init__(self, dataset: Dataset, masks: Literal["found", "own"], backbone: str, device: torch.device) -> None:
        if masks == "own" and dataset.masks is None:
            raise CompogenError(f"{dataset.path} has no masks. Import it with them, or leave out --masks own.")
        if masks == "found" and dataset.masks is not None:
            say(f"{dataset.path} has masks, which are not used. To use them, add --masks own.")
        self.dataset, self._own = dataset, masks == "own"
        self._backbone, self._device = backbone, device
        self.fingerprint = masks if self._own else self._finder.fingerprint
        self.masks: dict[int, np.ndarray] = {}

    @cached_property
    def _finder(self) -> SubjectFinder:
        examples = even_sample(self.dataset.splits["train"], kinds_of(self.dataset), EXAMPLES)
        return SubjectFinder(self.dataset, examples, self._backbone, self._device)

    def cut(self, indices: np.ndarray) -> np.ndarray:
        """Those of `indices` that have both an object and a background."""
        if len(new := np.setdiff1d(indices, list(self.masks)).astype(int)):
            masks = map(self._own_mask, new) if self._own else (subject.mask for subject in self._finder(new))
            self.masks |= dict(zip(new.tolist(), masks, strict=True))
        return usable(indices, self.masks)

    def surroundings(self, indices: np.ndarray) -> np.ndarray:
        """Features [picture, dim] of the backgrounds."""
        return torch.stack([subject.surroundings for subject in self._finder(indices)]).numpy()

    def _own_mask(self, index: int) -> np.ndarray:
        truth = self.dataset.annotation(int(index))
        assert truth is not None
        mask = truth.instances.any(axis=0) | truth.crowd
        height, width = (max(1, round(side * min(1, LONGEST_MASK / max(mask.shape)))) for side in mask.shape)
        return resized(mask, (height, width))


def usable(indices: np.ndarray, masks: dict[int, np.ndarray]) -> np.ndarray:
    areas = np.array([masks[index].mean() for index in indices.tolist()])
    return indices[(areas > USABLE_AREA[0]) & (areas < USABLE_AREA[1])]
