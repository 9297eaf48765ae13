"""Agreement between predicted and true masks or tracks, how far masks depend on their images, and fixed masks."""

from collections import Counter
from collections.abc import Iterable
from itertools import zip_longest

import numpy as np
from scipy.optimize import linear_sum_assignment

from compogen.data.store.annotations import label_map, resized, same_shape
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
        raise CompogenError(f"Give images [n, H, W, C] that fit the masks {list(masks.shape)}, not {list(shape)}.")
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


# Scores of a clip's predicted tracks against its true ones, gathered a frame at a time.
MATCH_OVERLAP = 0.5


def video_scores(predicted: Iterable[np.ndarray], truth: Iterable[np.ndarray]) -> dict[str, float]:
    """Video mBO, video FG-ARI and identity switches of one clip.

    The first two are mBO and FG-ARI of the clip as one volume, so an object loses by every change of its label.
    Identity switches are those of CLEAR MOT, as TrackEval counts them: an object is matched with a track other than 0
    whose mask overlaps its own by an IoU of 0.5, and switches when that is not the track it was last matched with.

    Args:
        predicted: Integer labels [frame, H, W], or any iterable of frames, at any size of the truth's shape.
        truth: The same, with 0 as background and negative values where the truth is unknown.

    Returns:
        `video-mbo`, which is NaN without an object; `video-fg-ari`, which is NaN without two; and `id-switches`.

    Example:
        >>> video_scores(np.array([[[0, 5]], [[0, 6]]]), np.array([[[0, 1]], [[0, 1]]]))
        {'video-mbo': 0.5, 'video-fg-ari': nan, 'id-switches': 1}
    """
    tally = VideoTally()
    for guess, actual in zip_longest(predicted, truth):
        if guess is None or actual is None:
            raise CompogenError("The prediction and the truth differ in their count of frames. Give both for each.")
        tally.add(guess, actual)
    return tally.scores()


class VideoTally:
    """`video_scores` for frames that come one at a time. It holds none of them."""

    def __init__(self) -> None:
        self._common: Counter[tuple[int, int]] = Counter()  # pixels, by object and track
        self._last_match: dict[int, int] = {}
        self._running: dict[int, int] = {}  # the matches of the frame before
        self._switches = 0

    def add(self, predicted: np.ndarray, truth: np.ndarray) -> None:
        predicted, truth = label_map(predicted, "A predicted frame"), label_map(truth, "A true frame")
        if not same_shape(predicted.shape, truth.shape):
            raise CompogenError(
                f"A predicted frame is {list(predicted.shape)} and the truth is {list(truth.shape)}, which is another "
                "shape. Give labels for the whole upright frame, with no padding or crop."
            )
        known = truth >= 0
        parts = truth[known], resized(predicted, (truth.shape[0], truth.shape[1]))[known]
        objects, tracks = (np.unique(part) for part in parts)
        pairs = np.searchsorted(objects, parts[0]) * len(tracks) + np.searchsorted(tracks, parts[1])
        common = np.bincount(pairs, minlength=len(objects) * len(tracks)).reshape(len(objects), len(tracks))
        for row, column in np.argwhere(common):
            self._common[int(objects[row]), int(tracks[column])] += int(common[row, column])
        overlaps = _overlaps(common)[objects != 0][:, tracks != 0]
        if overlaps.size:
            self._match(objects[objects != 0], tracks[tracks != 0], overlaps)

    def _match(self, objects: np.ndarray, tracks: np.ndarray, overlaps: np.ndarray) -> None:
        goes_on = np.array([self._running.get(one, 0) for one in objects.tolist()])[:, None] == tracks
        worth = (overlaps + 2 * goes_on) * (overlaps >= MATCH_OVERLAP)
        pairs = zip(*linear_sum_assignment(worth, maximize=True), strict=True)
        self._running = {int(objects[row]): int(tracks[column]) for row, column in pairs if worth[row, column]}
        self._switches += sum(self._last_match.get(one, track) != track for one, track in self._running.items())
        self._last_match |= self._running

    def scores(self) -> dict[str, float]:
        pairs = np.array(list(self._common), dtype=np.int64).reshape(-1, 2)
        (objects, rows), (tracks, columns) = (np.unique(part, return_inverse=True) for part in pairs.T)
        common = np.zeros((len(objects), len(tracks)))
        common[rows, columns] = list(self._common.values())
        overlaps = _overlaps(common)[objects != 0]
        return {
            "video-mbo": float(overlaps.max(axis=1).mean()) if len(overlaps) else float("nan"),
            "video-fg-ari": rand_index_of_table(common[objects != 0]) if len(overlaps) > 1 else float("nan"),
            "id-switches": self._switches,
        }


def _overlaps(common: np.ndarray) -> np.ndarray:
    return common / (common.sum(axis=0) + common.sum(axis=1, keepdims=True) - common)


def unlinked(labels: np.ndarray) -> np.ndarray:
    """A frame's regions [H, W] numbered by size, with no regard to other frames. The background stays 0."""
    areas = np.bincount(labels.ravel())[1:]
    return np.append(0, 1 + np.argsort(np.argsort(-areas, kind="stable")))[labels]


# Masks that never look at the picture: the floor for any segmentation score.
DISC_RADIUS = 0.4  # of the shorter side


def fixed_blocks(size: tuple[int, int], count: int) -> np.ndarray:
    """Labels [H, W] from 0 to `count` - 1: columns that are each cut into blocks, all of about one area."""
    height, width = size
    columns = round(count**0.5)
    parts = np.array_split(np.arange(count), columns)
    # A column is as wide as its share of the blocks.
    column = np.repeat(np.arange(columns), [len(part) for part in parts])[np.arange(width) * count // width]
    return np.stack([part[np.arange(height) * len(part) // height] for part in parts], axis=1)[:, column]


def full_box(size: tuple[int, int]) -> np.ndarray:
    """Labels [H, W]: the whole picture as one object. Where objects are large, its box is hard to beat."""
    return np.ones(size, dtype=np.int64)


def central_disc(size: tuple[int, int]) -> np.ndarray:
    """Labels [H, W]: 1 in a disc at the centre, and 0 around it."""
    rows, columns = (np.arange(side) - (side - 1) / 2 for side in size)
    return (np.hypot(rows[:, None], columns) <= DISC_RADIUS * min(size)).astype(np.int64)
