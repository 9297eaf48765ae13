import numpy as np
import pytest
from scipy.stats import binomtest

from compogen.metrics.intervals import difference, ratio_interval, wilson


@pytest.mark.parametrize("right", [0, 3, 40])
def test_one_thing_an_image_gives_wilsons_interval(right):
    expected = binomtest(right, 40).proportion_ci(method="wilson")
    assert ratio_interval(np.arange(40) < right, np.ones(40)) == pytest.approx((right / 40, *expected), abs=1e-6)


def test_things_that_fail_together_count_as_one():
    right = np.arange(50) < 35
    assert ratio_interval(3 * right, np.full(50, 3)) == pytest.approx(ratio_interval(right, np.ones(50)))


def test_the_interval_covers_the_truth_95_times_in_100():
    rng, covered = np.random.default_rng(0), []
    for _ in range(2000):
        asked = rng.integers(2, 4, size=200)
        found = ratio_interval(rng.binomial(asked, rng.choice([0.4, 1.0], size=200)), asked)
        covered.append(found.low <= 0.7 <= found.high)
    assert np.mean(covered) == pytest.approx(0.95, abs=0.015)


def test_a_difference_has_about_the_normal_interval_in_large_samples():
    half = 1.96 * np.sqrt(0.8 * 0.2 / 4000 + 0.6 * 0.4 / 9000)
    assert difference(wilson(0.8, 4000), wilson(0.6, 9000)) == pytest.approx((0.2, 0.2 - half, 0.2 + half), abs=5e-4)
