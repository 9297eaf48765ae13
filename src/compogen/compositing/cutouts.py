"""Cuts objects out. An object's appearance is its photograph's own pixels."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from compogen.data.io.pixels import FILL


class CutOut(NamedTuple):
    image: Image.Image
    mask: Image.Image  # mode L, at the image's size

    @classmethod
    def of(cls, image: Image.Image, mask: np.ndarray) -> "CutOut":
        """From a bool mask of the image's shape, at any size. Its steps are smoothed, and its edge stays crisp."""
        scaled = Image.fromarray(mask.astype(np.uint8) * 255).resize(image.size, Image.Resampling.BILINEAR)
        return cls(image, scaled.point(lambda value: min(255, max(0, 128 + 3 * (value - 128)))))

    @property
    def inside(self) -> np.ndarray:
        return np.asarray(self.mask) > 127

    def cropped(self) -> "CutOut":
        box = self.mask.getbbox()
        return CutOut(self.image.crop(box), self.mask.crop(box))

    def resized(self, size: tuple[int, int]) -> "CutOut":
        return CutOut(*(image.resize(size, Image.Resampling.BICUBIC) for image in self))


def on_grey(cut: CutOut) -> CutOut:
    return CutOut(Image.composite(cut.image, Image.new("RGB", cut.image.size, FILL), cut.mask), cut.mask)


def alone(cut: CutOut) -> CutOut:
    """The object on plain grey, filling the frame."""
    return on_grey(cut.cropped())
