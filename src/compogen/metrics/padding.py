"""Finds the padding of a frame from its pixels, for frames whose picture's own size is not known."""

import numpy as np

from compogen.data.io.images import FILL


def unpadded_place(frame: np.ndarray) -> tuple[slice, slice]:
    """The rows and columns of a uint8 frame [H, W, C] that are not padding."""
    filled = (frame[..., -3:] == FILL).all(axis=2)
    place = [slice(0, side) for side in filled.shape]
    margins = [(int(line.argmin()), int(line[::-1].argmin())) for line in (filled.all(axis=1), filled.all(axis=0))]
    for axis, (before, after) in enumerate(margins):
        # Padding is even, and on two sides only. Anything else is a grey background.
        if abs(before - after) <= 1 and not any(margins[1 - axis]):
            place[axis] = slice(before, filled.shape[axis] - after)
    return place[0], place[1]
