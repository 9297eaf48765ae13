"""Histograms of colour, in which shade counts for less than hue."""

import numpy as np
from scipy import ndimage

BINS = 10, 16, 16  # of brightness, and of the shares of red and of blue
DARK = 20  # grey levels added to each channel, so that the hue of black is not noise
WIDEST_SHARE = 0.7
UNSEEN = 0.05  # of a palette is spread evenly over all colours


def colour_bins(pixels: np.ndarray) -> np.ndarray:
    """The bin [h, w] of each pixel."""
    red, green, blue = np.moveaxis(pixels, 2, 0).astype(np.float32) + DARK
    total = red + green + blue
    places = (total / 3 - DARK) / 256, red / total / WIDEST_SHARE, blue / total / WIDEST_SHARE
    shade, first, second = ((place * n).astype(np.int16).clip(0, n - 1) for place, n in zip(places, BINS, strict=True))
    return (shade * BINS[1] + first) * BINS[2] + second


def palette(bins: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """The chance [bin] of each colour among those pixels."""
    counts = np.bincount(bins.ravel(), None if weights is None else weights.ravel(), np.prod(BINS))
    counts = ndimage.gaussian_filter(counts.reshape(BINS).astype(np.float32), (0.7, 0.5, 0.5)).ravel()
    return (1 - UNSEEN) * counts / max(counts.sum(), 1e-6) + UNSEEN / len(counts)
