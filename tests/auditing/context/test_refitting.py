import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

from compogen.auditing.classifiers import viewer
from compogen.auditing.models.interface import Layer
from compogen.auditing.repair.choosing import Seen, Training, choose
from compogen.auditing.repair.refitting import WIDTH, Refitter, WeightedFeatures


@pytest.fixture
def examples():
    classes, weights = np.arange(90) % 3, np.random.default_rng(0).dirichlet(np.full(90, 5))
    return WeightedFeatures(3 + torch.randn(90, 5) + torch.eye(3, 5)[classes], classes, weights)


def test_the_refit_is_weighted_logistic_regression(examples):
    ((layer, _),) = Refitter(Layer(torch.randn(3, 5), torch.randn(3)), torch.eye(3) > 0).fits(examples, [40])
    variance = np.cov(examples.features.T, aweights=examples.weights, bias=True).trace() / WIDTH
    plain = LogisticRegression(C=1 / (40 * variance), tol=1e-8).fit(
        examples.features, examples.classes, examples.weights
    )
    found = layer.logits(examples.features).softmax(dim=1)
    np.testing.assert_allclose(found, plain.predict_proba(examples.features), atol=3e-3)


def test_a_direction_of_nuisance_is_not_used(examples):
    direction = torch.tensor([0.6, 0.8, 0, 0, 0])
    refitter = Refitter(Layer(torch.zeros(3, 5), torch.zeros(3)), torch.eye(3) > 0)
    nuisances = None, 1e3 * direction.outer(direction)
    free, steadied = (next(refitter.fits(examples, [40], nuisance)).layer for nuisance in nuisances)
    assert (steadied.weight @ direction).norm() < 0.01 * (free.weight @ direction).norm()
    assert steadied.weight.norm() > 0.5 * free.weight.norm()


def test_outputs_of_one_class_keep_their_order_and_those_of_none_their_rows(examples):
    original, members = (
        Layer(torch.randn(5, 5), torch.randn(5)),
        torch.tensor([[0], [1], [2]]) == torch.tensor([0, 0, 1, 2, -1]),
    )
    ((layer, _),) = Refitter(original, members).fits(examples, [40])
    before, after = (one.logits(examples.features) for one in (original, layer))
    torch.testing.assert_close((after[:, 0] - after[:, 1], after[:, 4]), (before[:, 0] - before[:, 1], before[:, 4]))
    weights = torch.tensor(examples.weights).float()
    torch.testing.assert_close(*(weights @ one[:, :4].logsumexp(dim=1) for one in (before, after)))
    assert (viewer.by_class(after, members).argmax(dim=1).numpy() == examples.classes).mean() > 0.55


def test_cross_validation_never_sees_a_copy_of_the_object_that_it_names():
    classes, origins = np.arange(40).repeat(3) % 2, np.arange(40).repeat(3)
    copies = WeightedFeatures(torch.randn(40, 200)[origins], classes, np.full(120, 1 / 120), origins)
    (fit,) = Refitter(Layer(torch.zeros(2, 200), torch.zeros(2)), torch.eye(2) > 0).fits(copies, [0.1])
    assert Seen(copies.features, classes, origins).accuracy(fit.layer, torch.eye(2) > 0) > 0.95
    assert fit.hits.mean() < 0.75


CLASSES, IMAGES = np.arange(400) % 2, np.arange(400)
SIGNS = torch.tensor(2.0 * CLASSES - 1).float()
LEANING = Refitter(Layer(torch.tensor([[-1.0, -3], [1, 3]]), torch.zeros(2)), torch.eye(2) > 0)


def seen(objects, grounds):
    return Seen(torch.stack([objects, grounds], dim=1) + torch.randn(400, 2) / 4, CLASSES, IMAGES)


def training(pasted_objects):
    """The first feature is of the object, and the second of a ground that is neutral in the unusual images."""
    pasted = seen(pasted_objects, torch.randn(400).sign())
    return Training(seen(SIGNS, SIGNS * torch.tensor(IMAGES >= 100)), None, pasted, IMAGES[:100])


def test_the_boldest_repair_is_taken_where_pasting_keeps_the_object():
    choice, moved = choose(LEANING, training(SIGNS), None, None, None), seen(SIGNS, -SIGNS)
    assert (choice.real, choice.strength) == (0.2, 1)
    before, after = (moved.accuracy(layer, LEANING.members) for layer in (LEANING.original, choice.full))
    assert before < 0.05 and after > 0.95


def test_pasting_that_misleads_gets_little_weight():
    choice = choose(LEANING, training(-SIGNS), None, None, None)
    assert choice.real == 0.9 and choice.strength < 1
    assert seen(SIGNS, 0 * SIGNS).accuracy(choice.layer(LEANING.original), LEANING.members) > 0.85


def test_pasting_that_misleads_does_not_hold_back_the_other_edits():
    misled = training(-SIGNS)
    choice = choose(LEANING, misled._replace(edited=seen(SIGNS, torch.randn(400).sign())), None, None, None)
    assert choice.strength == 1 and seen(SIGNS, -SIGNS).accuracy(choice.layer(LEANING.original), LEANING.members) > 0.9


def test_wider_cut_outs_are_made_only_where_the_tight_ones_mislead_and_then_repair_in_full():
    made = []

    def wider():
        made.append(training(SIGNS).pasted)
        return made[-1]

    assert not choose(LEANING, training(SIGNS)._replace(wider=wider), None, None, None).is_wide and not made
    choice = choose(LEANING, training(-SIGNS)._replace(wider=wider), None, None, None)
    assert (choice.is_wide, choice.real, choice.strength) == (True, 0.9, 1)
    assert seen(SIGNS, -SIGNS).accuracy(choice.full, LEANING.members) > 0.6


def test_real_images_that_prefer_the_original_hold_the_repair_back():
    where_it_is_used = seen(-SIGNS, SIGNS)
    for val, check in (where_it_is_used, None), (None, where_it_is_used):
        layer = choose(LEANING, training(SIGNS), val, check, None).layer(LEANING.original)
        assert where_it_is_used.accuracy(layer, LEANING.members) > 0.9
    assert choose(LEANING, training(SIGNS), where_it_is_used, None, 0.9).strength == 0.9
