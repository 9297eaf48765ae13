"""What the tracker says of one frame."""

from dataclasses import dataclass, field

import numpy as np
from PIL import Image
from scipy import ndimage
from torch import Tensor


@dataclass(frozen=True)
class TrackedFrame:
    """A frame and the tracks in view, in the order of their slots. Lengths are in the frame's own pixels."""

    picture: Image.Image = field(repr=False)
    labels: np.ndarray = field(repr=False)  # uint16 [H, W]: 0 is the background, and a track keeps its slot
    numbers: np.ndarray  # [track], never used for another
    slots: np.ndarray  # [track], its label
    centres: np.ndarray = field(repr=False)  # [track, (x, y)], the centroid of its mask
    boxes: np.ndarray = field(repr=False)  # [track, (left, top, width, height)]
    areas: np.ndarray = field(repr=False)  # [track]
    features: np.ndarray = field(repr=False)  # [track, dim], the mean of the backbone's features under its mask
    patches: Tensor = field(repr=False)  # [row, column, dim], those features
    is_cut: bool  # a new scene starts here, so no track goes on from the frame before
    left_out: int  # objects for which there was no slot


def described(
    picture: Image.Image, labels: np.ndarray, numbers: dict[int, int], features: Tensor, is_cut: bool, left_out: int
) -> TrackedFrame:
    """From labels [H, W] at the picture's size, each one's track, and the patches' features [row, column, dim]."""
    windows = {slot: window for slot, window in enumerate(ndimage.find_objects(labels), start=1) if window}
    centres, boxes, areas = [], [], []
    for slot, (rows, columns) in windows.items():
        down, across = np.nonzero(labels[rows, columns] == slot)
        centres.append((columns.start + across.mean() + 0.5, rows.start + down.mean() + 0.5))
        boxes.append((columns.start, rows.start, columns.stop - columns.start, rows.stop - rows.start))
        areas.append(len(down))
    means = np.zeros((len(windows), features.shape[2]), dtype=np.float32)
    for index, slot in enumerate(windows):
        grid = features.shape[1], features.shape[0]
        cover = np.array(Image.fromarray(labels == slot).convert("F").resize(grid, Image.Resampling.BOX))
        means[index] = np.tensordot(cover / cover.sum(), features.float().numpy(), 2)
    return TrackedFrame(
        picture,
        labels,
        np.array([numbers[slot] for slot in windows], dtype=np.int64),
        np.array(list(windows), dtype=np.int64),
        np.array(centres, dtype=np.float64).reshape(-1, 2),
        np.array(boxes, dtype=np.int64).reshape(-1, 4),
        np.array(areas, dtype=np.int64),
        means,
        features,
        is_cut,
        left_out,
    )
