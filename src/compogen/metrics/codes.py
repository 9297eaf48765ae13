"""Measures of codes, which are one finite vector for each item: their changes, ranks and similarities."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist, pdist

from compogen.support.errors import CompogenError, plain_arguments, require_between, wrong_argument


def as_array(values: Any) -> np.ndarray:
    """An array, or a tensor on any device, as a NumPy array."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.float() if values.is_floating_point() and values.element_size() == 2 else values  # bfloat16
    elif isinstance(values, list | tuple) and values and hasattr(values[0], "detach"):
        values = list(map(as_array, values))
    try:
        return np.asarray(values)
    except ValueError as error:
        raise CompogenError("The items differ in their shapes, so they make no array. Give them one shape.") from error


def as_codes(values: Any, name: str) -> np.ndarray:
    """[item, ...] as float64 [item, value]. Slots are laid end to end."""
    try:
        codes = as_array(values).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise CompogenError(f"The {name} must be numbers [item, ...]. {error}") from error
    if codes.ndim == 0 or codes.size == 0:
        raise CompogenError(f"The {name} have shape {codes.shape}. Give one code for each item, as [item, ...].")
    if not np.isfinite(codes).all():
        raise CompogenError(f"The {name} hold NaN or infinity. Check that the model that made them has not diverged.")
    return codes.reshape(len(codes), -1)


