"""Shows scenes to a classifier. Unless that is the user's code, its outputs are cached, so stopped work goes on."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from compogen.auditing.models.interface import Classifier
from compogen.auditing.recombining.cutting import Cutter
from compogen.auditing.recombining.scenes import RECIPE, Scene, render
from compogen.data.store.dataset import Dataset
from compogen.support.cache import Tensors, cache_folder, cache_key, cached
from compogen.support.progress import progress
from compogen.support.threads import in_threads

BATCH = 8


def by_class(logits: Tensor, members: Tensor) -> Tensor:
    """Logits [picture, class] from those of the outputs. A class has the summed probability of its `members`."""
    return torch.stack([logits[:, outputs].logsumexp(dim=1) for outputs in members], dim=1)


def real(indices: np.ndarray) -> list[Scene]:
    return [Scene("real", index) for index in indices.tolist()]


def look(
    classifier: Classifier, dataset: Dataset, title: str | None, scenes: Sequence[Scene], cutter: Cutter | None = None
) -> Tensor:
    """What the last layer is given [scene, dim], or the logits of a model in which none was found."""
    batches = [tuple(scenes[start : start + BATCH]) for start in range(0, len(scenes), BATCH)]
    sources, parts = (RECIPE, classifier.fingerprint, dataset.manifest["content_hash"]), []
    folder = cache_folder() / "classifiers" if classifier.is_identified else None

    def features(batch: tuple[Scene, ...]) -> Tensor:
        def compute() -> Tensors:
            logits, features = classifier([render(scene, dataset, cutter.masks if cutter else {}) for scene in batch])
            return {"features": logits if features is None else features}

        masks = cutter.fingerprint if cutter and any(one.kind not in ("real", "rectangle") for one in batch) else None
        return cached(folder, cache_key(*sources, masks, batch), compute)["features"]

    with progress(title, len(scenes)) if title else nullcontext(lambda _: None) as advance:
        for part in in_threads(features, batches) if classifier.takes_threads else map(features, batches):
            parts.append(part)
            advance(len(part))
    return torch.cat(parts)


def logits_of(
    classifier: Classifier, dataset: Dataset, title: str | None, scenes: Sequence[Scene], cutter: Cutter | None = None
) -> Tensor:
    features = look(classifier, dataset, title, scenes, cutter)
    return features if classifier.layer is None else classifier.layer.logits(features)


class Viewer(NamedTuple):
    classifier: Classifier
    members: Tensor  # bool [class, output]
    cutter: Cutter

    def picture(self, scene: Scene) -> Image.Image:
        return render(scene, self.cutter.dataset, self.cutter.masks)

    def features(self, title: str, scenes: Sequence[Scene]) -> Tensor:
        return look(self.classifier, self.cutter.dataset, title, scenes, self.cutter)

    def answers(self, title: str, scenes: Sequence[Scene]) -> np.ndarray:
        """The class that the classifier gives each."""
        return self.classes(logits_of(self.classifier, self.cutter.dataset, title, scenes, self.cutter))

    def classes(self, logits: Tensor) -> np.ndarray:
        return by_class(logits, self.members).argmax(dim=1).numpy()
