"""Shows images to a classifier. Unless that is the user's code, its outputs are cached, so stopped work goes on."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from compogen.auditing.models.interface import Classifier, Layer
from compogen.support.cache import Tensors, cache_folder, cache_key, cached
from compogen.support.progress import progress
from compogen.support.threads import in_threads

Item = TypeVar("Item")
Result = TypeVar("Result")
Items = Sequence[Item] | np.ndarray
BATCH = 8


def by_class(logits: Tensor, members: Tensor) -> Tensor:
    """Logits [image, class] from those of the outputs. A class has the summed probability of its `members`."""
    if bool((members.sum(dim=1) == 1).all()):
        return logits[:, members.int().argmax(dim=1)]
    return torch.stack([logits[:, outputs].logsumexp(dim=1) for outputs in members], dim=1)


def see(classifier: Classifier, images: Sequence[Image.Image]) -> Tensor:
    """What the last layer is given [image, dim], or the logits of a model in which none was found."""

    def compute() -> Tensors:
        logits, features = classifier(images)
        return {"features": logits if features is None else features}

    if not classifier.is_identified:
        return compute()["features"]
    key = cache_key(classifier.fingerprint, *(part for image in images for part in (image.size, image.tobytes())))
    return cached(cache_folder() / "classifiers", key, compute)["features"]


def in_batches(
    classifier: Classifier, title: str | None, work: Callable[[list[Item]], Result], items: Items[Item]
) -> Iterator[Result]:
    """For `work` that calls the classifier, on as many threads as that allows."""
    listed = items.tolist() if isinstance(items, np.ndarray) else list(items)
    batches = [listed[start : start + BATCH] for start in range(0, len(listed), BATCH)]
    results = in_threads(work, batches) if classifier.takes_threads else map(work, batches)
    with progress(title, len(listed)) if title else nullcontext(lambda _: None) as advance:
        for batch, result in zip(batches, results, strict=True):
            advance(len(batch))
            yield result


def look(
    classifier: Classifier, title: str | None, render: Callable[[Item], Image.Image], items: Items[Item]
) -> Tensor:
    return torch.cat([*in_batches(classifier, title, lambda batch: see(classifier, [*map(render, batch)]), items)])


def logits_of(
    classifier: Classifier, title: str | None, render: Callable[[Item], Image.Image], items: Items[Item]
) -> Tensor:
    features = look(classifier, title, render, items)
    return features if classifier.layer is None else classifier.layer.logits(features)


class Viewer(NamedTuple):
    """A classifier of the data's classes."""

    classifier: Classifier
    members: Tensor  # bool [class, output]

    def logits(self, features: Tensor, layer: Layer | None = None) -> Tensor:
        """[image, output], by another last layer or its own."""
        layer = layer or self.classifier.layer
        return features if layer is None else layer.logits(features)

    def chances(self, features: Tensor, layer: Layer | None = None) -> np.ndarray:
        """[image, class]."""
        return by_class(self.logits(features, layer), self.members).softmax(dim=1).numpy()

    def classes(self, logits: Tensor) -> np.ndarray:
        return by_class(logits, self.members).argmax(dim=1).numpy()
