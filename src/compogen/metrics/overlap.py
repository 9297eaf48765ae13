"""Scores of one picture's predicted regions against its true objects, under a named protocol."""

import numpy as np
from scipy.ndimage import find_objects
from scipy.optimize import linear_sum_assignment

from compogen.data.store.annotations import Annotation, boxes, label_map, nearest, resized, same_shape
from compogen.metrics.segmentation import rand_index_of_table
from compogen.support.errors import CompogenError, unknown_name

PROTOCOLS = ("whole", "spot")
SCORES = ("mbo", "miou", "fg-ari", "corloc")
SPOT_SIDE = 320
BOX_SCORES = ("corloc", "recall")
CORLOC_OVERLAP = 0.5


def segmentation_scores(
    predicted: np.ndarray, truth: Annotation | np.ndarray, protocol: str = "whole", main: int | None = None
) -> dict[str, float]:
    """mBO, mIoU, FG-ARI and CorLoc of one picture. A set's score is the mean over pictures where it is not NaN.

    | Protocol | `whole` | `spot` (Kakogeorgiou et al. 2024) |
    |---|---|---|
    | Compared | The uncropped picture, at the size of `truth` | The central square, at 320 px |
    | Void and crowds | Ignored | Background |
    | Where instances overlap | The pixels count for each | Ignored |
    | FG-ARI needs | Two objects | One object |

    FG-ARI counts the pixels that belong to exactly one object. SPOT's public code differs from `spot` in two ways: it
    scores a crowd as one more object, and it gives a picture with no object an FG-ARI of 1.

    Instances that are `boxed` are void for the first three. A picture that has any is also scored by `recall`: the
    share of its true boxes that are matched one to one with a region's box, at an IoU of at least 0.5.

    Args:
        predicted: Integer labels [H, W] over the whole upright picture, at any size of its shape. Every label is a
            region, 0 too.
        truth: An `Annotation`, such as `Dataset.annotation(i)`, or integer labels [H, W] with 0 as background.
        protocol: `whole` or `spot`.
        main: The label whose box CorLoc judges. By default, that of the largest region other than 0.

    Returns:
        `mbo`, `miou`, `fg-ari` and `corloc`. All are NaN where no object is left to score.

    Example:
        >>> segmentation_scores(np.array([[0, 5, 5, 5]]), np.array([[0, 1, 1, 2]]))
        {'mbo': 0.5, 'miou': 0.3333333333333333, 'fg-ari': 0.0, 'corloc': 1.0}
    """
    if protocol not in PROTOCOLS:
        raise unknown_name("protocol", protocol, PROTOCOLS)
    if not isinstance(truth, Annotation):
        truth = Annotation.from_labels(truth)
    predicted, size = label_map(predicted, "A prediction"), truth.void.shape
    if not same_shape(predicted.shape, size):
        raise CompogenError(
            f"The prediction is {list(predicted.shape)} and the truth is {list(size)}, which is another shape. "
            "Give labels for the whole upright image, with no padding or crop."
        )
    predicted = resized(predicted, (size[0], size[1]))
    if truth.boxed:
        crop = _central_square if protocol == "spot" else np.asarray
        of_masks = segmentation_scores(predicted, truth.outlined(), protocol, main)
        return of_masks | _box_scores(crop(predicted), crop(truth.instances), main)
    if protocol == "spot":
        predicted, instances = _central_square(predicted), _central_square(truth.instances)
        ignored = np.zeros(predicted.shape, dtype=bool)
        instances &= ~_central_square(truth.void)
    else:
        ignored = truth.void | truth.crowd
        instances = truth.instances & ~ignored

    labels, regions = _regions(predicted)
    regions[ignored] = len(labels)  # a last column, which is dropped
    shared = instances.sum(axis=0, dtype=np.uint16) > 1
    unshared = np.where(shared, len(labels), regions)
    alone = _counts(unshared, instances, len(labels))
    scored = unshared if protocol == "spot" else regions
    common = alone if protocol == "spot" or not shared.any() else _counts(regions, instances, len(labels))
    if not (present := common.any(axis=1)).any():
        return dict.fromkeys(SCORES, float("nan"))
    common, areas = common[present], np.bincount(scored.ravel(), minlength=len(labels) + 1)[:-1]
    overlaps = common / (common.sum(axis=1, keepdims=True) + areas - common)

    if main is None:
        main = labels[np.where(labels == 0, 0, areas).argmax()]
        found = (predicted == main) & (main != 0)
    else:
        found = predicted == main
    needed = 1 if protocol == "spot" else 2
    return {
        "mbo": float(overlaps.max(axis=1).mean()),
        "miou": float(overlaps[linear_sum_assignment(overlaps, maximize=True)].sum() / len(overlaps)),
        "fg-ari": rand_index_of_table(alone) if alone.any(axis=1).sum() >= needed else float("nan"),
        "corloc": float(box_overlaps(found & ~ignored, instances)[present].max() >= CORLOC_OVERLAP),
    }


