"""How much of each scene was named correctly, over all images and within groups of them."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from compogen.data.store.dataset import Labels
from compogen.metrics.codes import as_array
from compogen.support.errors import CompogenError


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


def group_accuracies(predicted: ArrayLike, truth: ArrayLike, groups: ArrayLike) -> dict[Any, float]:
    """The share of right answers in each group, in the groups' sorted order.

    Args:
        predicted: Classes [n], as numbers or names.
        truth: The true classes [n].
        groups: Each item's group [n], as a number or a name. With [n, k], a group is a tuple of k values.

    Example:
        >>> group_accuracies([0, 1, 1], [0, 0, 1], ["land", "land", "water"])
        {'land': 0.5, 'water': 1.0}
    """
    predicted, truth, groups = as_array(predicted), as_array(truth), as_array(groups)
    if truth.ndim != 1 or predicted.shape != truth.shape or groups.shape[:1] != truth.shape or groups.ndim > 2:
        raise CompogenError(
            "Give one predicted class, one true class and one group for each item. These have the shapes "
            f"{list(predicted.shape)}, {list(truth.shape)} and {list(groups.shape)}."
        )
    hits = np.array([guess == actual for guess, actual in zip(predicted.tolist(), truth.tolist(), strict=True)])
    return {group: float(part.mean()) for group, part in _grouped(hits, groups).items()}


def _grouped(hits: np.ndarray, groups: np.ndarray) -> dict[Any, np.ndarray]:
    places: dict[Any, list[int]] = {}
    for place, group in enumerate(groups.tolist()):
        places.setdefault(tuple(group) if groups.ndim == 2 else group, []).append(place)
    return {group: hits[places[group]] for group in sorted(places)}


def background_groups(labels: Labels, indices: np.ndarray, hits: np.ndarray) -> list[dict[str, np.ndarray]]:
    """For each class, its `hits` on each labelled background, by the group's name. The images have one object each."""
    groups = np.stack([labels.objects[indices].max(axis=1), labels.background[indices]], axis=1)
    by_class: dict[int, dict[str, np.ndarray]] = {}
    for (thing, behind), part in _grouped(hits, groups).items():
        if behind >= 0:
            by_class.setdefault(thing, {})[f"{labels.object_names[thing]} on {labels.background_names[behind]}"] = part
    return list(by_class.values())


def worst_group_accuracy(predicted: ArrayLike, truth: ArrayLike, groups: ArrayLike) -> float:
    """The lowest of `group_accuracies`. It is NaN for no items.

    Args:
        predicted: Classes [n], as numbers or names.
        truth: The true classes [n].
        groups: Each item's group [n], or [n, k] for tuples of k values.

    Example:
        >>> worst_group_accuracy([0, 1, 1], [0, 0, 1], ["land", "land", "water"])
        0.5
    """
    return min(group_accuracies(predicted, truth, groups).values(), default=float("nan"))
