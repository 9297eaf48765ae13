import numpy as np
import pytest
from scipy.stats import ortho_group, pearsonr
from sklearn.metrics.pairwise import cosine_similarity, euclidean_distances

from compogen import CompogenError
from compogen.metrics import cka, rsa, transition_similarity

FIRST, NOISE = np.random.default_rng(0).normal(size=(2, 200, 6))
SECOND = np.column_stack([FIRST[:, :3] ** 3, NOISE])


def test_slotted_changes_cluster_by_object_and_not_by_action():
    objects, actions = np.divmod(np.arange(12) % 6, 2)
    changes = np.eye(6)[2 * objects + actions]
    by_object, by_action = (transition_similarity(changes, groups) for groups in (objects, actions))
    # Of the 3 other transitions of an object, 1 repeats this one; of the 5 others with its action, 1 does.
    assert (by_object.within, by_object.between) == pytest.approx((1 / 3, 0))
    assert by_action.within == pytest.approx(1 / 5)


def test_the_matrix_is_that_of_scikit_learn_sorted_by_group():
    changes, groups = np.abs(FIRST[:9]) * (np.arange(9) > 0)[:, None], np.arange(9) % 3
    found = transition_similarity(changes, groups)
    np.testing.assert_allclose(found.matrix, cosine_similarity(changes[[0, 3, 6, 1, 4, 7, 2, 5, 8]]))
    assert found.groups.tolist() == sorted(groups)
    same = found.groups[:, None] == found.groups
    assert found.within == pytest.approx(found.matrix[same & ~np.eye(9, dtype=bool)].mean())
    assert found.between == pytest.approx(found.matrix[~same].mean())


@pytest.mark.parametrize("measure", [rsa, cka])
def test_alignment_ignores_rotation_scale_and_shift_and_nothing_else(measure):
    assert measure(FIRST.reshape(200, 2, 3), 7 * FIRST @ ortho_group.rvs(6, random_state=0) + 3) == pytest.approx(1)
    assert abs(measure(FIRST, NOISE)) < 0.1
    assert measure(FIRST, np.full((200, 4), 0.1)) == 0
    with pytest.raises(CompogenError, match="same items"):
        measure(FIRST, FIRST[1:])


def test_rsa_is_the_correlation_of_scipy():
    one, other = (euclidean_distances(codes)[np.triu_indices(200, 1)] for codes in (FIRST, SECOND))
    assert rsa(FIRST, SECOND) == pytest.approx(pearsonr(one, other).statistic)


@pytest.mark.parametrize("items", [4, 200])
def test_cka_is_the_cosine_of_centred_kernels(items):
    centring = np.eye(items) - 1 / items
    kernels = [(centring @ codes[:items] @ codes[:items].T @ centring).ravel() for codes in (FIRST, SECOND)]
    assert cka(FIRST[:items], SECOND[:items]) == pytest.approx(cosine_similarity(kernels)[0, 1])
