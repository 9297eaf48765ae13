"""Composes parts into a scene. A part's appearance is its photograph's own pixels, and its shape is its mask."""

from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

from compogen.data.io.images import FILL

HOLE_MARGIN = 0.025  # of the picture's side, cleared around an object so that no outline of it is left
MOST_RELIGHTING = 2.0
Shift = tuple[float, float]  # down and to the right, in sides of the picture


class Part(NamedTuple):
    picture: Image.Image
    mask: Image.Image  # mode L, at the picture's size

    @classmethod
    def of(cls, picture: Image.Image, mask: np.ndarray) -> "Part":
        """From a bool mask of the picture's shape, at any size. Its steps are smoothed, and its edge stays crisp."""
        scaled = Image.fromarray(mask.astype(np.uint8) * 255).resize(picture.size, Image.Resampling.BILINEAR)
        return cls(picture, scaled.point(lambda value: min(255, max(0, 128 + 3 * (value - 128)))))

    @property
    def inside(self) -> np.ndarray:
        return np.asarray(self.mask) > 127

    def cropped(self) -> "Part":
        box = self.mask.getbbox()
        return Part(self.picture.crop(box), self.mask.crop(box))

    def resized(self, size: tuple[int, int]) -> "Part":
        return Part(*(image.resize(size, Image.Resampling.BICUBIC) for image in self))


def alone(part: Part) -> Part:
    """The part on plain grey, filling the frame."""
    picture, mask = part.cropped()
    return Part(Image.composite(picture, Image.new("RGB", picture.size, FILL), mask), mask)


def without(part: Part) -> Image.Image:
    """The picture with the part gone. What surrounds its hole is mirrored into it."""
    margin = max(1, round(HOLE_MARGIN * np.sqrt(part.inside.size)))
    hole = ndimage.maximum_filter(part.inside, 2 * margin + 1)
    if hole.all():
        return Image.new("RGB", part.picture.size, FILL)
    nearest = ndimage.distance_transform_edt(hole, return_distances=False, return_indices=True)
    last = np.array(hole.shape)[:, None, None] - 1
    mirrored = np.abs(last - np.abs(last - np.abs(2 * nearest - np.indices(hole.shape))))
    source = np.where(hole[tuple(mirrored)], nearest, mirrored)
    return Image.fromarray(np.asarray(part.picture)[tuple(source)])


def compose(part: Part, host: Part, relight: float = 0.0, zoom: float = 1.0, shift: Shift = (0, 0)) -> Part:
    """The host's picture with `part` in the place of the host's own, as large in it as it was in its own picture."""
    cut, (width, height) = _relit(part, host, relight).cropped(), host.picture.size
    same_share = np.sqrt(width * height / (part.picture.width * part.picture.height))
    scale = min(zoom * same_share, width / cut.picture.width, height / cut.picture.height)
    cut = cut.resized((max(1, int(scale * cut.picture.width)), max(1, int(scale * cut.picture.height))))
    row, column = ndimage.center_of_mass(host.inside) if host.inside.any() else (height / 2, width / 2)
    left = int(np.clip(column + shift[1] * width - cut.picture.width / 2, 0, width - cut.picture.width))
    top = int(np.clip(row + shift[0] * height - cut.picture.height / 2, 0, height - cut.picture.height))
    scene = Part(without(host) if host.inside.any() else host.picture.copy(), Image.new("L", (width, height)))
    scene.picture.paste(cut.picture, (left, top), cut.mask)
    scene.mask.paste(cut.mask, (left, top))
    return scene


def _relit(part: Part, host: Part, share: float) -> Part:
    """A diver is as blue as the sea, which would give the background away wherever the diver was put."""
    if not share or part.inside.all() or host.inside.all():
        return part
    old, new = (np.asarray(one.picture)[~one.inside].mean(axis=0) + 16 for one in (part, host))
    gains = ((new / new.mean()) / (old / old.mean())).clip(1 / MOST_RELIGHTING, MOST_RELIGHTING) ** share
    return Part(Image.fromarray((np.asarray(part.picture) * gains).clip(0, 255).astype(np.uint8)), part.mask)
