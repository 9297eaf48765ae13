import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from compogen.metrics.segmentation import foreground_ari


def test_equals_scikit_learn_on_the_foreground():
    random = np.random.default_rng(0)
    true = random.integers(4, size=(20, 9, 9), dtype=np.uint8)
    predicted = np.where(
        random.random(true.shape) < 0.6, true, random.integers(250, 256, size=true.shape, dtype=np.uint8)
    )
    expected = [adjusted_rand_score(t[t > 0], p[t > 0]) for p, t in zip(predicted, true, strict=True)]
    assert foreground_ari(predicted, true) == pytest.approx(expected)


def test_known_answers():
    true = np.array([[[0, 1, 1, 2, 2]], [[0, 1, 1, 2, 2]], [[0, 1, 1, 1, 0]]])
    predicted = np.array([[[7, 7, 7, 0, 0]], [[0, 3, 3, 3, 3]], [[0, 1, 1, 1, 0]]])
    np.testing.assert_array_equal(foreground_ari(predicted, true), [1, 0, np.nan])
