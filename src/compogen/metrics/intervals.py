"""95% confidence intervals for accuracies, where the independent draws are images and not the things in them."""

import math
from collections.abc import Mapping, Sequence
from itertools import combinations
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

Z = 1.959964


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    @property
    def points(self) -> str:
        """A difference of shares, in words."""
        return f"{100 * self.value:.1f} points (95% interval {100 * self.low:.1f} to {100 * self.high:.1f})"


def balancing(kinds: np.ndarray) -> np.ndarray:
    """Weights that sum to 1, by which every kind counts alike."""
    _, places, counts = np.unique(kinds, return_inverse=True, return_counts=True)
    return 1 / (len(counts) * counts[places])


def wilson(share: float, count: float) -> Estimate:
    """Wilson's score interval, which keeps a width at 0 and at 1 where a bootstrap has none."""
    pull = Z**2 / count
    centre = (share + pull / 2) / (1 + pull)
    half = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return Estimate(share, max(0.0, min(share, centre - half)), min(1.0, max(share, centre + half)))


def ratio_interval(right: np.ndarray, asked: np.ndarray) -> Estimate:
    """`right.sum() / asked.sum()` for counts of each image.

    Mistakes in one image go together, so Wilson's interval is given the effective sample size: the number of
    independent things that would vary as much as these images do.
    """
    things = float(asked.sum())
    share = float(right.sum()) / things
    if share in (0, 1):
        return wilson(share, int(np.count_nonzero(asked)))
    variance = float(np.square(right - share * asked).sum()) / things**2
    return wilson(share, min(things, share * (1 - share) / variance) if variance else things)


def mean_interval(values: np.ndarray, weights: np.ndarray) -> Estimate:
    """A weighted mean of values from 0 to 1, by Wilson's interval at Kish's effective sample size."""
    share = float(np.clip(np.average(values, weights=weights), 0, 1))
    return wilson(share, float(weights.sum() ** 2 / np.square(weights).sum()))


def paired_difference(
    first: np.ndarray, second: np.ndarray, weights: np.ndarray, shared: float = 0.0, tests: int = 1
) -> Estimate:
    """The weighted mean of `first - second`, which are values from 0 to 1 of the same images.

    One imagined change each way keeps a width where no image changed, as Bonett and Price's interval does.
    `shared` is further variance, from what images have in common. It allows for being the best of several `tests`.
    """
    shares, changes = weights / weights.sum(), first.astype(float) - second
    mean = float(shares @ changes)
    half = bonferroni(tests) * math.sqrt(
        np.square(shares * (changes - mean)).sum() + 2 * np.square(shares).sum() ** 2 + shared
    )
    return Estimate(mean, max(-1.0, mean - half), min(1.0, mean + half))


def bonferroni(tests: int) -> float:
    return NormalDist().inv_cdf(1 - 0.025 / tests)


def widest_gap(groups: Sequence[Mapping[str, np.ndarray]], least: float = 0.0) -> tuple[Estimate, str, str] | None:
    """The widest gap in accuracy between two groups of one set, with the better group's name and the worse's.

    A group is its hits. Gaps that are surely above `least` come first. The interval is widened by Bonferroni's rule, or
    many small groups would always show a gap.
    """
    pairs = [pair for named in groups for pair in combinations(named.items(), 2)]
    if not pairs:
        return None
    shrink = (Z / bonferroni(len(pairs))) ** 2
    gaps = []
    for pair in pairs:
        better, worse = sorted(pair, key=lambda group: -group[1].mean())
        first, second = (wilson(float(hits.mean()), shrink * len(hits)) for _, hits in (better, worse))
        gaps.append((difference(first, second), better[0], worse[0]))
    return max(gaps, key=lambda gap: (gap[0].low > least, gap[0].value))


def difference(first: Estimate, second: Estimate) -> Estimate:
    """`first - second` for independent samples, by Newcombe's method."""
    gap = first.value - second.value
    below = math.hypot(first.value - first.low, second.high - second.value)
    above = math.hypot(first.high - first.value, second.value - second.low)
    return Estimate(gap, gap - below, gap + above)
