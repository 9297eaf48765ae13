"""Reads instance masks that are saved as grey levels, palette indices or colours."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from compogen.data.images import open_image, pad_to_fit
from compogen.support.errors import CompogenError, counted

MOST_OBJECTS = 255


def read_mask(path: Path, image: Image.Image, size: tuple[int, int], places: Sequence[int] | None) -> np.ndarray:
    """The mask of `image` as uint8 [H, W], fitted as the image is.

    `places` holds the numbers, from 1, of the object columns that are filled, or is None without labels.
    """
    mask = open_image(path)
    if abs(mask.width * image.height - mask.height * image.width) >= max(image.size):
        raise CompogenError(
            f"{path} is {mask.width} x {mask.height}, and its image is {image.width} x {image.height}. "
            "Give a mask the shape of its image."
        )
    codes = _codes(mask)
    values = np.unique(codes)
    if values[0] != 0 and (places is None or len(values) > len(places)):
        border, counts = np.unique(np.concatenate([codes[0], codes[-1], codes[:, 0], codes[:, -1]]), return_counts=True)
        codes = np.where(codes == border[counts.argmax()], 0, codes)
    regions = np.setdiff1d(codes, [0])
    numbers = np.array(range(1, MOST_OBJECTS + 1) if places is None else places, dtype=np.int64)
    if len(regions) > len(numbers):
        allowed = f"the limit is {MOST_OBJECTS}" if places is None else f"its row names {len(places)}"
        raise CompogenError(
            f"{path} marks {counted(len(regions), 'object')}, and {allowed}. "
            "Save masks as PNG without smoothing, with one value for each object and 0 for the background."
        )
    if not np.isin(regions, numbers).all():
        codes = np.append(0, numbers)[np.searchsorted(regions, codes, side="right")]
    numbered = Image.fromarray(codes.astype(np.uint8)).resize(image.size, Image.Resampling.NEAREST)
    return np.array(pad_to_fit(numbered, size, Image.Resampling.NEAREST, 0))


def _codes(mask: Image.Image) -> np.ndarray:
    """A number [H, W] for each pixel's value, which is 0 where the pixel is black or transparent."""
    if mask.mode.startswith("I") or mask.mode == "F":
        return np.abs(np.nan_to_num(np.asarray(mask))).round().astype(np.int64)
    red, green, blue, alpha = np.moveaxis(np.asarray(mask.convert("RGBA"), dtype=np.int64), -1, 0)
    is_grey = np.array_equal(red, green) and np.array_equal(red, blue)
    codes = np.where(alpha < 128, 0, red if is_grey else red << 16 | green << 8 | blue)
    if mask.mode == "P":
        indices = np.asarray(mask, dtype=np.int64)
        # Indices are object numbers, unless a program has reordered the palette and moved black from the front.
        if not indices[codes == 0].any():
            return indices
    return codes
