import dataclasses
import doctest

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco
from sklearn.metrics import adjusted_rand_score

from compogen.data import Annotation
from compogen.metrics import accuracy, corloc, group_accuracies, mbo, miou, overlap, segmentation_scores
from compogen.metrics import worst_group_accuracy as worst
from compogen.metrics.segmentation import central_disc, fixed_blocks
from compogen.support.errors import CompogenError


def columns(*values):
    """A square of upright stripes, which `spot` scales without cropping."""
    return np.tile(values, (len(values), 1))


def annotation(*instances, crowd=(0, 0, 0, 0), void=(0, 0, 0, 0)):
    stripes = np.array([columns(*instance) for instance in instances])
    return Annotation(stripes, ("",) * len(instances), columns(*crowd), columns(*void))


@pytest.mark.parametrize("protocol", ["whole", "spot"])
def test_perfect_constant_and_empty(protocol):
    truth = columns(0, 1, 2, 0)
    for renamed in (truth * 3, truth * 1000, -truth, np.kron(truth, np.ones((3, 3), dtype=np.uint8))):
        assert segmentation_scores(renamed, truth, protocol) == {"mbo": 1, "miou": 1, "fg-ari": 1, "corloc": 1}
    assert segmentation_scores(0 * truth, truth, protocol) == {"mbo": 0.25, "miou": 0.125, "fg-ari": 0, "corloc": 0}
    assert np.isnan(list(segmentation_scores(truth, 0 * truth, protocol).values())).all()


def test_one_object_has_an_ari_under_spot_alone():
    truth = columns(0, 1, 1, 0)
    assert np.isnan(segmentation_scores(truth, truth)["fg-ari"])
    assert segmentation_scores(truth, truth, "spot")["fg-ari"] == 1
    assert segmentation_scores(columns(0, 1, 2, 0), truth, "spot")["fg-ari"] == 0


@pytest.mark.parametrize("kind", ["void", "crowd"])
def test_void_and_crowds_are_ignored_by_whole_and_background_to_spot(kind):
    truth, predicted = annotation((1, 0, 0, 0), **{kind: (0, 1, 1, 0)}), columns(1, 1, 1, 0)
    assert (mbo(predicted, truth), corloc(predicted, truth)) == (1, 1)
    assert (mbo(predicted, truth, "spot"), corloc(predicted, truth, "spot")) == (pytest.approx(1 / 3), 0)


def test_overlaps_count_under_whole_and_are_ignored_by_spot():
    truth, predicted = annotation((1, 1, 0, 0), (0, 1, 1, 0)), columns(1, 1, 2, 0)
    assert segmentation_scores(predicted, truth) == {"mbo": 0.75, "miou": 0.75, "fg-ari": 1, "corloc": 1}
    assert miou(predicted, truth, "spot") == 1


def test_corloc_judges_one_region():
    truth, predicted = columns(0, 0, 0, 1), columns(1, 1, 1, 2)
    assert [corloc(predicted, truth, main=main) for main in (None, 1, 2, 9)] == [0, 0, 1, 0]


@pytest.mark.parametrize("size", [(427, 640), (500, 333), (90, 91)])
def test_spot_scores_the_central_square_of_the_scaled_picture(size):
    def square(labels):
        width, height = (int(320 * side / min(size)) for side in size[::-1])
        scaled = np.array(Image.fromarray(labels).resize((width, height), Image.Resampling.NEAREST))
        return scaled[round((height - 320) / 2) :, round((width - 320) / 2) :][:320, :320]

    truth, predicted = (fixed_blocks(size, count).astype(np.uint8) for count in (16, 7))
    expected = segmentation_scores(square(predicted), square(truth), main=1)
    assert segmentation_scores(predicted, truth, "spot", main=1) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(8))
