"""Whether training on pasted objects does harm, judged on real images alone.

Giving up a shortcut should cost least where it helped least, which is on the images whose backgrounds are least usual
for their class. A greater loss there means that the cut-outs lack something that tells the class, such as a pole.
"""

from typing import NamedTuple, Self

import numpy as np

from compogen.metrics.intervals import balancing

FOLDS = 4
UNUSUAL, FEWEST_UNUSUAL = 0.2, 100  # the share of images, and the count that gives an accuracy worth reading
ALLOWANCE = 0.05  # of accuracy on real images, which giving up a shortcut may cost


def unusual_backgrounds(backgrounds: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Bool [image], for the images of each class whose backgrounds [image, dim] say least for it."""
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import KFold, cross_val_predict

    is_own, folds = (
        classes[:, None] == np.unique(classes),
        KFold(min(FOLDS, len(classes)), shuffle=True, random_state=0),
    )
    scores = cross_val_predict(Ridge(0.3), backgrounds, is_own.astype(float), cv=folds).reshape(is_own.shape)
    margins = scores[is_own] - np.where(is_own, -np.inf, scores).max(axis=1)
    share = np.clip(FEWEST_UNUSUAL / len(classes), UNUSUAL, 0.5)
    ranked = [np.flatnonzero(own)[margins[own].argsort()] for own in is_own.T]
    return np.isin(np.arange(len(classes)), np.concatenate([one[: round(share * len(one))] for one in ranked]))


def class_mean(values: np.ndarray, classes: np.ndarray, origins: np.ndarray) -> tuple[float, float]:
    """With its standard error. Classes count alike, and the versions of one image count as one."""
    if not len(values):
        return 0.0, 0.0
    mean = float((weights := balancing(classes)) @ values)
    return mean, float(np.linalg.norm(np.bincount(origins, weights * (values - mean))))


class Harm(NamedTuple):
    """The accuracy that real images lose in cross-validation."""

    unusual: float
    error: float  # of that
    usual: float

    @classmethod
    def of(cls, lost: np.ndarray, classes: np.ndarray, origins: np.ndarray, is_unusual: np.ndarray) -> Self:
        unusual, usual = (class_mean(lost[side], classes[side], origins[side]) for side in (is_unusual, ~is_unusual))
        return cls(*unusual, usual[0])

    def is_within(self, allowance: float) -> bool:
        return self.unusual + self.error - max(self.usual, 0) <= allowance

    def __str__(self) -> str:
        return (
            f"In cross-validation that changed the accuracy by {-100 * self.unusual:+z.1f} points on those with "
            f"unusual backgrounds, and {-100 * self.usual:+z.1f} on the others."
        )
