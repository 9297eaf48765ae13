"""Masks that never look at the picture: the floor for any segmentation score."""

import numpy as np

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
