"""Scores masks of a dataset's frames against its true objects."""

from collections.abc import Callable
from functools import cache

import numpy as np

from compogen.data.io.images import fitted_place
from compogen.data.store.annotations import resized
from compogen.data.store.dataset import Dataset
from compogen.metrics.overlap import segmentation_scores
from compogen.metrics.segmentation import foreground_ari
from compogen.pipeline.measures import Measured, protocol_of

OVERLAPS = "mbo", "miou", "corloc", "recall"


def picture_place(dataset: Dataset, index: int) -> tuple[slice, slice]:
    """The rows and columns of a frame that `dataset.picture(index)` fills."""
    height, width = dataset.resolution if dataset.photos is None else dataset.photos.sizes[index].tolist()
    return fitted_place((height, width), dataset.resolution)


def mask_scores(dataset: Dataset, indices: np.ndarray, masks: np.ndarray, overlaps: bool) -> dict[str, np.ndarray]:
    """Of masks [image, H, W] over frames, where 0 is the background. The `overlaps` are slow on large annotations."""
    found = [_overlaps(dataset, *pair) for pair in zip(indices.tolist(), masks, strict=True) if overlaps]
    scores = {name: np.array([one.get(name, np.nan) for one in found]) for name in OVERLAPS}
    if dataset.masks is None:
        return scores
    truth = dataset.masks[indices] if dataset.ignored is None else dataset.masks[indices] * ~dataset.ignored[indices]
    return {"fg-ari": foreground_ari(masks, truth)} | scores


def _overlaps(dataset: Dataset, index: int, mask: np.ndarray) -> dict[str, float]:
    truth = dataset.annotation(index)
    assert truth is not None
    height, width = truth.void.shape
    inside = resized(mask[picture_place(dataset, index)], (height, width))
    return segmentation_scores(inside, truth, protocol_of(dataset))


def fixed_masks(dataset: Dataset, draw: Callable[[tuple[int, int]], np.ndarray], indices: np.ndarray) -> Measured:
    """The baseline that draws one pattern over every picture."""
    masks, draw = np.zeros((len(indices), *dataset.resolution), dtype=np.uint8), cache(draw)
    for mask, index in zip(masks, indices.tolist(), strict=True):
        inside = mask[picture_place(dataset, index)]
        inside[:] = draw(inside.shape)
    return Measured(indices, mask_scores(dataset, indices, masks, overlaps=True))


def background_first(masks: np.ndarray) -> np.ndarray:
    """For slots without roles: the one that holds most of an image's border trades numbers with 0."""
    borders = np.concatenate([masks[:, 0], masks[:, -1], masks[:, :, 0], masks[:, :, -1]], axis=1)
    behind = np.array([np.bincount(border).argmax() for border in borders])[:, None, None]
    return np.where(masks == behind, 0, np.where(masks == 0, behind, masks))
