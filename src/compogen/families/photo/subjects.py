"""The subject of each of a dataset's pictures, for tools that need no run of the photo model."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from compogen.data.io.pictures import reduced
from compogen.data.store.dataset import Dataset
from compogen.families.photo.batched.encoder import scene_encoder
from compogen.families.photo.config import PhotoConfig
from compogen.families.photo.encoder import RECIPE
from compogen.families.photo.fitting import each
from compogen.families.photo.foreground import fit_head, moments
from compogen.support.cache import Tensors, cache_folder, cache_key, cached


class Subject(NamedTuple):
    mask: np.ndarray  # bool, in the picture's shape at a smaller size
    surroundings: Tensor  # [dim], the mean features of the background


class SubjectFinder:
    """It learns what is foreground from the pictures `examples`, and caches all that it finds."""

    def __init__(self, dataset: Dataset, examples: np.ndarray, backbone: str, device: torch.device) -> None:
        self._dataset, self._examples, self._cache = dataset, examples.tolist(), cache_folder() / "photographs"
        config = PhotoConfig().model_copy(update={"backbone": backbone})
        self._encoder = replace(scene_encoder(config, device), cache=self._cache)
        sources = dataset.manifest["content_hash"], self._examples, self._encoder.backbone.fingerprint
        self.fingerprint = cache_key(RECIPE, "subjects", *sources, PhotoConfig())

    def __call__(self, indices: np.ndarray) -> list[Subject]:
        self._encoder.require_room(self._dataset, len(np.union1d(indices, self._examples)))
        encoder = replace(self._encoder, head=cached(self._cache, self.fingerprint, self._fit)["head"])

        def find(index: int) -> Subject:
            def compute() -> Tensors:
                scene = encoder.without_close_up(self._picture(index))
                return {"mask": scene.subject, "surroundings": scene.slots[0]}

            found = cached(self._cache, cache_key(self.fingerprint, index), compute)
            return Subject(found["mask"].numpy(), found["surroundings"])

        return list(each("finding objects", find, indices.tolist(), len(indices), encoder))

    def _fit(self) -> Tensors:
        def part(index: int) -> Tensor:
            return moments(self._encoder.patches(self._picture(index)))

        return {
            "head": fit_head(each("learning the foreground", part, self._examples, len(self._examples), self._encoder))
        }

    def _picture(self, index: int) -> Image.Image:
        return reduced(self._dataset.picture(index))