def mbo(
    predicted: np.ndarray, truth: Annotation | np.ndarray, protocol: str = "whole", main: int | None = None
) -> float:
    """Mean best overlap: each true object's IoU with the region that fits it best, averaged over the objects.

    Args:
        predicted: Integer labels [H, W].
        truth: An `Annotation`, or integer labels [H, W] with 0 as background.
        protocol: `whole` or `spot`, as in `segmentation_scores`.
        main: Has no effect on this score.

    Example:
        >>> mbo(np.array([[0, 5, 5]]), np.array([[0, 1, 2]]))
        0.5
    """
    return segmentation_scores(predicted, truth, protocol, main)["mbo"]


def miou(
    predicted: np.ndarray, truth: Annotation | np.ndarray, protocol: str = "whole", main: int | None = None
) -> float:
    """Mean IoU of the true objects, matched one to one with regions. An object that is left over scores 0.

    Args:
        predicted: Integer labels [H, W].
        truth: An `Annotation`, or integer labels [H, W] with 0 as background.
        protocol: `whole` or `spot`, as in `segmentation_scores`.
        main: Has no effect on this score.

    Example:
        >>> miou(np.array([[0, 5, 5]]), np.array([[0, 1, 2]]))
        0.25
    """
    return segmentation_scores(predicted, truth, protocol, main)["miou"]


def corloc(
    predicted: np.ndarray, truth: Annotation | np.ndarray, protocol: str = "whole", main: int | None = None
) -> float:
    """1 if the box of the region `main` has an IoU of at least 0.5 with a true object's box, and otherwise 0.

    Args:
        predicted: Integer labels [H, W].
        truth: An `Annotation`, or integer labels [H, W] with 0 as background.
        protocol: `whole` or `spot`, as in `segmentation_scores`.
        main: The label to judge. By default, that of the largest region other than 0.

    Example:
        >>> corloc(np.array([[3, 3, 5]]), np.array([[0, 0, 1]]), main=5)
        1.0
    """
    return segmentation_scores(predicted, truth, protocol, main)["corloc"]


def _box_scores(predicted: np.ndarray, instances: np.ndarray, main: int | None) -> dict[str, float]:
    """Nothing is ignored, as the box of a crowd may cover other objects whole."""
    true = boxes(instances[instances.any(axis=(1, 2))])
    if not len(true):
        return dict.fromkeys(BOX_SCORES, float("nan"))
    labels, regions = _regions(predicted)
    spans = [span or (slice(0, 0),) * 2 for span in find_objects(regions + 1)]
    found = np.array([(rows.start, columns.start, rows.stop, columns.stop) for rows, columns in spans])
    hits = _box_iou(found, true) >= CORLOC_OVERLAP
    if main is None:
        largest = labels[np.where(labels == 0, 0, np.bincount(regions.ravel())).argmax()]
        main = largest or None
    return {
        "corloc": float(hits[labels == main].any()),
        "recall": float(hits[linear_sum_assignment(hits, maximize=True)].sum() / len(true)),
    }


def _central_square(masks: np.ndarray) -> np.ndarray:
    """The short side is scaled to `SPOT_SIDE`, and the long one cropped."""
    short = min(masks.shape[-2:])
    for axis in (-2, -1):
        scaled = SPOT_SIDE * masks.shape[axis] // short
        start = round((scaled - SPOT_SIDE) / 2)
        masks = masks.take(nearest(masks.shape[axis], scaled)[start : start + SPOT_SIDE], axis=axis)
    return masks


def _regions(predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Labels, and each pixel's index into them. Small labels are their own indices, which saves a sort."""
    if predicted.min() >= 0 and (highest := int(predicted.max())) < 256:
        return np.arange(highest + 1), predicted.astype(np.intp)
    labels, indices = np.unique(predicted, return_inverse=True)
    return labels, indices.reshape(predicted.shape)


def _counts(regions: np.ndarray, instances: np.ndarray, count: int) -> np.ndarray:
    """The pixels [instance, region] that each pair has in common."""
    rows = [np.bincount(regions[instance], minlength=count + 1)[:-1] for instance in instances]
    return np.array(rows, dtype=np.int64).reshape(len(instances), count)


def box_overlaps(mask: np.ndarray, instances: np.ndarray) -> np.ndarray:
    """The IoU [n] of the box of `mask` [H, W] with that of each instance [n, H, W]."""
    return _box_iou(boxes(mask[None]), boxes(instances))[0]


def _box_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """[n, m] of boxes [n, 4] and [m, 4]."""
    first = first[:, None]
    sides = np.minimum(first[..., 2:], second[:, 2:]) - np.maximum(first[..., :2], second[:, :2])
    own, theirs = ((box[..., 2:] - box[..., :2]).prod(axis=-1) for box in (first, second))
    common = sides.clip(0).prod(axis=-1)
    return common / np.maximum(own + theirs - common, 1)
