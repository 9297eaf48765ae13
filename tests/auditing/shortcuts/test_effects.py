import numpy as np
import pytest
import torch

from compogen.auditing.classifiers.trials import Trials, effect
from compogen.metrics.intervals import Estimate
from compogen.runs.shortcut_record import Shortcut


def measured(hits, images=None, donors=None, against=True, is_pasted=False, tests=1):
    count = len(hits)
    images, donors = np.arange(count) if images is None else images, np.full(count, -1) if donors is None else donors
    trials = Trials(images, np.zeros(count), donors, np.full(count, against), np.ones((count, 2), bool), torch.empty(0))
    return effect(trials, np.asarray(hits, dtype=bool), images % 2, images % 2 == 0, is_pasted, tests)


def test_the_effect_is_the_edits_cost_less_the_controls():
    hits = [(1, 0, 0)] * 20 + [(1, 0, 1)] * 40 + [(1, 1, 1)] * 40
    assert measured(hits).value == pytest.approx(0.4)
    assert measured([(0, 1, 0)] * 30 + [(1, 1, 1)] * 70, against=False).value == pytest.approx(0.3)


def test_a_control_that_helps_counts_only_between_pasted_scenes():
    hits = [(0, 0, 1)] * 30 + [(1, 1, 1)] * 70
    assert (measured(hits).value, measured(hits, is_pasted=True).value) == pytest.approx((0, 0.3))


def test_repeats_shared_donors_and_more_tests_do_not_narrow_the_interval():
    def width(found):
        return found.high - found.low

    hits = np.array([(1, 0, 1)] * 20 + [(1, 1, 1)] * 60)
    once = width(measured(hits))
    assert width(measured(np.tile(hits, (4, 1)), np.tile(np.arange(80), 4))) == pytest.approx(once)
    assert width(measured(hits, donors=np.arange(80) // 10)) > 2 * once
    assert width(measured(hits, tests=10)) > 1.3 * once


@pytest.mark.parametrize("rate", [0.02, 0.1, 0.4])
def test_the_interval_holds_the_truth_about_as_often_as_it_says(rate):
    rng, ones = np.random.default_rng(0), np.ones(50)
    found = [measured(np.c_[ones, rng.random(50) > rate, ones]) for _ in range(400)]
    assert np.mean([one.low <= rate <= one.high for one in found]) > 0.92


def test_a_status_needs_the_whole_interval_and_an_open_one_asks_for_images():
    def judged(*values):
        return Shortcut.judged(Estimate(*values), 0.1, id="mark-1", kind="mark", pattern="a mark", n=100)

    assert [judged(*one).status for one in ((0.3, 0.11, 0.5), (0, -0.1, 0.09))] == ["fail", "pass"]
    assert (open_one := judged(0.15, 0.051, 0.249)).status == "inconclusive" and open_one.more_images == 300
