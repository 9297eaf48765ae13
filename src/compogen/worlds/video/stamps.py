"""Drawing by pasting: an object is rendered once in each pose, and reused in every frame that shows it so."""

from dataclasses import dataclass

import numpy as np

SUPERSAMPLING = 4


def sample_points(pixels: int) -> tuple[np.ndarray, np.ndarray]:
    """The row and column, from 0 to 1, of every subpixel of a square of `pixels`."""
    line = (np.arange(pixels * SUPERSAMPLING) + 0.5) / (pixels * SUPERSAMPLING)
    rows, columns = np.meshgrid(line, line, indexing="ij")
    return rows, columns


def shrink(samples: np.ndarray, factor: int = SUPERSAMPLING) -> np.ndarray:
    """Average [H * factor, W * factor, C] down to [H, W, C]."""
    samples = np.atleast_3d(samples)
    total = np.zeros_like(samples[::factor, ::factor], dtype=np.float32)
    for row, column in np.ndindex(factor, factor):  # several times faster than a mean over two axes
        total += samples[row::factor, column::factor]
    return total / factor**2


@dataclass(frozen=True)
class Stamp:
    colour: np.ndarray  # float32 [h, w, 3] from 0 to 255, already multiplied by `alpha`
    alpha: np.ndarray  # float32 [h, w, 1]
    top: int
    left: int

    @classmethod
    def cut(cls, covered: np.ndarray, colour: np.ndarray, factor: int = SUPERSAMPLING) -> "Stamp":
        """From which subpixels are covered, and one colour for all of them or for each."""
        alpha = shrink(covered, factor)
        rows, columns = np.nonzero(alpha[..., 0])
        box = np.s_[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
        return cls(shrink(covered[..., None] * colour, factor)[box], alpha[box], int(rows.min()), int(columns.min()))


class Canvas:
    """The frames and masks of one episode, painted from back to front."""

    def __init__(self, background: np.ndarray, length: int) -> None:
        self.frames = np.repeat(background[None], length, axis=0)
        self.masks = np.zeros(self.frames.shape[:3], dtype=np.uint8)

    def paint(self, times: np.ndarray, index: int, stamp: Stamp, down: int = 0, right: int = 0) -> None:
        """Show object `index` in the frames at `times`."""
        top, left = stamp.top + down, stamp.left + right
        box = times, slice(top, top + stamp.alpha.shape[0]), slice(left, left + stamp.alpha.shape[1])
        self.frames[box] = np.rint(self.frames[box] * (1 - stamp.alpha) + stamp.colour)
        self.masks[box] = np.where(stamp.alpha[..., 0] >= 0.5, index + 1, self.masks[box])
