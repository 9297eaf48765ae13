"""The grid world seen from above, as flat shapes on black."""

import numpy as np

from compogen.worlds.video.grid import CELLS, RESOLUTION, GridWorld
from compogen.worlds.video.stamps import Stamp
from compogen.worlds.video.world import checked_resolution

COLOURS = {
    "red circle": (228, 26, 28),
    "blue triangle": (55, 126, 184),
    "green square": (77, 175, 74),
    "purple circle": (152, 78, 163),
    "orange triangle": (255, 127, 0),
}


def _covers(shape: str, down: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Which pixels a shape covers, given their first corners as fractions of the cell.

    As in C-SWM's files, a square or a triangle includes its outline, which reaches one pixel into the next cells.
    """
    slack = 1e-6  # pixels fall exactly on the outlines, where rounding must not decide
    in_cell = np.maximum(np.abs(down - 0.5), np.abs(right - 0.5)) <= 0.5 + slack
    if shape == "circle":
        return np.hypot(down - 0.5, right - 0.5) < 0.5 - slack
    if shape == "triangle":
        return in_cell & (np.abs(right - 0.5) <= down / 2 + slack)
    return in_cell


def shapes(resolution: int | None = None) -> GridWorld:
    resolution = checked_resolution(resolution, RESOLUTION)
    rows, columns = np.indices((resolution, resolution)) * CELLS / resolution
    stamps = [
        [
            Stamp.cut(_covers(name.split()[1], rows - row, columns - column), np.array(colour), factor=1)
            for row, column in np.ndindex(CELLS, CELLS)
        ]
        for name, colour in COLOURS.items()
    ]
    background = np.zeros((resolution, resolution, 3), dtype=np.uint8)
    return GridWorld("shapes", list(COLOURS), background, stamps, distance=np.zeros(CELLS**2))
