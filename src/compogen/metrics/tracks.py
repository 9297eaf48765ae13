"""Scores of a clip's predicted tracks against its true ones, gathered a frame at a time."""

from collections import Counter
from collections.abc import Iterable
from itertools import zip_longest

import numpy as np
from scipy.optimize import linear_sum_assignment

from compogen.data.store.annotations import label_map, resized, same_shape
from compogen.metrics.segmentation import rand_index_of_table
from compogen.support.errors import CompogenError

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
