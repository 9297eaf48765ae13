"""Parts of a region that may be objects which happen to touch. Only how they move later can tell."""

import cv2
import numpy as np
from scipy import ndimage

from compogen.tracking.sights import CELL

VIVID = 50  # the least saturation, of 255, at which a pixel has a hue
HUE_SPREAD = 3  # of OpenCV's 180
SMALLEST_PART = CELL**2
FAINTEST_PEAK = SMALLEST_PART / 30  # pixels at one hue
THINNEST = np.ones((5, 5), dtype=np.uint8)


def coloured_parts(region: np.ndarray, pixels: np.ndarray) -> list[np.ndarray]:
    """Its solid pieces of one hue each, largest first."""
    if np.count_nonzero(region) < 2 * SMALLEST_PART:
        return []
    hue, saturation, _ = cv2.split(cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV))
    vivid = region & (saturation >= VIVID)
    counts = ndimage.gaussian_filter1d(np.bincount(hue[vivid], minlength=180).astype(float), HUE_SPREAD, mode="wrap")
    peaks = np.flatnonzero((counts > np.roll(counts, 1)) & (counts >= np.roll(counts, -1)))
    if len(peaks := peaks[counts[peaks] > FAINTEST_PEAK]) < 2:
        return []
    nearest = np.abs((np.arange(180)[:, None] - peaks + 90) % 180 - 90).argmin(axis=1)[hue]
    parts = []
    for kind in range(len(peaks)):
        solid = cv2.morphologyEx((vivid & (nearest == kind)).view(np.uint8), cv2.MORPH_OPEN, THINNEST)
        count, pieces = cv2.connectedComponents(solid)
        parts += [part for piece in range(1, count) if (part := pieces == piece).sum() >= SMALLEST_PART]
    return sorted(parts, key=np.count_nonzero, reverse=True)
