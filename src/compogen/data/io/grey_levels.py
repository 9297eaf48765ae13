"""Grey images with more than 8 bits, as microscopes and thermal cameras save them. Few files fill their range."""

from typing import NamedTuple, Self

import numpy as np
from PIL import Image


class GreyLevels(NamedTuple):
    """The values that become black and white."""

    black: float
    white: float

    @classmethod
    def of(cls, image: Image.Image) -> Self:
        """White is 1 for floats up to that, and otherwise the top of 8, 10, 12, ... bits, as sensors have."""
        values = _values(image)
        black, top = min(0.0, float(values.min())), float(values.max())
        if image.mode == "F" and top <= 1:
            return cls(black, 1.0)
        bits = max(8, int(top).bit_length())
        return cls(black, float(2 ** (bits + bits % 2) - 1))

    def joined(self, other: "GreyLevels") -> "GreyLevels":
        return GreyLevels(min(self.black, other.black), max(self.white, other.white))

    def to_8_bits(self, image: Image.Image) -> Image.Image:
        shares = (_values(image) - self.black) / (self.white - self.black)
        return Image.fromarray((shares * 255).round().clip(0, 255).astype(np.uint8))


def is_deep(image: Image.Image) -> bool:
    return image.mode.startswith("I") or image.mode == "F"


def _values(image: Image.Image) -> np.ndarray:
    return np.nan_to_num(np.asarray(image, dtype=np.float32), posinf=0, neginf=0)
