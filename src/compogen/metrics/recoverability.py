"""Whether a code holds every object. Separability and hits can both be high while it leaves one out."""

import numpy as np
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

STRENGTHS = np.logspace(-3, 4, 8)
FEWEST_FRAMES = 20


def recoverability(codes: np.ndarray, places: np.ndarray, held_codes: np.ndarray, held_places: np.ndarray) -> float:
    """The held-out R² of a ridge regression from codes [frame, value] to one object's place [frame, axis].

    It is NaN where there are too few frames, or the object never moves.
    """
    if min(len(places), len(held_places)) < FEWEST_FRAMES or not np.ptp(held_places, axis=0).any():
        return np.nan
    probe = make_pipeline(StandardScaler(), RidgeCV(STRENGTHS)).fit(codes.astype(np.float64), places)
    return float(r2_score(held_places, probe.predict(held_codes), multioutput="variance_weighted"))
