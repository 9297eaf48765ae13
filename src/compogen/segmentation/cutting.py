"""The subject of each of a dataset's images, for jobs that keep no model of their own."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from compogen.compositing.scenes import Compositor
from compogen.data.io.masks import MOST_OBJECTS
from compogen.data.store.annotations import resized
from compogen.data.store.dataset import Dataset, even_sample, kinds_of
from compogen.runs.segmentation_config import CuttingConfig
from compogen.segmentation.encoder import Decomposition, SceneEncoder, pooled
from compogen.segmentation.sam2 import Sam2Segmenter
from compogen.support.cache import Tensors, cache_key, cached
from compogen.support.errors import CompogenError
from compogen.support.progress import say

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


class Cutter:
    """Finds masks, or takes the data's own. Its `compositor` renders scenes of the images that `cut` was given."""

    def __init__(self, dataset: Dataset, config: CuttingConfig, device: torch.device) -> None:
        if config.masks == "own" and dataset.masks is None:
            raise CompogenError(f"{dataset.path} has no masks. Import it with them, or leave out --masks own.")
        if config.masks == "found" and dataset.masks is not None:
            say(f"{dataset.path} has masks, which are not used. To use them, add --masks own.")
        self.dataset, self.config, self._device = dataset, config, device
        self.masks: dict[int, np.ndarray] = {}
        self.compositor = Compositor(dataset.picture, self.masks.__getitem__, config.compositing)
        self._surroundings: dict[int, np.ndarray] = {}
        if config.masks == "found":
            _ = self._unfitted  # a wrong backbone or segmenter fails before any work

    def cut(self, indices: np.ndarray) -> np.ndarray:
        """Those of `indices` that have both an object and a background."""
        if self.config.masks == "found":
            self._find(indices)
        else:
            self.masks |= {index: self._own_mask(index) for index in indices.tolist() if index not in self.masks}
        return self.compositor.usable(indices)

    def surroundings(self, indices: np.ndarray) -> np.ndarray:
        """The mean features [image, dim] of the backgrounds."""
        self._find(indices)
        return np.stack([self._surroundings[index] for index in indices.tolist()])

    @cached_property
    def _unfitted(self) -> SceneEncoder:
        encoder = SceneEncoder.of(self.config, self._device).remembering()
        return encoder if encoder.needs_foreground else replace(encoder, keeps_patches=False)  # each is read once

    @cached_property
    def _encoder(self) -> SceneEncoder:
        dataset, encoder, config = self.dataset, self._unfitted, self.config
        if not encoder.needs_foreground:
            return encoder
        examples = even_sample(dataset.splits["train"], kinds_of(dataset), config.foreground.examples).tolist()
        sources = dataset.manifest["content_hash"], examples, encoder.backbone.fingerprint, encoder.backbone.precision

        def learn() -> Tensors:
            encoder.require_room(dataset, len(examples))
            return {"head": encoder.learn_foreground(map(dataset.picture, examples), len(examples))}

        key = cache_key("foreground", *sources, config.patches, config.foreground)
        return encoder.with_foreground(cached(encoder.cache, key, learn)["head"])

    def _find(self, indices: np.ndarray) -> None:
        if not (new := np.setdiff1d(indices, list(self._surroundings)).astype(int).tolist()):
            return
        is_boxed = outlines_boxes(self.config.segmenter, self.dataset)
        encoder = self._unfitted if is_boxed else self._encoder

        def find(index: int) -> Decomposition:
            if is_boxed:
                return from_boxes(encoder, self.dataset, index, encoder.cache)
            return encoder(self.dataset.picture(index), True, False)

        encoder.require_room(self.dataset, len(new))
        for index, one in zip(new, encoder.each("finding objects", find, new, len(new)), strict=True):
            self._surroundings[index] = one.slots[0].numpy().copy()
            if self.config.masks == "found":
                self.masks[index] = _held(one.subject.numpy())

    def _own_mask(self, index: int) -> np.ndarray:
        truth = self.dataset.annotation(index)
        assert truth is not None
        return _held(truth.instances.any(axis=0) | truth.crowd)


def _held(mask: np.ndarray) -> np.ndarray:
    """Small enough for thousands to stay in memory."""
    height, width = (max(1, round(side * min(1, LONGEST_MASK / max(mask.shape)))) for side in mask.shape)
    return resized(mask, (height, width))
