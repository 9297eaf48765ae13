"""95% confidence intervals for accuracies, where the independent draws are images and not the things in them."""

import math
from typing import NamedTuple

import numpy as np

Z = 1.959964


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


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


def difference(first: Estimate, second: Estimate) -> Estimate:
    """`first - second` for independent samples, by Newcombe's method."""
    gap = first.value - second.value
    below = math.hypot(first.value - first.low, second.high - second.value)
    above = math.hypot(first.high - first.value, second.value - second.low)
    return Estimate(gap, gap - below, gap + above)
