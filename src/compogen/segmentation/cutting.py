"""The subject of each of a dataset's images, for jobs that keep no model of their own."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from compogen.data.io.masks import MOST_OBJECTS
from compogen.data.store.annotations import resized
from compogen.data.store.dataset import Dataset, even_sample, kinds_of
from compogen.runs.segmentation_config import CuttingConfig
from compogen.segmentation.encoder import SceneEncoder
from compogen.segmentation.regions import Decomposition, pooled
from compogen.segmentation.sam2 import Sam2Segmenter
from compogen.support.cache import Tensors, cache_key, cached
from compogen.support.errors import CompogenError
from compogen.support.progress import say
from compogen.support.registry import is_own_name

Found = TypeVar("Found")
LONGEST_MASK = 512


def outlines_boxes(segmenter: str, dataset: Dataset) -> bool:
    """Whether the dataset's boxes, and not found objects, are what gets outlined."""
    if segmenter != "sam2" or dataset.masks is not None or dataset.annotations is None:
        return False
    if (most := int(dataset.annotations.counts.max())) >= MOST_OBJECTS:
        raise CompogenError(f"An image of {dataset.path} has {most} boxes, and the limit is {MOST_OBJECTS - 1}.")
    return True


def from_boxes(encoder: SceneEncoder, dataset: Dataset, index: int, cache: Path | None) -> Decomposition:
    """Slot n is the image's nth box, and is empty if nothing of it shows. All of them are the subject."""
    image, truth, sam = dataset.picture(index), dataset.annotation(index), encoder.segmenter
    assert truth is not None and isinstance(sam, Sam2Segmenter)

    def compute() -> Tensors:
        found, patches = sam.labels(image, truth), encoder.patches(image)
        features = patches.features.flatten(0, 1).float()
        regions = (found["labels"][None] == slot for slot in range(len(truth.classes) + 1))
        return found | {"slots": torch.cat([pooled(region, features, patches.grid) for region in regions])}

    key = encoder.key("boxes", image, sam.digest, encoder.config.patches, dataset.manifest["content_hash"], index)
    found = cached(cache, key, compute)
    return Decomposition(**found, subject=found["labels"] > 0, views=torch.empty(0))


class Parts(NamedTuple):
    """An image as `Decomposition` describes it, with the backbone's features."""

    labels: np.ndarray
    confidences: np.ndarray
    slots: Tensor
    subject: np.ndarray
    features: Tensor  # half [row, column, dim], each of length 1


class Cutter:
    """Finds the objects of a dataset's images, or takes the data's own masks."""

    def __init__(self, dataset: Dataset, config: CuttingConfig, device: torch.device) -> None:
        if config.masks == "own" and dataset.masks is None:
            raise CompogenError(f"{dataset.path} has no masks. Import it with them, or leave out --masks own.")
        if config.masks == "found" and dataset.masks is not None:
            say(f"{dataset.path} has masks, which are not used. To use them, add --masks own.")
        self.dataset, self.config, self._device = dataset, config, device
        if config.masks == "found":
            _ = self._unfitted  # a wrong backbone or segmenter fails before any work

    @property
    def is_told(self) -> bool:
        """Whether the data itself says where its objects are."""
        return self.config.masks == "own" or self._outlines_boxes

    def masks(self, indices: np.ndarray) -> dict[int, np.ndarray]:
        """Of each image's subject."""
        if self.config.masks == "own":
            return self.own_masks(indices)

        def find(index: int) -> np.ndarray:
            found = self._boxed(index) or self.encoder(self.dataset.picture(index), True, close_up=False)
            return _held(found.subject.numpy())

        return self._each(find, indices)

    @property
    def can_widen(self) -> bool:
        """`attention` gives the whole foreground as it is, and a user's masks or segmenter are taken at their word."""
        return not self.is_told and not self._unfitted.needs_foreground and not is_own_name(self.config.segmenter)

    def foregrounds(self, indices: np.ndarray) -> dict[int, np.ndarray]:
        """Of each image: all that is foreground in this dataset, with what its objects hold or stand on."""
        encoder = self._with_foreground(self._unfitted.remembering())
        return self._each(lambda index: _held(encoder.subject(self.dataset.picture(index))), indices)

    def own_masks(self, indices: np.ndarray) -> dict[int, np.ndarray]:
        truths = ((index, self.dataset.annotation(index)) for index in indices.tolist())
        return {index: _held(truth.instances.any(axis=0) | truth.crowd) for index, truth in truths if truth}

    def parts(self, indices: np.ndarray) -> dict[int, Parts]:
        def find(index: int) -> Parts:
            found, features = self.encoder.with_features(self.dataset.picture(index))
            found, unit = self._boxed(index) or found, functional.normalize(features.float(), dim=2).half()
            labels, subject = _held(found.labels.numpy()), _held(found.subject.numpy())
            return Parts(labels, found.confidences.numpy(), found.slots, subject, unit)

        return self._each(find, indices)

    @cached_property
    def _unfitted(self) -> SceneEncoder:
        encoder = SceneEncoder.of(self.config, self._device).remembering()
        return encoder if encoder.needs_foreground else replace(encoder, keeps_patches=False)  # each is read once

    @cached_property
    def encoder(self) -> SceneEncoder:
        encoder = self._unfitted
        return self._with_foreground(encoder) if encoder.needs_foreground and not self._outlines_boxes else encoder

    def _with_foreground(self, encoder: SceneEncoder) -> SceneEncoder:
        dataset, config = self.dataset, self.config
        examples = even_sample(dataset.splits["train"], kinds_of(dataset), config.foreground.examples).tolist()
        sources = dataset.manifest["content_hash"], examples, encoder.backbone.fingerprint, encoder.backbone.precision

        def learn() -> Tensors:
            encoder.require_room(dataset, len(examples))
            return {"head": encoder.learn_foreground(map(dataset.picture, examples), len(examples), True)}

        key = cache_key("foreground", *sources, config.patches, config.foreground)
        return encoder.with_foreground(cached(encoder.cache, key, learn)["head"])

    @cached_property
    def _outlines_boxes(self) -> bool:
        return outlines_boxes(self.config.segmenter, self.dataset)

    def _boxed(self, index: int) -> Decomposition | None:
        return from_boxes(self.encoder, self.dataset, index, self.encoder.cache) if self._outlines_boxes else None

    def _each(self, find: Callable[[int], Found], indices: np.ndarray) -> dict[int, Found]:
        self.encoder.require_room(self.dataset, len(indices))
        found = self.encoder.each("finding objects", find, indices.tolist(), len(indices))
        return dict(zip(indices.tolist(), found, strict=True))


def _held(mask: np.ndarray) -> np.ndarray:
    """Small enough for thousands to stay in memory."""
    height, width = (max(1, round(side * min(1, LONGEST_MASK / max(mask.shape)))) for side in mask.shape)
    return resized(mask, (height, width))
