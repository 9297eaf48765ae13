"""Whether a measure of images is higher in some classes than in the rest."""

from typing import NamedTuple

import numpy as np
from scipy import stats

LEAST_GAP = 0.4  # between the shares of images above the threshold. A correlation of 80% gives 0.6.
CHANCE = 1e-3  # lenient, since an edit of other images then tests each candidate
THRESHOLDS = 64


class Association(NamedTuple):
    classes: tuple[int, ...]
    threshold: float
    gap: float


def associate(values: np.ndarray, classes: np.ndarray) -> Association | None:
    """The classes and the threshold that differ most surely from the rest, or None if that could be chance."""
    kinds, places, counts = np.unique(classes, return_inverse=True, return_counts=True)
    distinct = np.unique(np.quantile(values, np.linspace(0, 1, THRESHOLDS), method="nearest"))
    if len(kinds) < 2 or len(distinct) < 2:
        return None
    thresholds = (distinct[1:] + distinct[:-1]) / 2
    above = (values > thresholds[:, None]) @ np.eye(len(kinds))[places]  # [threshold, class]
    order = np.argsort(-above / counts, axis=1, kind="stable")
    hits, sizes = np.take_along_axis(above, order, 1).cumsum(axis=1), counts[order].cumsum(axis=1)
    own, rest = sizes[:, :-1], len(values) - sizes[:, :-1]
    gaps = hits[:, :-1] / own - (hits[:, -1:] - hits[:, :-1]) / rest
    at, cut = np.unravel_index((gaps - np.sqrt(1 / own + 1 / rest) / 2).argmax(), gaps.shape)
    if gaps[at, cut] < LEAST_GAP or stats.chi2_contingency([above[at], counts - above[at]]).pvalue > CHANCE:
        return None
    # Where few images go against their class, many thresholds do alike. The one between the two modes sorts them.
    sides = values[values > thresholds[at]], values[values <= thresholds[at]]
    middle = float(np.median(sides[0]) + np.median(sides[1])) / 2
    is_own = np.isin(places, order[at, : cut + 1])
    is_as_good = (values[is_own] > middle).mean() - (values[~is_own] > middle).mean() > gaps[at, cut] - 0.1
    chosen = tuple(sorted(kinds[order[at, : cut + 1]].tolist()))
    return Association(chosen, middle if is_as_good else float(thresholds[at]), float(gaps[at, cut]))
