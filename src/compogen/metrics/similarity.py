"""Which transitions a code treats alike (paper P, figure 6), and how far two codes agree (figure 7)."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import pdist

from compogen.metrics.codes import as_array, as_codes
from compogen.support.errors import CompogenError


@dataclass(frozen=True)
class Similarity:
    """Mean cosine similarities of two different transitions. A mean over no pairs is NaN."""

    matrix: np.ndarray  # [transition, transition], sorted by group
    groups: np.ndarray  # of the sorted transitions
    within: float
    between: float


def _mean(values: np.ndarray) -> float:
    return float(values.mean()) if values.size else float("nan")


def transition_similarity(changes: ArrayLike, groups: ArrayLike) -> Similarity:
    """Cosine similarities of `code_changes`, grouped by the object that changed or by the action taken.

    A transition that leaves the code as it was is similar to nothing.
    """
    vectors, labels = as_codes(changes, "changes"), as_array(groups)
    if labels.shape != (len(vectors),):
        raise CompogenError(f"There are {len(vectors)} changes and groups of shape {labels.shape}. Give one each.")
    order = np.argsort(labels, kind="stable")
    vectors, labels = vectors[order], labels[order]
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    directions = vectors / np.where(lengths > 0, lengths, 1)
    matrix = directions @ directions.T
    same = labels[:, None] == labels
    return Similarity(matrix, labels, _mean(matrix[same & ~np.eye(len(same), dtype=bool)]), _mean(matrix[~same]))


def _paired(first: ArrayLike, second: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    one, other = as_codes(first, "first codes"), as_codes(second, "second codes")
    if len(one) != len(other) or len(one) < 3:
        raise CompogenError(
            f"Alignment got {len(one)} and {len(other)} codes. Encode the same items, three or more, with both models."
        )
    return one, other


def _cosine(first: np.ndarray, second: np.ndarray) -> float:
    lengths = np.linalg.norm(first) * np.linalg.norm(second)
    return float(np.vdot(first, second) / lengths) if lengths > 0 else 0.0


def rsa(first: ArrayLike, second: ArrayLike) -> float:
    """Pearson's correlation between the Euclidean distances of all pairs in two codes; 0 if one is constant."""
    one, other = (pdist(codes) for codes in _paired(first, second))
    return _cosine(one - one.mean(), other - other.mean())


def cka(first: ArrayLike, second: ArrayLike) -> float:
    """Linear centred kernel alignment (Kornblith et al. 2019); 0 if one code is constant."""
    # Taking one item away first makes a constant code exactly zero, which its rounded mean would not.
    one, other = (codes - codes[0] for codes in _paired(first, second))
    one, other = one - one.mean(axis=0), other - other.mean(axis=0)
    return _cosine(one @ one.T, other @ other.T)
