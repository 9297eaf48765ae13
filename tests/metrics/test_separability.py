import numpy as np
import pytest
import torch

from compogen import CompogenError
from compogen.metrics import code_changes, object_separability
from compogen.metrics.probes import _probe, probe_parts

OBJECTS = np.arange(360) % 4
NOISE = np.abs(np.random.default_rng(0).normal(size=(360, 40)))


def test_a_code_with_a_subspace_for_each_object_is_separable():
    probe = object_separability(np.eye(4)[OBJECTS] * (1 + NOISE[:, :1]), OBJECTS)
    assert (probe.accuracy, probe.chance, probe.scored) == (1, 0.25, 120)


def test_overlapping_codes_are_separable_at_any_scale():
    changes = 1 + 0.2 * np.eye(4)[OBJECTS] + 0.01 * NOISE[:, :4]
    assert object_separability(1e-6 * changes, OBJECTS).accuracy == 1


def test_a_collapsed_code_scores_at_chance():
    assert object_separability(np.zeros((360, 5)), OBJECTS).accuracy == 0.25


def test_noise_that_the_probe_can_memorise_scores_near_chance():
    assert object_separability(NOISE, OBJECTS).accuracy < 0.4


def test_the_penalty_is_l1():
    features = np.column_stack([OBJECTS == 0, NOISE])
    weights = _probe(10.0, 0).fit((features - features.mean(0)) / features.std(0), OBJECTS == 0).coef_[0]
    assert np.flatnonzero(weights).tolist() == [0]


def test_the_three_parts_share_no_pair_and_each_has_every_object():
    objects = np.repeat([0, 1, 7], [3, 4, 50])
    parts = probe_parts(objects, 0)
    assert sorted(np.concatenate(parts)) == list(range(57))
    assert all(set(objects[part]) == {0, 1, 7} for part in parts)


def test_changes_from_any_encoder_are_those_of_its_codes():
    before, after, encoder = torch.randn(7, 3), torch.randn(7, 3), torch.nn.Linear(3, 2)
    expected = (encoder(before) - encoder(after)).abs().detach().numpy()
    np.testing.assert_allclose(code_changes(before, after, encoder, batch=3), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("objects", "cause"), [([0] * 6, "two objects"), ([0, 0, 0, 0, 1, 1], "at least 3"), ([0, 1], "one each")]
)
def test_bad_labels(objects, cause):
    with pytest.raises(CompogenError, match=cause):
        object_separability(NOISE[:6], objects)
