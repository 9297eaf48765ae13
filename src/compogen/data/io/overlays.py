"""Masks drawn on their pictures."""

import io

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from compogen.data.store.annotations import Annotation, resized

_HEX = "ff8000 00beff ff3282 00d28c ffeb3c aa64ff ffffff e61414 2846ff 96ff00 ffaad2 008282 a06428 e600ff 96fff0"
SLOT_COLOURS = np.reshape(list(bytes.fromhex(_HEX)), (-1, 3))
SHOWN_SIDE = 320  # in a notebook
TINT, BACKGROUND_LIGHT = 0.35, 0.6


def overlay(picture: Image.Image, labels: np.ndarray | None, caption: str = "") -> Image.Image:
    """Each region of `labels` [H, W], which may be of another size, is tinted and outlined, and region 0 is dimmed."""
    drawn = picture.copy() if labels is None else _tinted(picture, labels)
    if caption:
        font = ImageFont.load_default(max(12, max(picture.size) // 30))
        ImageDraw.Draw(drawn).text((6, 4), caption, "white", font, stroke_width=2, stroke_fill="black")
    return drawn


def with_boxes(picture: Image.Image, annotation: Annotation) -> Image.Image:
    """The instances that are known by a box alone are framed. The picture may be of another size."""
    drawn, scale = picture.copy(), np.tile(np.divide(picture.size, annotation.void.shape[::-1]), 2)
    for index in annotation.boxed:
        left, top, right, bottom = np.rint(scale * (Image.fromarray(annotation.instances[index]).getbbox() or 0))
        corners = left, top, max(left, right - 1), max(top, bottom - 1)
        ImageDraw.Draw(drawn).rectangle(corners, outline=tuple(SLOT_COLOURS[index % len(SLOT_COLOURS)]), width=2)
    return drawn


def at_side(picture: Image.Image, side: int) -> Image.Image:
    """Scaled until its longer side is that."""
    width, height = (max(1, round(own * side / max(picture.size))) for own in picture.size)
    return picture.resize((width, height), reducing_gap=3)


def as_png(picture: Image.Image) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, "PNG")
    return buffer.getvalue()


def _tinted(picture: Image.Image, labels: np.ndarray) -> Image.Image:
    labels, count = resized(labels, (picture.height, picture.width)), len(SLOT_COLOURS)
    is_inside = labels > 0
    is_edge = is_inside & _near_a_change(labels, max(1, round(max(picture.size) / 400)))
    shifted = labels - is_inside.view(np.uint8)
    colours = (shifted - shifted // count * count).astype(np.uint8)  # NumPy's % is many times slower
    paint = Image.fromarray((colours + 1) * is_inside + is_edge.view(np.uint8) * count)
    tints = [(*colour, round(255 * share)) for share in (TINT, 1) for colour in SLOT_COLOURS]
    paint.putpalette(np.array([(0, 0, 0, round(255 * (1 - BACKGROUND_LIGHT))), *tints], np.uint8).tobytes(), "RGBA")
    drawn, paint = picture.copy(), paint.convert("RGBA")
    drawn.paste(paint, mask=paint)
    return drawn


def _near_a_change(labels: np.ndarray, reach: int) -> np.ndarray:
    """Where another label lies within a square of that reach."""
    import cv2  # slow to load, and `import compogen.data` comes here

    return cv2.morphologyEx(labels.astype(np.uint16), cv2.MORPH_GRADIENT, np.ones((2 * reach + 1,) * 2, np.uint8)) > 0
