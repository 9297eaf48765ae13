import numpy as np
import pytest

from compogen.metrics.probes import recoverability
from compogen.pipeline.scoring.small_videos import PREFIX, WORST, missing_objects


def test_a_place_is_read_as_far_as_the_code_holds_it():
    rng = np.random.default_rng(0)
    held, half, dropped = rng.normal(size=(3, 4000, 2))
    codes = np.hstack([held, half + rng.normal(size=(4000, 2))]) @ rng.normal(size=(4, 9))
    found = [recoverability(codes[:2000], one[:2000], codes[2000:], one[2000:]) for one in (held, half, dropped)]
    assert found == pytest.approx([1, 0.5, 0], abs=0.04)
    assert np.isnan(recoverability(codes, held, codes, 0 * held)), "it never moves"
    assert np.isnan(recoverability(codes, held, codes[:5], held[:5]))


def test_an_object_is_missing_only_beside_one_that_is_held():
    def warning(*values):
        return missing_objects({WORST: (min(values), 9)} | {f"{PREFIX}cube {n}": (v, 9) for n, v in enumerate(values)})

    assert "cube 1 (0.20)" in warning(0.99, 0.2, 0.73) and "cube 2" not in warning(0.99, 0.2, 0.73)
    assert warning(0.99, 0.9) is None and warning(0.2, 0.1) is None
