"""Shows scenes to a classifier. Unless that is the user's code, its outputs are cached, so stopped work goes on."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from compogen.auditing.models.interface import Classifier
from compogen.compositing.scenes import Recipe
from compogen.data.store.dataset import Dataset
from compogen.segmentation.cutting import Cutter
from compogen.support.cache import Tensors, cache_folder, cache_key, cached
from compogen.support.progress import progress
from compogen.support.threads import in_threads

BATCH = 8


def by_class(logits: Tensor, members: Tensor) -> Tensor:
    """Logits [image, class] from those of the outputs. A class has the summed probability of its `members`."""
    return torch.stack([logits[:, outputs].logsumexp(dim=1) for outputs in members], dim=1)


def real(indices: np.ndarray) -> list[Recipe]:
    return [Recipe("real", index) for index in indices.tolist()]


def look(
    classifier: Classifier, dataset: Dataset, title: str | None, scenes: Sequence[Recipe], cutter: Cutter | None = None
) -> Tensor:
    """What the last layer is given [scene, dim], or the logits of a model in which none was found."""
    batches = [tuple(scenes[start : start + BATCH]) for start in range(0, len(scenes), BATCH)]
    sources, parts = (classifier.fingerprint, dataset.manifest["content_hash"]), []
    folder = cache_folder() / "classifiers" if classifier.is_identified else None

    def features(batch: tuple[Recipe, ...]) -> Tensor:
        def compute() -> Tensors:
            logits, features = classifier(
                [cutter.compositor(scene).image if cutter else dataset.picture(scene.source) for scene in batch]
            )
            return {"features": logits if features is None else features}

        made = (part for scene in batch for part in (cutter.compositor.key(scene) if cutter else [scene]))
        return cached(folder, cache_key(*sources, *made), compute)["features"]

    with progress(title, len(scenes)) if title else nullcontext(lambda _: None) as advance:
        for part in in_threads(features, batches) if classifier.takes_threads else map(features, batches):
            parts.append(part)
            advance(len(part))
    return torch.cat(parts)


def logits_of(
    classifier: Classifier, dataset: Dataset, title: str | None, scenes: Sequence[Recipe], cutter: Cutter | None = None
) -> Tensor:
    features = look(classifier, dataset, title, scenes, cutter)
    return features if classifier.layer is None else classifier.layer.logits(features)


class Viewer(NamedTuple):
    classifier: Classifier
    members: Tensor  # bool [class, output]
    cutter: Cutter

    def image(self, scene: Recipe) -> Image.Image:
        return self.cutter.compositor(scene).image

    def features(self, title: str, scenes: Sequence[Recipe]) -> Tensor:
        return look(self.classifier, self.cutter.dataset, title, scenes, self.cutter)

    def answers(self, title: str, scenes: Sequence[Recipe]) -> np.ndarray:
        """The class that the classifier gives each."""
        return self.classes(logits_of(self.classifier, self.cutter.dataset, title, scenes, self.cutter))

    def classes(self, logits: Tensor) -> np.ndarray:
        return by_class(logits, self.members).argmax(dim=1).numpy()
