"""A cut-out that can be drawn at any place and size."""

import math

import numpy as np
from PIL import Image, ImageOps


class Sprite:
    """An RGBA cut-out, trimmed and scaled so that its longer side is `side` pixels of an image."""

    MARGIN = 3  # output pixels: one for the shift, and two for the filter

    def __init__(self, cutout: Image.Image, side: float, resolution: int) -> None:
        # Erasers leave nearly invisible specks, which must not count towards the object's size.
        cutout = cutout.crop(cutout.getchannel("A").point(lambda alpha: 255 * (alpha > 8)).getbbox())
        self.detail = 4 if resolution <= 64 else 2  # stored pixels for each output pixel
        scale = side * self.detail / max(cutout.size)
        width, height = (max(1, round(side * scale)) for side in cutout.size)
        # Premultiplied, so that the colour of transparent pixels cannot bleed into the edge.
        scaled = cutout.convert("RGBa").resize((width, height), Image.Resampling.BICUBIC)
        self.image = ImageOps.expand(scaled, self.MARGIN * self.detail)
        self.half_size = np.array([width, height]) / (2 * self.detail)

    def draw(self, canvas: np.ndarray, mask: np.ndarray, centre: np.ndarray, number: int, scale: float = 1) -> None:
        """Draw on a float canvas [H, W, 3] around `centre` (x, y in pixels), and write `number` into the mask.

        `scale` is from 2/3 to 1: any smaller, and the margin would not cover the shift.
        """
        corner = (centre - scale * self.half_size).tolist()
        left, top = (max(0, math.floor(value) - 1) for value in corner)
        right, bottom = (min(len(canvas), math.ceil(value) + 1) for value in centre + scale * self.half_size)
        x0, y0, x1, y1 = (
            ((edge - origin) / scale + self.MARGIN) * self.detail
            for edge, origin in zip((left, top, right, bottom), corner * 2, strict=True)
        )
        patch = self.image.resize((right - left, bottom - top), Image.Resampling.BICUBIC, (x0, y0, x1, y1))
        pixels = np.asarray(patch, dtype=np.float32)
        behind = canvas[top:bottom, left:right]
        behind *= 1 - pixels[..., 3:] / 255
        behind += pixels[..., :3]
        mask[top:bottom, left:right][pixels[..., 3] >= 128] = number
