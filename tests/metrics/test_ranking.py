import numpy as np
import pytest
import torch
from sklearn.metrics import label_ranking_average_precision_score, pairwise_distances

from compogen import CompogenError
from compogen.metrics import CollapseWarning, rank_predictions

RNG = np.random.default_rng(0)
CODES = RNG.normal(size=(1100, 2, 3))  # more than one block of rows, and a short last one


def test_perfect_predictions_rank_first_and_every_item_is_ranked():
    ranked = rank_predictions(torch.from_numpy(CODES).requires_grad_(), CODES)
    assert (ranked.hits(), ranked.mrr, ranked.candidates, ranked.collapsed) == (1, 1, 1100, False)


def test_known_ranks():
    ranked = rank_predictions([[0.0], [9.0], [0.0]], [[0.0], [1.0], [10.0]])
    assert ranked.ranks.tolist() == [1, 2, 3]
    assert (ranked.hits(), ranked.hits(2), ranked.mrr) == pytest.approx((1 / 3, 2 / 3, 11 / 18))


def test_mrr_is_that_of_scikit_learn():
    targets = CODES.reshape(1100, -1)
    predicted = targets + 0.5 * np.random.default_rng(1).normal(size=targets.shape)
    expected = label_ranking_average_precision_score(np.eye(1100), -pairwise_distances(predicted, targets))
    assert 0.1 < expected < 0.9
    assert rank_predictions(predicted, targets).mrr == pytest.approx(expected)


def test_ties_count_against_the_model():
    codes = [[0.0], [0.0], [5.0]]
    assert rank_predictions(codes, codes).ranks.tolist() == [2, 2, 1]


@pytest.mark.parametrize("codes", [np.zeros((50, 4)), 3 + 1e-8 * CODES[:50]], ids=["exactly", "up to rounding"])
def test_a_collapsed_code_scores_nothing_and_is_warned_of(codes):
    with pytest.warns(CollapseWarning):
        ranked = rank_predictions(codes, codes)
    assert (ranked.hits(), ranked.collapsed) == (0, True)
    assert ranked.mrr == pytest.approx(1 / 50)


def test_collapsed_dynamics_score_at_chance():
    with pytest.warns(CollapseWarning):
        assert rank_predictions(np.ones_like(CODES), CODES).hits() == pytest.approx(1 / 1100)


def test_a_small_code_is_not_a_collapsed_one():
    ranked = rank_predictions(1e-9 * CODES, 1e-9 * CODES)
    assert (ranked.hits(), ranked.collapsed) == (1, False)


@pytest.mark.parametrize(
    ("predicted", "targets", "cause"),
    [
        (CODES[:3], CODES[:4], "one prediction for each"),
        (CODES[:1], CODES[:1], "two targets"),
        (CODES[:3] * np.nan, CODES[:3], "NaN"),
        ([], [], "one code for each"),
    ],
)
def test_bad_input(predicted, targets, cause):
    with pytest.raises(CompogenError, match=cause):
        rank_predictions(predicted, targets)
