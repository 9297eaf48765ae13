"""Fills the holes that objects leave, and pastes them elsewhere."""

import cv2
import numpy as np
from PIL import Image
from scipy import ndimage

from compogen.compositing.cutouts import CutOut
from compogen.data.io.pixels import FILL
from compogen.runs.segmentation_config import CompositingConfig

Shift = tuple[float, float]  # down and to the right, in sides of the image
NARROW = 6  # pixels from a hole's middle to its edge


def inpainted(image: Image.Image, hole: np.ndarray) -> Image.Image:
    """By Telea's method, at a size where the hole is narrow. It copies nothing, so no stamp or limb appears twice."""
    if hole.all() or not hole.any():
        return Image.new("RGB", image.size, FILL) if hole.any() else image.copy()
    mask = hole.astype(np.uint8)
    scale = min(1.0, NARROW / cv2.distanceTransform(mask, cv2.DIST_L2, 3).max())
    size = max(2, round(scale * image.width)), max(2, round(scale * image.height))
    small, touched = (cv2.resize(one, size, interpolation=cv2.INTER_AREA) for one in (np.asarray(image), 255 * mask))
    if touched.all():
        return Image.new("RGB", image.size, FILL)
    filled = cv2.resize(cv2.inpaint(small, touched, 3, cv2.INPAINT_TELEA), image.size, interpolation=cv2.INTER_CUBIC)
    cover = np.maximum(255 * mask, cv2.GaussianBlur(255 * mask, (0, 0), 0.5 / scale).clip(max=127) * 2)
    return Image.composite(Image.fromarray(filled), image, Image.fromarray(cover))


def without(cut: CutOut, config: CompositingConfig) -> Image.Image:
    """The image with the object gone, and its hole inpainted."""
    margin = max(1, round(config.margin * np.sqrt(cut.inside.size)))
    return inpainted(cut.image, cv2.dilate(cut.inside.astype(np.uint8), np.ones((2 * margin + 1,) * 2)) > 0)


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
    """`compose`, with a soft edge that lies inside the mask, so that no rim of the old background comes along."""
    width = 2 * max(1, round(config.rim * np.sqrt(source.inside.size))) + 1
    core = cv2.erode(np.asarray(source.mask), np.ones((width, width)))
    is_thin = (core > 127).sum() < source.inside.sum() / 2
    soft = source.mask if is_thin else Image.fromarray(cv2.GaussianBlur(core, (0, 0), width / 5))
    scene = compose(CutOut(source.image, soft), background, config, zoom, shift)
    return CutOut(scene.image, Image.fromarray(cv2.dilate(np.asarray(scene.mask), np.ones((width, width)))))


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
