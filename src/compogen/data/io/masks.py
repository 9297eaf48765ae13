"""Reads instance masks that are saved as grey levels, palette indices or colours."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from compogen.data.importers.canvas import Canvas, swapped, turned
from compogen.data.importers.listing import Marked
from compogen.data.store.annotations import Annotation, resized
from compogen.support.errors import CompogenError, blaming, counted

MOST_OBJECTS = 255  # that a uint8 mask can number
VOID = 255
SMALL_NUMBER = 32


def read_mask(path: Path, canvas: Canvas, names: Mapping[int, str] | None) -> Marked:
    """The mask of the canvas's picture.

    `names` holds the classes in the object columns that are filled, by their number from 1. It is None without labels.
    """
    mask = canvas.open_mask(path)
    with blaming(str(path)):
        orientation = canvas.turn_needed((mask.height, mask.width))
    size = swapped(canvas.size, orientation)
    if canvas.size != canvas.upright and mask.height > size[0]:
        mask = mask.resize(size[::-1], Image.Resampling.NEAREST)  # early, as codes take 40 bytes a pixel
    codes = mask_codes(mask)
    void = (codes == VOID) & _marks_void(codes)
    numbered = _numbered(path, codes, void, None if names is None else list(names))
    numbered, void = (turned(resized(part, size), orientation) for part in (numbered, void))
    numbers = np.unique(numbered[numbered > 0]).tolist()
    classes = tuple(names[number] if names else "" for number in numbers)
    return Marked.of(replace(Annotation.from_labels(numbered, void), classes=classes), numbers)


def _marks_void(codes: np.ndarray) -> bool:
    """Whether 255 stands apart from instance numbers, and is neither the last of some grey levels nor the ground."""
    others = np.setdiff1d(codes, [0, VOID])
    if not len(others) or others[-1] > min(VOID - 2, max(SMALL_NUMBER, 2 * len(others))):
        return False
    return not codes.all() or _commonest_on_border(codes) != VOID


def _commonest_on_border(codes: np.ndarray) -> int:
    values, counts = np.unique(np.concatenate([codes[0], codes[-1], codes[:, 0], codes[:, -1]]), return_counts=True)
    return int(values[counts.argmax()])


def _numbered(path: Path, codes: np.ndarray, void: np.ndarray, places: Sequence[int] | None) -> np.ndarray:
    values = np.unique(codes[~void])
    if values[0] != 0 and (places is None or len(values) > len(places)):
        codes = np.where(codes == _commonest_on_border(codes), 0, codes)
    codes = np.where(void, 0, codes)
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
    return codes.astype(np.uint8)


def mask_codes(mask: Image.Image) -> np.ndarray:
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
