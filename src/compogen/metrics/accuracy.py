"""How much of each scene was named correctly."""

from collections import Counter
from typing import NamedTuple

import numpy as np


class Tally(NamedTuple):
    """Counts for each image."""

    objects_right: np.ndarray
    objects_asked: np.ndarray  # the true objects, plus any predicted beyond their number
    background_right: np.ndarray
    background_asked: np.ndarray
    count_right: np.ndarray  # as many objects were named as there are, whatever the names

    @property
    def errors(self) -> np.ndarray:
        return self.objects_asked - self.objects_right + self.background_asked - self.background_right


def tally(objects: np.ndarray, background: np.ndarray, true_objects: np.ndarray, true_background: np.ndarray) -> Tally:
    """Compare unordered objects [image, any] and backgrounds [image] with the truth. -1 is absent."""
    classes = np.arange(max(objects.max(initial=0), true_objects.max(initial=0)) + 1)
    named, true = ((part[..., None] == classes).sum(axis=1) for part in (objects, true_objects))
    labelled = true_background >= 0
    return Tally(
        np.minimum(named, true).sum(axis=1),
        np.maximum(named.sum(axis=1), true.sum(axis=1)),
        (labelled & (background == true_background)).astype(int),
        labelled.astype(int),
        (named.sum(axis=1) == true.sum(axis=1)).astype(int),
    )


def accuracy_parts(counts: Tally) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """What each image got right, and out of how many, by metric. A part with nothing to name is left out."""
    parts = {
        "accuracy": (counts.objects_right + counts.background_right, counts.objects_asked + counts.background_asked),
        "accuracy/objects": (counts.objects_right, counts.objects_asked),
        "accuracy/background": (counts.background_right, counts.background_asked),
        "accuracy/scene": (counts.errors == 0, np.ones_like(counts.errors)),
    }
    return {name: (right, asked) for name, (right, asked) in parts.items() if asked.any()}


def accuracies(counts: Tally) -> dict[str, float]:
    """`accuracy` and its parts."""
    return {name: float(right.sum() / asked.sum()) for name, (right, asked) in accuracy_parts(counts).items()}


def majority_answers(objects: np.ndarray, background: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The baseline's answers for `count` images: the commonest objects, their number, and background."""
    scenes = [[thing for thing in scene if thing >= 0] for scene in objects.tolist()] or [[0]]
    ((number, _),) = Counter(map(len, scenes)).most_common(1)
    # A scene's second cat is counted apart from its first, so that the answer can repeat a class.
    things = Counter((thing, scene[:place].count(thing)) for scene in scenes for place, thing in enumerate(scene))
    commonest = np.array([thing for (thing, _), _ in things.most_common(number)], dtype=np.int64)
    known = background[background >= 0]
    return np.tile(commonest, (count, 1)), np.full(count, np.bincount(known).argmax() if len(known) else -1)
