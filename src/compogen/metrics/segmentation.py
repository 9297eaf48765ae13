"""Agreement between predicted and true masks, and how far masks depend on their images."""

import numpy as np

from compogen.metrics.codes import as_array
from compogen.support.errors import CompogenError

# Each picture is compared with this many others, on a grid of about this side.
PARTNERS = 16
SIDE = 64
LAGS_ACROSS = 32  # an outline may be out by about one such part of the side


def _pairs(counts: np.ndarray) -> float:
    return float((counts * (counts - 1.0)).sum() / 2)


def adjusted_rand_index(first: np.ndarray, second: np.ndarray) -> float:
    """Of two labellings by small non-negative integers. scikit-learn's is the same, and far slower per call."""
    rows, columns = int(first.max()) + 1, int(second.max()) + 1
    table = np.bincount(first.astype(np.int64) * columns + second, minlength=rows * columns).reshape(rows, columns)
    return rand_index_of_table(table)


def rand_index_of_table(table: np.ndarray) -> float:
    """The adjusted Rand index, from the count of items with each pair of labels."""
    in_first, in_second = _pairs(table.sum(axis=1)), _pairs(table.sum(axis=0))
    expected = in_first * in_second / max(_pairs(table.sum(keepdims=True)), 1)
    most = (in_first + in_second) / 2
    return 1.0 if most == expected else (_pairs(table) - expected) / (most - expected)


def foreground_ari(predicted: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Each image's adjusted Rand index over the pixels of true objects (FG-ARI), as [image].

    It is NaN for an image with fewer than two objects, where one stray pixel would turn a score of 1 into 0.

    Args:
        predicted: Small non-negative integer labels [image, H, W].
        truth: The true labels [image, H, W], with 0 as background.

    Example:
        >>> foreground_ari(np.array([[[4, 4, 4, 7, 7]]]), np.array([[[0, 1, 1, 2, 2]]])).tolist()
        [1.0]
    """
    if isinstance(truth, list | tuple) and isinstance(predicted, list | tuple) and len(truth) == len(predicted):
        pairs = zip(predicted, truth, strict=True)  # each may have its own size
        return np.array([foreground_ari(as_array(one)[None], as_array(other)[None])[0] for one, other in pairs])
    predicted, truth = as_array(predicted), as_array(truth)
    if predicted.shape != truth.shape or truth.ndim < 2 or predicted.dtype.kind not in "biu" or (predicted < 0).any():
        raise CompogenError(
            "Give predicted and true labels as integers from 0 up, [image, H, W] each. These are "
            f"{predicted.dtype}{list(predicted.shape)} and {truth.dtype}{list(truth.shape)}."
        )
    scores = np.full(len(truth), np.nan)
    for index, (guess, actual) in enumerate(zip(predicted, truth, strict=True)):
        objects = actual[actual > 0]
        if len(objects) and objects.min() < objects.max():
            scores[index] = adjusted_rand_index(objects, guess[actual > 0])
    return scores


def mask_dependence(masks: np.ndarray, ignored: np.ndarray | None = None) -> float:
    """1 less the mean normalised mutual information between the masks of two different pictures.

    It is 0 where every picture is cut up alike, or not at all, and near 1 where one picture's mask says nothing about
    another's. Slots may be numbered anew in each picture. It is NaN where no two pictures can be compared.

    Args:
        masks: Integer labels [n, H, W].
        ignored: bool [n, H, W], such as padding. Two pictures are compared where neither is ignored.
    """
    masks, kept = checked_masks(masks, ignored)
    rows, columns = (max(1, side // SIDE) for side in masks.shape[1:])
    labels = [np.unique(mask[::rows, ::columns].ravel(), return_inverse=True)[1] for mask in masks]
    kept = kept[:, ::rows, ::columns]
    # Partners are drawn at random, since neighbours in a folder are often alike.
    order = np.random.default_rng(0).permutation(len(masks))
    shared = []
    for step in range(1, min(PARTNERS, len(masks) // 2) + 1):
        for first, second in zip(order, np.roll(order, step), strict=True):
            if (both := (kept[first] & kept[second]).ravel()).any():
                shared.append(_shared_information(labels[first][both], labels[second][both]))
    return 1 - float(np.mean(shared)) if shared else float("nan")


def outline_contrast(masks: np.ndarray, pictures: np.ndarray, ignored: np.ndarray | None = None) -> float:
    """How many times more the colours of `pictures` [n, H, W, C] change across the masks' outlines than elsewhere.

    Masks can differ from picture to picture and still have nothing to do with them. Those give about 1, and true
    masks of photographs 2 to 3. It is NaN without outlines.
    """
    masks, kept = checked_masks(masks, ignored)
    if (shape := np.shape(pictures))[:-1] != masks.shape:
        raise CompogenError(f"Give pictures [n, H, W, C] that fit the masks {list(masks.shape)}, not {list(shape)}.")
    lag = max(1, max(masks.shape[1:]) // LAGS_ACROSS)
    change, count = np.zeros(2), np.zeros(2)  # within regions, and across outlines
    for mask, picture, inside in zip(masks, pictures, kept, strict=True):
        colours = picture.astype(np.float32)
        for here, there in (np.s_[lag:], np.s_[:-lag]), (np.s_[:, lag:], np.s_[:, :-lag]):
            both = inside[here] & inside[there]
            crosses = (mask[here] != mask[there])[both]
            change += np.bincount(crosses, np.linalg.norm(colours[here] - colours[there], axis=2)[both], minlength=2)
            count += np.bincount(crosses, minlength=2)
    with np.errstate(divide="ignore", invalid="ignore"):
        within, across = change / count
        return float(across / within)


def checked_masks(masks: np.ndarray, ignored: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """The masks as an array, and the pixels that count."""
    masks = np.asarray(masks)
    kept = np.ones(masks.shape, dtype=bool) if ignored is None else ~np.asarray(ignored, dtype=bool)
    if masks.ndim != 3 or masks.dtype.kind not in "biu" or kept.shape != masks.shape:
        raise CompogenError(
            "Give masks as integers [n, H, W], and the ignored pixels in the same shape. "
            f"These are {masks.dtype}{list(masks.shape)} and {list(kept.shape)}."
        )
    return masks, kept


def _shared_information(first: np.ndarray, second: np.ndarray) -> float:
    own = _entropy(first) + _entropy(second)
    return 1.0 if own == 0 else min(1.0, max(0.0, 2 - 2 * _entropy(first * (second.max() + 1) + second) / own))


def _entropy(labels: np.ndarray) -> float:
    counts = np.bincount(labels)
    shares = counts[counts > 0] / len(labels)
    return float(-(shares * np.log(shares)).sum())