def test_scores_agree_with_pycocotools_and_scikit_learn(seed):
    rng, size = np.random.default_rng(seed), (37, 52)
    rows, across = np.indices(size)
    discs = np.array([np.hypot(rows - y, across - x) < 4 + r / 3 for y, x, r in rng.integers(0, 37, (5, 3))])
    predicted = (np.roll(discs, 2, axis=2) * np.arange(1, 6)[:, None, None]).max(axis=0)
    regions = predicted == np.arange(6)[:, None, None]
    found, true = (coco.encode(np.asfortranarray(m.transpose(1, 2, 0), dtype=np.uint8)) for m in (regions, discs))
    truth = Annotation(discs, ("",) * 5, np.zeros(size), np.zeros(size))
    scores, alone = segmentation_scores(predicted, truth), discs.sum(axis=0) == 1
    assert scores["mbo"] == pytest.approx(coco.iou(found, true, [0] * 5).max(axis=0).mean())
    assert scores["fg-ari"] == pytest.approx(adjusted_rand_score(discs.argmax(axis=0)[alone], predicted[alone]))
    for label, expected in enumerate(coco.iou(coco.toBbox(found), coco.toBbox(true), [0] * 5)):
        assert overlap.box_overlaps(regions[label], discs) == pytest.approx(expected)
        assert corloc(predicted, truth, main=label) == (expected.max() >= 0.5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mbo(np.zeros((8, 8), int), np.zeros((8, 16), int)), "another shape"),
        (lambda: mbo(np.zeros((8, 8)), np.zeros((8, 8), int)), "must be integers"),
        (lambda: mbo(np.zeros((8, 8), int), np.zeros((2, 8, 8), int)), "one image at a time"),
        (lambda: mbo(columns(0, 1), columns(0, 1), "spots"), "Did you mean 'spot'"),
        (lambda: Annotation(np.zeros((1, 2, 2)), (), np.zeros((2, 2)), np.zeros((2, 2))), "n classes"),
        (lambda: worst([0, 1], [0, 1], [0]), "one group for each item"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(CompogenError, match=message):
        call()


def test_groups_may_be_pairs():
    arguments = [0, 0, 1, 1], [0, 1, 1, 1], [(0, 0), (1, 0), (1, 0), (1, 1)]
    assert group_accuracies(*arguments) == {(0, 0): 1, (1, 0): 0.5, (1, 1): 1}
    assert worst(*arguments) == 0.5 and np.isnan(worst([], [], []))


@pytest.mark.parametrize("count", [1, 2, 3, 7, 11, 24])
def test_blocks_are_rectangles_of_about_one_area(count):
    masks = fixed_blocks((240, 320), count) == np.arange(count)[:, None, None]
    corners, areas = overlap.boxes(masks), masks.sum(axis=(1, 2))
    assert np.array_equal((corners[:, 2:] - corners[:, :2]).prod(axis=1), areas)
    assert areas == pytest.approx(240 * 320 / count, rel=0.03)


def test_the_disc_is_round_and_central():
    disc = central_disc((100, 200))
    assert overlap.boxes(disc[None] == 1).tolist() == [[10, 60, 90, 140]]
    assert disc.sum() == pytest.approx(np.pi * 40**2, rel=0.01)


@pytest.mark.parametrize("module", [overlap, accuracy])
def test_the_examples_in_docstrings_hold(module):
    failed, attempted = doctest.testmod(module)
    assert attempted and not failed


def test_boxes_alone_are_scored_by_corloc_and_recall():
    filled = np.zeros((3, 10, 20), dtype=bool)
    filled[0, :4, :4] = filled[1, :4, :5] = filled[2, 4:, 12:] = True
    truth = Annotation(filled, ("",) * 3, filled[2], np.zeros((10, 20)), boxed=(0, 1, 2))
    predicted = np.zeros((10, 20), dtype=int)
    predicted[range(4), range(4)] = 7  # a diagonal, whose box fits two true ones and can match only one
    predicted[7:, 12:] = 300  # an IoU of exactly 0.5, inside a crowd
    scores = segmentation_scores(predicted, truth)
    assert (scores["corloc"], scores["recall"]) == (1, 2 / 3) and np.isnan([scores["mbo"], scores["fg-ari"]]).all()
    predicted[7] = 0
    assert [segmentation_scores(predicted, truth, main=main)["corloc"] for main in (None, 7, 5)] == [0, 1, 0]
    assert segmentation_scores(predicted * 0, truth)["recall"] == 0


def test_a_box_among_masks_is_void_for_them():
    labels = np.array([[1, 1, 0, 2, 2, 2]])
    truth = dataclasses.replace(Annotation.from_labels(labels), boxed=(1,))
    scores = segmentation_scores(np.array([[1, 1, 0, 0, 0, 1]]), truth)
    assert (scores["mbo"], scores["recall"]) == (1, 0.5)
