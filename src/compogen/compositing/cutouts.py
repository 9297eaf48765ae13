"""Cuts objects out, fills their holes, and pastes them. An object's appearance is its photograph's own pixels."""

from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

from compogen.data.io.pixels import FILL
from compogen.runs.segmentation_config import CompositingConfig

Shift = tuple[float, float]  # down and to the right, in sides of the image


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


def without(cut: CutOut, config: CompositingConfig) -> Image.Image:
    """The image with the object gone. What surrounds its hole is mirrored into it."""
    if not cut.inside.any():
        return cut.image.copy()
    margin = max(1, round(config.margin * np.sqrt(cut.inside.size)))
    hole = ndimage.maximum_filter(cut.inside, 2 * margin + 1)
    if hole.all():
        return Image.new("RGB", cut.image.size, FILL)
    nearest = ndimage.distance_transform_edt(hole, return_distances=False, return_indices=True)
    last = np.array(hole.shape)[:, None, None] - 1
    mirrored = np.abs(last - np.abs(last - np.abs(2 * nearest - np.indices(hole.shape))))
    source = np.where(hole[tuple(mirrored)], nearest, mirrored)
    return Image.fromarray(np.asarray(cut.image)[tuple(source)])


def compose(
    source: CutOut, background: CutOut, config: CompositingConfig, zoom: float = 1.0, shift: Shift = (0, 0)
) -> CutOut:
    """The background image with the source's object in the place of its own. It keeps its share of the image."""
    cut, (width, height) = _relit(source, background, config).cropped(), background.image.size
    same_share = np.sqrt(width * height / (source.image.width * source.image.height))
    scale = min(zoom * same_share, width / cut.image.width, height / cut.image.height)
    cut = cut.resized((max(1, int(scale * cut.image.width)), max(1, int(scale * cut.image.height))))
    row, column = ndimage.center_of_mass(background.inside) if background.inside.any() else (height / 2, width / 2)
    left = int(np.clip(column + shift[1] * width - cut.image.width / 2, 0, width - cut.image.width))
    top = int(np.clip(row + shift[0] * height - cut.image.height / 2, 0, height - cut.image.height))
    scene = CutOut(without(background, config), Image.new("L", (width, height)))
    scene.image.paste(cut.image, (left, top), cut.mask)
    scene.mask.paste(cut.mask, (left, top))
    return scene


def replayed(
    source: CutOut, background: CutOut, config: CompositingConfig, zoom: float = 1.0, shift: Shift = (0, 0)
) -> CutOut:
    """`compose`, with a rim of the new background in the place of the old one's."""
    width = 2 * max(1, round(config.rim * np.sqrt(source.inside.size))) + 1
    core = ndimage.minimum_filter(np.asarray(source.mask), width)
    is_thin = (core > 127).sum() < source.inside.sum() / 2
    scene = compose(source if is_thin else CutOut(source.image, Image.fromarray(core)), background, config, zoom, shift)
    return CutOut(scene.image, Image.fromarray(ndimage.maximum_filter(np.asarray(scene.mask), width)))


def paste_rectangle(
    source: Image.Image, background: Image.Image, config: CompositingConfig, rng: np.random.Generator
) -> CutOut:
    """A random rectangle of the source, at the same place in the background image."""
    sides = rng.uniform(*config.rectangle, 2)
    corner = rng.uniform(0, 1 - sides)
    left, top, right, bottom = np.rint(np.r_[corner, corner + sides] * np.tile(background.size, 2)).astype(int).tolist()
    mask = Image.new("L", background.size)
    mask.paste(255, (left, top, right, bottom))
    return CutOut(Image.composite(source.resize(background.size, Image.Resampling.BICUBIC), background, mask), mask)


def _relit(source: CutOut, background: CutOut, config: CompositingConfig) -> CutOut:
    """A diver is as blue as the sea, which would give the background away wherever the diver was put."""
    if not config.relight or source.inside.all() or background.inside.all():
        return source
    old, new = (np.asarray(one.image)[~one.inside].mean(axis=0) + 16 for one in (source, background))
    gains = ((new / new.mean()) / (old / old.mean())).clip(1 / config.most_gain, config.most_gain) ** config.relight
    return CutOut(Image.fromarray((np.asarray(source.image) * gains).clip(0, 255).astype(np.uint8)), source.mask)
