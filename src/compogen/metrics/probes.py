"""Linear probes of a code: which object changed (Saanum et al., section 3.2), and where each object is."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from compogen.metrics.codes import as_labelled
from compogen.support.errors import CompogenError, plain_arguments, require_between

STRENGTHS = (10.0, 1.0, 0.1, 0.01)  # of the L1 penalty, against the summed loss; a tie goes to the sparser probe
FIT_SHARE, CHOOSE_SHARE = 1 / 2, 1 / 6  # the last third is scored
FEWEST_PAIRS = 3  # of an object: one for each part
PASSES = 100
RIDGE_STRENGTHS = np.logspace(-3, 4, 8)
FEWEST_FRAMES = 20


@dataclass(frozen=True)
class Separability:
    accuracy: float
    chance: float  # the share of the scored pairs that belong to their commonest object
    scored: int
    strength: float
    unseen_accuracy: float | None = None  # of the same probe, on the `unseen` pairs


def probe_parts(objects: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pairs that fit the probe, choose its L1 strength and score it. Each part gets its share of each object."""
    rng = np.random.default_rng(seed)
    parts = []
    for label in np.unique(objects):
        members = rng.permutation(np.flatnonzero(objects == label))
        fit, choose = (max(1, int(share * len(members))) for share in (FIT_SHARE, CHOOSE_SHARE))
        parts.append(np.split(members, [fit, fit + choose]))
    fitting, choosing, scoring = (np.concatenate(part) for part in zip(*parts, strict=True))
    return fitting, choosing, scoring


@plain_arguments
def object_separability(
    changes: ArrayLike, objects: ArrayLike, seed: int = 0, *, unseen: tuple[ArrayLike, ArrayLike] | None = None
) -> Separability:
    """How well a linear probe tells which object changed from the change in a code (Saanum et al., section 3.2).

    The probe is a logistic regression with an L1 penalty, on standardised changes. Half of the pairs fit it, a sixth
    choose the penalty among four strengths, and a third score it. A high score does not show that the code holds every
    object, since the probe can name one by the lack of a change.

    Args:
        changes: The `code_changes` [pair, value].
        objects: The object that changed [pair]. There must be two or more, with at least three pairs each.
        seed: Draws the three parts.
        unseen: The changes and objects of further pairs, which are only scored.

    Returns:
        A result with the probe's `accuracy`, its `chance`, the number of pairs `scored`, the penalty's `strength`,
            and `unseen_accuracy`.

    Example:
        >>> objects = np.arange(60) % 2
        >>> found = object_separability(np.eye(2)[objects], objects)
        >>> found.accuracy, found.chance
        (1.0, 0.5)
    """
    from sklearn.exceptions import ConvergenceWarning  # slow to load

    require_between("seed", seed, 0, 2**32 - 1)
    features, labels = as_labelled(changes, objects, "objects")
    counts = np.unique(labels, return_counts=True)[1]
    if len(counts) < 2 or counts.min() < FEWEST_PAIRS:
        raise CompogenError(
            f"Separability needs two objects or more with at least {FEWEST_PAIRS} pairs each, and these have "
            f"{counts.tolist()}. Supply more pairs."
        )
    fitting, choosing, scoring = probe_parts(labels, seed)
    mean, spread = features[fitting].mean(axis=0), features[fitting].std(axis=0)
    spread[spread == 0] = 1
    features = (features - mean) / spread

    with warnings.catch_warnings():
        # Separable classes under a weak penalty never converge, long after their boundary has stopped moving.
        warnings.simplefilter("ignore", ConvergenceWarning)
        probes = {strength: _probe(strength, seed).fit(features[fitting], labels[fitting]) for strength in STRENGTHS}
    best = max(STRENGTHS, key=lambda strength: probes[strength].score(features[choosing], labels[choosing]))
    chance = np.unique(labels[scoring], return_counts=True)[1].max() / len(scoring)
    accuracy, beyond = float(probes[best].score(features[scoring], labels[scoring])), None
    if unseen is not None:
        features, labels = as_labelled(*unseen, "objects")
        beyond = float(probes[best].score((features - mean) / spread, labels))
    return Separability(accuracy, float(chance), len(scoring), best, beyond)


def _probe(strength: float, seed: int) -> Any:
    from sklearn.linear_model import LogisticRegression  # slow to load

    probe = LogisticRegression(C=1 / strength, l1_ratio=1, solver="saga", tol=1e-3, max_iter=PASSES, random_state=seed)
    if probe.get_params().get("penalty") == "l2":  # before scikit-learn 1.8, `l1_ratio` alone chose nothing
        probe.set_params(penalty="elasticnet")
    return probe


def recoverability(codes: np.ndarray, places: np.ndarray, held_codes: np.ndarray, held_places: np.ndarray) -> float:
    """The held-out R² of a ridge regression from codes [frame, value] to one object's place [frame, axis].

    It is NaN where there are too few frames, or the object never moves.
    """
    from sklearn.linear_model import RidgeCV
    from sklearn.metrics import r2_score
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    if min(len(places), len(held_places)) < FEWEST_FRAMES or not np.ptp(held_places, axis=0).any():
        return np.nan
    probe = make_pipeline(StandardScaler(), RidgeCV(RIDGE_STRENGTHS)).fit(codes.astype(np.float64), places)
    return float(r2_score(held_places, probe.predict(held_codes), multioutput="variance_weighted"))
