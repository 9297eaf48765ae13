"""Agreement between predicted and true masks."""

import numpy as np

from compogen.metrics.codes import as_array
from compogen.support.errors import CompogenError


def _pairs(counts: np.ndarray) -> float:
    return float((counts * (counts - 1.0)).sum() / 2)


def adjusted_rand_index(first: np.ndarray, second: np.ndarray) -> float:
    """Of two labellings by small non-negative integers. scikit-learn's is the same, and far slower per call."""
    rows, columns = int(first.max()) + 1, int(second.max()) + 1
    table = np.bincount(first.astype(np.int64) * columns + second, minlength=rows * columns).reshape(rows, columns)
    return rand_index_of_table(table)


def rand_index_of_table(table: np.ndarray) -> float:
    """The adjusted Rand index, from the count of items with each pair of labels."""
    in_first, in_second = _pairs(table.sum(axis=1)), _pairs(table.sum(axis=0))
    expected = in_first * in_second / max(_pairs(table.sum(keepdims=True)), 1)
    most = (in_first + in_second) / 2
    return 1.0 if most == expected else (_pairs(table) - expected) / (most - expected)


def foreground_ari(predicted: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Each image's adjusted Rand index over the pixels of true objects (FG-ARI), as [image].

    It is NaN for an image with fewer than two objects, where one stray pixel would turn a score of 1 into 0.

    Args:
        predicted: Small non-negative integer labels [image, H, W].
        truth: The true labels [image, H, W], with 0 as background.

    Example:
        >>> foreground_ari(np.array([[[4, 4, 4, 7, 7]]]), np.array([[[0, 1, 1, 2, 2]]])).tolist()
        [1.0]
    """
    if isinstance(truth, list | tuple) and isinstance(predicted, list | tuple) and len(truth) == len(predicted):
        pairs = zip(predicted, truth, strict=True)  # each may have its own size
        return np.array([foreground_ari(as_array(one)[None], as_array(other)[None])[0] for one, other in pairs])
    predicted, truth = as_array(predicted), as_array(truth)
    if predicted.shape != truth.shape or truth.ndim < 2 or predicted.dtype.kind not in "biu" or (predicted < 0).any():
        raise CompogenError(
            "Give predicted and true labels as integers from 0 up, [image, H, W] each. These are "
            f"{predicted.dtype}{list(predicted.shape)} and {truth.dtype}{list(truth.shape)}."
        )
    scores = np.full(len(truth), np.nan)
    for index, (guess, actual) in enumerate(zip(predicted, truth, strict=True)):
        objects = actual[actual > 0]
        if len(objects) and objects.min() < objects.max():
            scores[index] = adjusted_rand_index(objects, guess[actual > 0])
    return scores
