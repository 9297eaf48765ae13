"""Ordinary strong augmentation, as a baseline: a random crop, a flip, RandAugment's operations, and random erasing."""

from collections.abc import Callable

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

from compogen.data.io.pixels import FILL

AFFINE = Image.Transform.AFFINE
# Each takes a magnitude from -1 to 1.
OPERATIONS: tuple[Callable[[Image.Image, float], Image.Image], ...] = (
    lambda image, _: ImageOps.autocontrast(image),
    lambda image, _: ImageOps.equalize(image),
    lambda image, _: ImageOps.grayscale(image).convert("RGB"),
    lambda image, by: ImageOps.posterize(image, 8 - round(4 * abs(by))),
    lambda image, by: ImageOps.solarize(image, round(256 - 128 * abs(by))),
    lambda image, by: ImageEnhance.Color(image).enhance(1 + 0.9 * by),
    lambda image, by: ImageEnhance.Contrast(image).enhance(1 + 0.7 * by),
    lambda image, by: ImageEnhance.Brightness(image).enhance(1 + 0.7 * by),
    lambda image, by: ImageEnhance.Sharpness(image).enhance(1 + 0.9 * by),
    lambda image, by: image.filter(ImageFilter.GaussianBlur(abs(by) * min(image.size) / 112)),
    lambda image, by: image.rotate(30 * by, Image.Resampling.BILINEAR, fillcolor=FILL),
    lambda image, by: image.transform(image.size, AFFINE, (1, 0.3 * by, 0, 0, 1, 0), fillcolor=FILL),
    lambda image, by: image.transform(image.size, AFFINE, (1, 0, 0, 0.3 * by, 1, 0), fillcolor=FILL),
)
APPLIED, ERASED = 2, 0.25  # operations on each image, and the share of images with a box erased


def _box(image: Image.Image, least: float, most: float, rng: np.random.Generator) -> tuple[int, int, int, int]:
    sides = (np.sqrt(rng.uniform(least, most)) * np.exp(rng.uniform(-0.14, 0.14) * np.array([1, -1]))).clip(max=1)
    width, height = np.ceil(sides * image.size).astype(int).tolist()
    left, top = (int(rng.integers(room + 1)) for room in (image.width - width, image.height - height))
    return left, top, left + width, top + height


def augmented(image: Image.Image, seed: int) -> Image.Image:
    rng = np.random.default_rng(seed)
    image = image.crop(_box(image, 0.35, 1, rng))
    image = ImageOps.mirror(image) if rng.random() < 0.5 else image
    for number in rng.integers(len(OPERATIONS), size=APPLIED):
        image = OPERATIONS[number](image, rng.uniform(-1, 1))
    if rng.random() < ERASED:
        image.paste(FILL, _box(image, 0.02, 0.25, rng))
    return image
