"""Accuracy within groups of images, such as each class on each background."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from compogen.data.store.dataset import Labels
from compogen.metrics.codes import as_array
from compogen.support.errors import CompogenError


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
