"""The subject of each of a dataset's images, for jobs that keep no model of their own."""

from functools import cached_property

import numpy as np
import torch

from compogen.compositing.scenes import Compositor
from compogen.data.store.annotations import resized
from compogen.data.store.dataset import Dataset
from compogen.data.store.sampling import even_sample, kinds_of
from compogen.runs.segmentation_config import CuttingConfig
from compogen.segmentation.encoder import SceneEncoder
from compogen.support.cache import Tensors, cache_key, cached
from compogen.support.errors import CompogenError
from compogen.support.progress import say

LONGEST_MASK = 512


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
        return SceneEncoder.of(self.config, self._device).remembering()

    @cached_property
    def _encoder(self) -> SceneEncoder:
        dataset, encoder, config = self.dataset, self._unfitted, self.config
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
        encoder = self._encoder
        encoder.require_room(self.dataset, len(new))
        found = encoder.each(
            "finding objects", lambda at: encoder(self.dataset.picture(at), True, False), new, len(new)
        )
        for index, one in zip(new, found, strict=True):
            self._surroundings[index] = one.slots[0].numpy().copy()
            if self.config.masks == "found":
                self.masks[index] = one.subject.numpy()

    def _own_mask(self, index: int) -> np.ndarray:
        truth = self.dataset.annotation(index)
        assert truth is not None
        mask = truth.instances.any(axis=0) | truth.crowd
        height, width = (max(1, round(side * min(1, LONGEST_MASK / max(mask.shape)))) for side in mask.shape)
        return resized(mask, (height, width))
