import numpy as np
import pytest

from compogen.metrics.intervals import mean_interval, paired_difference, widest_gap, wilson


def test_even_weights_give_wilsons_interval_and_uneven_ones_a_wider():
    hits = np.arange(50) < 40
    assert mean_interval(hits, np.full(50, 3.0)) == pytest.approx(wilson(0.8, 50))
    assert mean_interval(hits, np.r_[np.full(40, 1 / 40), np.full(10, 1 / 10)]) == pytest.approx(wilson(0.5, 32))


def test_a_paired_interval_covers_the_truth():
    rng, covered = np.random.default_rng(0), []
    for _ in range(400):
        ease = rng.random(60)
        found = paired_difference(ease < 0.9, (ease < 0.9) & (rng.random(60) < 0.8), rng.uniform(0.5, 2, 60))
        covered.append(found.low <= 0.18 <= found.high)
    assert 0.92 < np.mean(covered) < 0.99
    assert paired_difference(np.ones(10), np.ones(10), np.ones(10)).high > 0.2


def test_many_alike_groups_rarely_show_a_gap_and_an_odd_one_is_named():
    rng = np.random.default_rng(0)

    def groups():
        return [{f"{kind}{place}": rng.random(40) < 0.7 for place in "abcd"} for kind in "xyz"]

    assert np.mean([widest_gap(groups())[0].low > 0 for _ in range(100)]) < 0.1
    gap, better, worse = widest_gap([*groups(), {"high": np.ones(40), "low": np.arange(40) < 10}])
    assert (gap.value, better, worse) == (0.75, "high", "low") and widest_gap([{"one": np.ones(3)}]) is None
