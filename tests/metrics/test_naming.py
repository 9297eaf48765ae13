import numpy as np
import pytest
import torch
from scipy.optimize import linear_sum_assignment

from compogen import CompogenError
from compogen.metrics.accuracy import accuracies, tally
from compogen.metrics.readout import Classes, fit_readout, matched_cost


@pytest.mark.parametrize("size", [1, 2, 3, 5, 7])
def test_matching_equals_the_hungarian_algorithm(size):
    cost = torch.rand(20, size, size)
    expected = torch.stack([matrix[linear_sum_assignment(matrix)] for matrix in cost])
    torch.testing.assert_close(matched_cost(cost), expected)


@pytest.mark.parametrize(
    ("named", "background", "true", "expected"),
    [
        ([5, -1, 2], 1, [2, 5], 3 / 3),
        ([5, -1, 2], 0, [2, 5], 2 / 3),
        ([5, -1, 3], 1, [2, 5], 2 / 3),  # a wrong name
        ([5, -1, -1], 1, [2, 5], 2 / 3),  # a missed object
        ([5, 5, -1], 1, [2, 5], 2 / 3),  # one object named twice
        ([5, 5, -1], 1, [5, 5], 3 / 3),
        ([5, 2, -1], 1, [5, -1], 2 / 3),  # an extra object
        ([-1, -1, -1], 1, [5, -1], 1 / 2),  # empty slots earn nothing
    ],
)
def test_accuracy_of_one_scene(named, background, true, expected):
    scores = accuracies(tally(np.array([named]), np.array([background]), np.array([true]), np.array([1])))
    assert scores["accuracy"] == pytest.approx(expected)
    assert scores["accuracy/background"] == background
    assert scores["accuracy/scene"] == (expected == 1)


def test_unlabelled_backgrounds_are_not_scored():
    scores = accuracies(tally(np.array([[1, 2]]), np.array([-1]), np.array([[1, 3]]), np.array([-1])))
    assert scores == {"accuracy": 0.5, "accuracy/objects": 0.5, "accuracy/scene": 0}


def readout_accuracy(code_of):
    random, classes = np.random.default_rng(0), Classes(objects=6, backgrounds=3)
    objects = np.column_stack([random.integers(6, size=600), random.integers(-1, 6, size=600)])
    background = random.integers(3, size=600)
    targets = classes.targets(objects, background, slots=4)
    slots = code_of(torch.from_numpy(random.permuted(targets.numpy(), axis=1)))
    named = classes.name(fit_readout(slots[:400], targets[:400], classes.empty + 1, steps=200)(slots[400:]))
    return accuracies(tally(named.objects, named.background, objects[400:], background[400:]))["accuracy"]


def test_readout_names_shuffled_slots_of_a_perfect_code_and_not_of_a_constant_one():
    codes = 50 + 0.01 * torch.randn(10, 12)
    assert readout_accuracy(lambda things: codes[things]) == 1
    assert readout_accuracy(lambda things: codes[0 * things]) < 0.4


@pytest.mark.parametrize("seed", range(4))
def test_readout_tells_apart_few_classes_that_often_appear_together(seed):
    random, classes = np.random.default_rng(seed), Classes(objects=4, backgrounds=2)
    background = random.integers(2, size=400)
    objects = 2 * background[:, None] + random.integers(2, size=(400, 2))
    objects[::4, 1] = -1
    targets = classes.targets(objects, background, slots=3)
    slots = torch.eye(7)[targets]
    assert torch.equal(fit_readout(slots, targets, 7, steps=150, seed=seed)(slots).argmax(dim=-1), targets)


def test_a_flat_code_gets_a_head_for_each_thing():
    codes = torch.eye(10)
    assert readout_accuracy(lambda things: codes[things.sort().values].flatten(1)[:, None]) > 0.95


def test_only_one_slot_names_the_background():
    logits = torch.tensor([[[0.0, 0, 3, 0, 0], [0, 0, 0, 5, 0], [0, 4, 0, 0, 0], [0, 0, 0, 0, 9]]])
    named = Classes(objects=2, backgrounds=2).name(logits)
    assert (named.objects.tolist(), named.background, named.background_slot) == ([[-1, -1, 1, -1]], [1], [1])


def test_too_few_slots_are_refused():
    with pytest.raises(CompogenError, match="Too few slots"):
        Classes(4, 2).targets(np.array([[0, 1]]), np.array([0]), slots=2)
