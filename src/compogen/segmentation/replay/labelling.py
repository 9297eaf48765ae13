"""Turns a teacher's masks of real photographs into targets, and finds the objects that are fit to be cut out."""

import numpy as np
from PIL import Image
from scipy import ndimage
from scipy.spatial import ConvexHull

from compogen.compositing.crowds import Labelled, Outline
from compogen.runs.replay_config import LabelConfig
from compogen.segmentation.regions import Decomposition

TOUCHING = np.ones((3, 3))


def label(
    image: Image.Image, found: Decomposition, patches: int, by_attention: bool, config: LabelConfig
) -> tuple[Labelled, np.ndarray]:
    """Also the region of `found` [label] that each label comes from."""
    regions, subject = found.labels.numpy(), found.subject.numpy()
    smallest = config.smallest * regions.size / patches
    if by_attention:  # its objects wear a halo of background
        regions = regions * ndimage.binary_erosion(regions > 0, border_value=1)
    labels, rows = np.zeros(regions.shape, np.int32), [(0.0, Outline.NONE, 0)]
    for region, confidence in enumerate(found.confidences, start=1):
        pieces = ndimage.label(regions == region, TOUCHING)[0]
        sizes = np.bincount(pieces.ravel())
        kept = 1 + np.flatnonzero(sizes[1:] >= smallest)
        if not len(kept):
            continue
        score, (low, high) = float(confidence), config.confidence
        if by_attention:
            score = float(confidence.logit()) + config.subject_bonus * subject[pieces > 0].mean()
            low, high = config.objectness
        if score <= low:
            continue
        is_set = by_attention and len(kept) >= config.many
        for members in kept[:, None] if is_set else [kept]:
            labels[np.isin(pieces, members)] = len(rows)
            is_clump = is_set and sizes[members[0]] > config.clump * np.median(sizes[kept])
            is_clump |= is_set and config.solidity > 0 and _solidity(pieces == members[0]) < config.solidity
            outline = Outline.NONE if is_clump else Outline.PART if by_attention else Outline.WHOLE
            rows.append((min(1, (score - low) / (high - low)), outline, region))
    objectness, outlines, sources = map(np.array, zip(*rows, strict=True))
    return Labelled(image, labels, objectness.astype(np.float32), outlines.astype(np.uint8)), sources


def _solidity(mask: np.ndarray) -> float:
    """The share of its convex hull that a mask fills."""
    rim = np.argwhere(mask & ~ndimage.binary_erosion(mask))
    corners = (rim[:, None] + [(0, 0), (0, 1), (1, 0), (1, 1)]).reshape(-1, 2)
    return mask.sum() / ConvexHull(corners).volume


def fit_to_cut(photo: Labelled, config: LabelConfig) -> list[int]:
    """The labels of its sure objects that are in one piece, and are hardly cut off by the border."""
    fit, scale = [], photo.image.width * photo.image.height / photo.labels.size
    for number in np.flatnonzero((photo.objectness >= config.cut) & (photo.outlines != Outline.NONE)).tolist():
        mask = photo.labels == number
        core = ndimage.binary_erosion(mask, border_value=1)
        outline, on_border = (mask & ~ndimage.binary_erosion(mask)).sum(), mask.sum() - mask[1:-1, 1:-1].sum()
        is_whole = on_border <= config.most_border * outline and ndimage.label(mask, TOUCHING)[1] == 1
        touching = (ndimage.binary_dilation(mask) & ~mask & (photo.labels > 0)).sum()
        is_whole &= touching <= config.most_touching * outline
        fit += [number] * bool(is_whole and core.sum() * scale >= config.fewest_pixels)
    return fit
