"""Frames in which tracked objects stand elsewhere, composed from their own pixels."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
from PIL import Image

from compogen.compositing.cutouts import CutOut, without
from compogen.interfaces.forecasts import Sighting
from compogen.runs.segmentation_config import CompositingConfig

SMALLEST_GROWTH, LARGEST_GROWTH = 0.5, 2.0


class Sprite(NamedTuple):
    part: CutOut  # cropped to the object
    centre: np.ndarray  # x and y of its centroid, within the part

    @classmethod
    def of(cls, picture: Image.Image, inside: np.ndarray) -> Self:
        """`inside` is bool [H, W], at the picture's size."""
        part = CutOut(picture, Image.fromarray(inside).convert("L")).cropped()
        return cls(part, np.argwhere(part.inside).mean(axis=0)[::-1] + 0.5)

    def scaled(self, factor: float) -> Self:
        width, height = (max(1, round(factor * side)) for side in self.part.image.size)
        return type(self)(self.part.resized((width, height)), factor * self.centre)


def cleared(picture: Image.Image, inside: np.ndarray) -> Image.Image:
    return without(CutOut(picture, Image.fromarray(inside).convert("L")), CompositingConfig())


def pasted(ground: Image.Image, cuts: Sequence[Sprite], centres: np.ndarray) -> Image.Image:
    """Each cut-out with its centroid at that x and y. The one that reaches lowest is taken to be nearest."""
    corners = [np.rint(centre - cut.centre).astype(int).tolist() for cut, centre in zip(cuts, centres, strict=True)]
    scene = ground.copy()
    for cut, corner in sorted(zip(cuts, corners, strict=True), key=lambda one: one[1][1] + one[0].part.mask.height):
        scene.paste(cut.part.image, corner, cut.part.mask)
    return scene


def rolled_out(picture: Image.Image, mask: np.ndarray, boxes: np.ndarray) -> Iterator[Image.Image]:
    """The picture, with the objects of its mask moved to each step of `boxes` [object, step, 4]."""
    _, slots, own = Sighting.of(mask)
    ground, cuts = cleared(picture, mask > 0), [Sprite.of(picture, mask == slot) for slot in slots]
    for moved in boxes.swapaxes(0, 1):
        growth = np.sqrt((moved[:, 2:] / own[:, 2:]).prod(axis=1)).clip(SMALLEST_GROWTH, LARGEST_GROWTH)
        yield pasted(ground, [cut.scaled(factor) for cut, factor in zip(cuts, growth, strict=True)], moved[:, :2])