def as_labelled(changes: Any, labels: Any, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Changes as codes, and one label for each. `name` says what the labels are."""
    codes, labels = as_codes(changes, "changes"), as_array(labels)
    if labels.shape != (len(codes),):
        raise CompogenError(f"There are {len(codes)} changes and {name} of shape {labels.shape}. Give one each.")
    return codes, labels


@plain_arguments
def code_changes(before: Any, after: Any, encoder: Callable[[Any], Any] | None = None, batch: int = 256) -> np.ndarray:
    """The absolute change in a code across each pair of frames (Saanum et al., equation 8).

    Comparing its mean length between objects shows whether a code ignores one of them, which separability does not.

    Args:
        before: Codes [pair, ...], or whatever `encoder` takes, such as `Dataset.pairs.before`.
        after: The same after the change.
        encoder: Turns a slice of `before` or `after` into codes, as a loaded model's `encode` does.
        batch: The most items given to `encoder` at once.

    Returns:
        |e(before) - e(after)| as [pair, value], with slots laid end to end.

    Example:
        >>> code_changes([[0, 1], [2, 2]], [[3, 1], [2, 0]]).tolist()
        [[3.0, 0.0], [0.0, 2.0]]
    """
    if encoder is not None:
        require_between("batch", batch, 1)
        if not callable(encoder):
            raise wrong_argument("encoder", "a module or a function", encoder)
        before, after = (
            np.concatenate([as_array(encoder(items[first : first + batch])) for first in range(0, len(items), batch)])
            for items in (before, after)
        )
    first, second = as_codes(before, "codes before"), as_codes(after, "codes after")
    if first.shape != second.shape:
        raise CompogenError(f"The codes before are {first.shape} and those after {second.shape}. Give them in pairs.")
    return np.abs(first - second)


# How well predicted latents pick out the true ones (Saanum et al., section 4).
ROWS_AT_ONCE = 1024


class CollapseWarning(UserWarning):
    """A model gives the same code whatever it is shown. `rank_predictions` warns of this.

    Example:
        >>> import warnings
        >>> with warnings.catch_warnings(action="ignore", category=CollapseWarning):
        ...     rank_predictions(np.ones((4, 2)), np.ones((4, 2))).collapsed
        True
    """


@dataclass(frozen=True)
class Ranking:
    ranks: np.ndarray  # of each prediction's own target among all targets; 1 is best
    collapsed: bool

    @property
    def candidates(self) -> int:
        return len(self.ranks)

    @property
    def mrr(self) -> float:
        """The mean reciprocal rank."""
        return float((1 / self.ranks).mean())

    def hits(self, at: int = 1) -> float:
        return float((self.ranks <= at).mean())


def has_collapsed(codes: ArrayLike) -> bool:
    """Whether the codes [item, ...] differ by no more than single precision rounds them."""
    vectors = as_codes(codes, "codes")
    return bool(np.ptp(vectors, axis=0).max() <= 1e-6 * np.abs(vectors).max())


def rank_predictions(predicted: ArrayLike, targets: ArrayLike) -> Ranking:
    """Rank each prediction's own target among all the targets, by Euclidean distance (Saanum et al., section 4).

    Ties count against the model, so one that has collapsed scores at chance or below. It also gets a `CollapseWarning`.
    Scores among different numbers of candidates do not compare.

    Args:
        predicted: Predicted codes [item, ...], as an array or a tensor.
        targets: The true codes [item, ...], two or more.

    Returns:
        A result with `ranks` [item], of which 1 is best, `hits(at=1)`, the mean reciprocal rank `mrr`, the number
            of `candidates`, and `collapsed`.

    Example:
        >>> found = rank_predictions([[0.1], [0.2]], [[0.0], [1.0]])
        >>> found.ranks.tolist(), found.hits(), found.mrr
        ([1, 2], 0.5, 0.75)
    """
    guesses, truths = as_codes(predicted, "predictions"), as_codes(targets, "targets")
    if guesses.shape != truths.shape or len(truths) < 2:
        raise CompogenError(
            f"Ranking got predictions of shape {guesses.shape} and targets of shape {truths.shape}. "
            "Give one prediction for each target, and two targets or more."
        )
    ranks = []
    for first in range(0, len(guesses), ROWS_AT_ONCE):
        distances = cdist(guesses[first : first + ROWS_AT_ONCE], truths, "sqeuclidean")
        ranks.append((distances <= distances.diagonal(first)[:, None]).sum(axis=1))
    collapsed = has_collapsed(truths) or has_collapsed(guesses)
    if collapsed:
        warnings.warn("The codes have collapsed: they are the same for every item.", CollapseWarning, stacklevel=2)
    if has_collapsed(truths):
        return Ranking(np.full(len(truths), len(truths)), collapsed)  # rounding must not break the tie
    return Ranking(np.concatenate(ranks), collapsed)


# Which transitions a code treats alike (Saanum et al., figure 6), and how far two codes agree (figure 7).


@dataclass(frozen=True)
class Similarity:
    """Mean cosine similarities of two different transitions. A mean over no pairs is NaN."""

    groups: np.ndarray  # of the sorted transitions
    within: float
    between: float
    _directions: np.ndarray = field(repr=False)

    @cached_property
    def matrix(self) -> np.ndarray:
        """[transition, transition], sorted by group."""
        return np.asarray(self._directions @ self._directions.T)


def _mean(total: float, count: int) -> float:
    return float(total / count) if count else float("nan")


def transition_similarity(changes: ArrayLike, groups: ArrayLike) -> Similarity:
    """Cosine similarities of transitions, within and between groups (Saanum et al., figure 6).

    A transition that leaves the code as it was is similar to nothing.

    Args:
        changes: The `code_changes` [transition, value].
        groups: The object that changed, or the action taken [transition].

    Returns:
        A result with the mean similarities `within` and `between` groups, the `matrix` [transition, transition]
            sorted by group, and those sorted `groups`.

    Example:
        >>> found = transition_similarity([[1, 0], [2, 0], [0, 1], [0, 3]], [0, 0, 1, 1])
        >>> found.within, found.between
        (1.0, 0.0)
    """
    vectors, labels = as_labelled(changes, groups, "groups")
    order = np.argsort(labels, kind="stable")
    vectors, labels = vectors[order], labels[order]
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    directions = vectors / np.where(lengths > 0, lengths, 1)
    # The cosines of all pairs in a set add up to the squared length of its sum.
    _, firsts, sizes = np.unique(labels, return_index=True, return_counts=True)
    sums, pairs = np.add.reduceat(directions, firsts), int(np.square(sizes).sum())
    alone, same, every = (float(np.square(part).sum()) for part in (directions, sums, sums.sum(axis=0)))
    within, between = _mean(same - alone, pairs - len(labels)), _mean(every - same, len(labels) ** 2 - pairs)
    return Similarity(labels, within, between, directions)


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
    """Representational similarity: Pearson's correlation between two codes' Euclidean distances over all pairs.

    This is the measure of Saanum et al., figure 7. It is 0 if one code is constant. Slots are laid end to end, so it
    depends on their order.

    Args:
        first: Codes [item, ...] of three or more items.
        second: Another model's codes [item, ...] of the same items, of any width.

    Example:
        >>> codes = np.random.default_rng(0).random((10, 4))
        >>> round(rsa(codes, 3 * codes + 1), 3)
        1.0
    """
    one, other = (pdist(codes) for codes in _paired(first, second))
    return _cosine(one - one.mean(), other - other.mean())


def cka(first: ArrayLike, second: ArrayLike) -> float:
    """Linear centred kernel alignment of two codes (Kornblith et al. 2019).

    It is 0 if one code is constant. Slots are laid end to end, so it depends on their order.

    Args:
        first: Codes [item, ...] of three or more items.
        second: Another model's codes [item, ...] of the same items, of any width.

    Example:
        >>> codes = np.random.default_rng(0).random((10, 4))
        >>> round(cka(codes, codes[:, ::-1]), 3)
        1.0
    """
    # Taking one item away first makes a constant code exactly zero, which its rounded mean would not.
    one, other = (codes - codes[0] for codes in _paired(first, second))
    one, other = one - one.mean(axis=0), other - other.mean(axis=0)
    if len(one) <= max(one.shape[1], other.shape[1]):
        return _cosine(one @ one.T, other @ other.T)
    lengths = np.linalg.norm(one.T @ one) * np.linalg.norm(other.T @ other)  # the same, without a term for each pair
    return float(np.square(one.T @ other).sum() / lengths) if lengths > 0 else 0.0
