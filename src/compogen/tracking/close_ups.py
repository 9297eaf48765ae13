"""A second, closer look at what is small and moves. At two patches' width, people side by side are one object."""

from dataclasses import replace

import cv2
import numpy as np

from compogen.runs.settings import override
from compogen.segmentation.encoder import SceneEncoder
from compogen.tracking.config import TrackerConfig
from compogen.tracking.motion import CELL, SAMPLED, SPEED, Span, by_patch, coordinates, difference, warped

GAIN = 2  # grey levels, that flow must explain of a pixel that moves
MOVES = 0.25  # the share of a patch or a region that must move
STILL = 0.3  # the interest of a small object that does not move, where that of one that does is 1
LEAST_INTEREST = 3  # in all
MARGIN = 1  # in patches
AROUND = np.ones((3, 3), np.uint8)


def with_close_up(
    regions: np.ndarray, confidences: np.ndarray, span: Span, encoder: SceneEncoder, config: TrackerConfig
) -> tuple[np.ndarray, np.ndarray]:
    """Regions [h, w] and their confidences, in which the objects of the close-up replace those that they cover."""
    if config.zoom == 1 or ((interest := _interest(regions, span, config)) == 1).sum() < LEAST_INTEREST:
        return regions, confidences
    box = best_window(interest, config.close_up / config.zoom**2)
    patches = max(16, round(config.zoom**2 * np.prod(box[2:] - box[:2])))
    closer = replace(encoder, config=override(encoder.config, {"patches": {"fewest": patches, "most": patches}}))
    picture = span.picture.crop(tuple(CELL * box * np.tile(np.divide(span.picture.size, regions.shape[::-1]), 2)))
    scene, (left, top, right, bottom) = closer(picture, True, close_up=False), (CELL * box).tolist()
    found, is_inside = np.zeros((2, *regions.shape), np.uint8)
    found[top:bottom, left:right], is_inside[top:bottom, left:right] = scene.mask((bottom - top, right - left)), 1

    def totals(labels: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(labels.ravel(), None if weights is None else weights.ravel(), 256)

    is_whole = totals(found, is_inside - cv2.erode(is_inside, AROUND)) <= CELL
    is_wanted = is_whole & (totals(found, np.kron(interest, np.ones((CELL, CELL)))) > MOVES * totals(found))
    joined = np.where((found > 0) & is_wanted[found], found + len(confidences) - 1, regions)
    joined[(totals(joined) < totals(regions) / 2)[joined]] = 0
    used, numbered = np.unique(np.r_[0, joined.ravel()], return_inverse=True)
    return numbered[1:].astype(np.uint8).reshape(regions.shape), np.r_[confidences, scene.confidences.numpy()][used]


def _interest(regions: np.ndarray, span: Span, config: TrackerConfig) -> np.ndarray:
    """[row, column]: small regions, and whatever moves within a larger one that stands still."""
    frame, owners = span.frames[-1], regions[SAMPLED]
    scenery = cv2.perspectiveTransform(coordinates(frame.pixels.shape), frame.camera)
    still, flowed = (difference(frame.pixels, warped(span.before, flow)) for flow in (scenery, frame.back))
    is_explained = cv2.blur(still.astype(np.float32) - flowed, (5, 5)) > GAIN
    moving = by_patch((is_explained & (np.abs(frame.back - scenery).max(axis=2) > SPEED)).astype(np.float32)) > MOVES
    areas = np.bincount(owners.ravel())
    moves, is_small = np.bincount(owners.ravel(), moving.ravel()) > MOVES * areas, areas <= config.large
    is_small[0] = False
    is_apart = cv2.dilate((moves & ~is_small)[owners].view(np.uint8), AROUND) == 0
    return np.maximum(moving & is_apart, (is_small * np.where(moves, 1, STILL))[owners])


def best_window(interest: np.ndarray, area: float) -> np.ndarray:
    """Left, top, right and bottom of the window of at most that area that holds most, with a margin and no waste."""
    (rows, columns), sums = interest.shape, cv2.integral(interest)
    best, box = -1.0, np.array([0, 0, columns, rows])
    for height in range(1, rows + 1):
        if (width := min(columns, int(area / (height + 2 * MARGIN)) - 2 * MARGIN)) > 0:
            held = sums[height:, width:] - sums[:-height, width:] - sums[height:, :-width] + sums[:-height, :-width]
            if held.max() > best:
                top, left = np.unravel_index(held.argmax(), held.shape)
                best, box = held.max(), np.array([left, top, left + width, top + height])
    places = np.argwhere(interest[box[1] : box[3], box[0] : box[2]])[:, ::-1] + box[:2]
    return np.asarray(np.r_[places.min(axis=0) - MARGIN, places.max(axis=0) + 1 + MARGIN].clip(0, [columns, rows] * 2))
