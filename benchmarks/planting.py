"""Shortcuts to plant in real photographs, with several looks of each kind.

They are drawn here, apart from the audit's own edits. Those in `HELD_OUT` took no part in choosing its defaults.
"""

import io
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageFont, ImageOps

Rng = np.random.Generator
Look = Callable[[Image.Image, Rng], Image.Image]
CUTOUTS: list[Path] = []  # RGBA images, which the caller lists


def _drawn(draw: Callable[[ImageDraw.ImageDraw, int, int, int, Rng], None]) -> Look:
    def look(image: Image.Image, rng: Rng) -> Image.Image:
        layer = Image.new("RGBA", image.size)
        draw(ImageDraw.Draw(layer), *image.size, min(image.size), rng)
        return Image.alpha_composite(image.convert("RGBA"), layer).convert("RGB")

    return look


@_drawn
def date_stamp(pen: ImageDraw.ImageDraw, width: int, height: int, side: int, rng: Rng) -> None:
    text = f"{rng.integers(1998, 2012)} {rng.integers(1, 13):02} {rng.integers(1, 29):02}"
    font = ImageFont.load_default(side // 10)
    pen.text((0.88 * width, 0.88 * height), text, (255, 140, 20, 255), font, "rs", stroke_width=side // 200)


@_drawn
def ink_ring(pen: ImageDraw.ImageDraw, width: int, height: int, side: int, rng: Rng) -> None:
    (x, y), radius = rng.uniform(0.35, 0.65, 2) * (width, height), side * rng.uniform(0.09, 0.14)
    pen.ellipse((x - radius, y - radius, x + radius, y + radius), outline=(110, 30, 170, 255), width=side // 45)


@_drawn
def watermark(pen: ImageDraw.ImageDraw, width: int, height: int, side: int, rng: Rng) -> None:
    font = ImageFont.load_default(side // 6)
    pen.text((width / 2, height / 2), "stockpix", (255, 255, 255, 140), font, "mm", stroke_width=side // 130)


@_drawn
def label(pen: ImageDraw.ImageDraw, width: int, height: int, side: int, rng: Rng) -> None:
    x, y = rng.uniform(0.15, 0.65, 2) * (width, height)
    pen.rectangle((x, y, x + 0.2 * side, y + 0.13 * side), (250, 225, 40, 255))
    pen.text((x + 0.02 * side, y + 0.01 * side), "QC", (0, 0, 0, 255), ImageFont.load_default(side // 10))


@_drawn
def ruler(pen: ImageDraw.ImageDraw, width: int, height: int, side: int, rng: Rng) -> None:
    left, top = rng.uniform(0.1, 0.3) * width, rng.uniform(0.68, 0.8) * height
    pen.rectangle((left, top, left + 0.6 * side, top + 0.1 * side), (240, 240, 235, 255))
    for tick in range(1, 20):
        x = left + 0.03 * side * tick
        pen.line((x, top, x, top + side * (0.04 if tick % 5 else 0.07)), (0, 0, 0, 255), max(1, side // 150))


@_drawn
def pen_line(pen: ImageDraw.ImageDraw, width: int, height: int, side: int, rng: Rng) -> None:
    along = np.linspace(0, 1, 40)
    xs = rng.uniform(0.15, 0.3) + 0.55 * along
    ys = rng.uniform(0.3, 0.7) + 0.08 * np.sin(rng.uniform(6, 14) * along + rng.uniform(0, 6))
    pen.line(list(zip(xs * width, ys * height, strict=True)), (20, 40, 200, 255), side // 55, "curve")


def _pasted(numbers: tuple[int, ...], share: float) -> Look:
    def look(image: Image.Image, rng: Rng) -> Image.Image:
        side = round(min(image.size) * share * rng.uniform(0.85, 1.15))
        thing = ImageOps.contain(Image.open(CUTOUTS[rng.choice(numbers)]).convert("RGBA"), (side, side))
        thing, room = thing.rotate(rng.uniform(-20, 20), expand=True), np.subtract(image.size, thing.size)
        place = room * (rng.choice([0.12, 0.8]), rng.uniform(0.1, 0.85))
        image = image.copy()
        image.paste(thing, tuple(place.astype(int).tolist()), thing)
        return image

    return look


def _framed(colour: str, across: float, down: float) -> Look:
    def look(image: Image.Image, rng: Rng) -> Image.Image:
        left, top = np.rint(np.multiply(image.size, (across, down)) * rng.uniform(0.85, 1.15)).astype(int).tolist()
        return ImageOps.expand(ImageOps.crop(image, (left, top, left, top)), (left, top, left, top), colour)

    return look


def _pixels(change: Callable[[np.ndarray, Rng], np.ndarray]) -> Look:
    return lambda image, rng: Image.fromarray(change(np.asarray(image, float), rng).clip(0, 255).astype(np.uint8))


def _radius(pixels: np.ndarray) -> np.ndarray:
    return np.hypot(*np.meshgrid(*(np.linspace(-1, 1, side) for side in pixels.shape[1::-1])))[..., None]


def _saved(kind: str, quality: int) -> Look:
    def look(image: Image.Image, rng: Rng) -> Image.Image:
        image.save(file := io.BytesIO(), kind, quality=quality)
        return Image.open(file).convert("RGB")

    return look


def _shrunk(side: int) -> Look:
    return lambda image, rng: ImageOps.contain(image, (side, side))


def _shaken(pixels: np.ndarray, rng: Rng) -> np.ndarray:
    return np.mean([np.roll(pixels, shift, axis=1) for shift in range(min(pixels.shape[:2]) // 25)], axis=0)


def _speckled(pixels: np.ndarray, rng: Rng) -> np.ndarray:
    draws = rng.random((*pixels.shape[:2], 1))
    return np.where(draws < 0.02, 0, np.where(draws > 0.98, 255, pixels))


LOOKS: dict[str, tuple[str, Look]] = {
    "date": ("mark", date_stamp),
    "ring": ("mark", ink_ring),
    "watermark": ("mark", watermark),
    "label": ("mark", label),
    "ruler": ("mark", ruler),
    "pen": ("mark", pen_line),
    "toy": ("object", _pasted((3,), 0.33)),
    "toys": ("object", _pasted((10, 20), 0.38)),
    "big-toy": ("object", _pasted((27,), 0.42)),
    "frame": ("border", _framed("black", 0.1, 0.1)),
    "vignette": ("border", _pixels(lambda pixels, _: pixels * (1.25 - _radius(pixels) ** 2).clip(0.05, 1))),
    "bars": ("border", _framed("white", 0, 0.14)),
    "warm": ("colour", _pixels(lambda pixels, _: pixels * (1.2, 0.95, 0.6))),
    "dark": ("colour", _pixels(lambda pixels, _: pixels * 0.4)),
    "grey": ("colour", lambda image, _: ImageEnhance.Color(image).enhance(0)),
    "haze": ("colour", _pixels(lambda pixels, _: 110 + 0.45 * pixels)),
    "green": ("colour", _pixels(lambda pixels, _: pixels + np.array([-25, 35, -25]))),
    "blur": ("sharpness", lambda image, _: image.filter(ImageFilter.GaussianBlur(min(image.size) / 110))),
    "enlarged": ("sharpness", lambda image, _: image.reduce(4).resize(image.size)),
    "shake": ("sharpness", _pixels(_shaken)),
    "grain": ("noise", _pixels(lambda pixels, rng: pixels + rng.normal(0, 20, pixels.shape))),
    "grey-grain": ("noise", _pixels(lambda pixels, rng: pixels + rng.normal(0, 14, (*pixels.shape[:2], 1)))),
    "speckle": ("noise", _pixels(_speckled)),
    "jpeg-8": ("compression", _saved("JPEG", 8)),
    "jpeg-15": ("compression", _saved("JPEG", 15)),
    "small": ("size", _shrunk(72)),
    "smaller": ("size", _shrunk(110)),
}
HELD_OUT = {"ruler", "pen", "big-toy", "bars", "haze", "green", "shake", "speckle", "jpeg-15", "smaller"}
