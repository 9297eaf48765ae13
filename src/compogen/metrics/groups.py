"""Accuracy within groups of images, such as each class on each background."""

from typing import Any

from numpy.typing import ArrayLike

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
    hits: dict[Any, list[bool]] = {}
    for group, guess, actual in zip(groups.tolist(), predicted.tolist(), truth.tolist(), strict=True):
        hits.setdefault(tuple(group) if groups.ndim == 2 else group, []).append(guess == actual)
    return {group: sum(hits[group]) / len(hits[group]) for group in sorted(hits)}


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
