"""Lays an annotation on its photograph, where the tool that drew it may have ignored the EXIF orientation."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image

from compogen.data.io.images import TURNS, file_and_page, open_image, pages
from compogen.data.store.annotations import Size, resized, same_shape
from compogen.support.errors import CompogenError, counted

QUARTER_TURNS = range(5, 9)


@dataclass(frozen=True)
class Canvas:
    file: Path
    upright: Size  # of the picture
    size: Size  # that the annotation must have
    orientation: int = 1  # EXIF's
    drawn_on: str | None = None  # upright or stored, where the user has said so
    remarks: list[str] = field(default_factory=list)  # said once for all pictures, with {images} and {file} filled in

    def turn_needed(self, drawn: Size | None) -> int:
        """The EXIF orientation to apply to an annotation of the size `drawn`, which is None if it states none."""
        stored = swapped(self.upright, self.orientation)
        fits_upright, fits_stored = (drawn is None or same_shape(drawn, size) for size in (self.upright, stored))
        if drawn is not None and not fits_upright and not fits_stored:
            raise CompogenError(
                f"{self.file} is {self.upright[1]} x {self.upright[0]}, and its annotation is for "
                f"{drawn[1]} x {drawn[0]}. Use the picture that was annotated."
            )
        if fits_upright != fits_stored:
            return 1 if fits_upright else self.orientation
        if self.orientation != 1 and self.drawn_on is None:
            self.remarks.append(
                f"Warning: {{images}} had the EXIF orientation {self.orientation}, such as {{file}}, and annotations "
                "that fit with or without it. They are taken to be drawn on the upright picture. If "
                "`compogen data show` draws them off their objects, import again with --drawn-on stored."
            )
        return self.orientation if self.drawn_on == "stored" else 1

    def open_mask(self, file: Path) -> Image.Image:
        """A stack of images has a stack of masks, page for page."""
        stack, page = file_and_page(self.file)
        if len(masks := pages(file)) != (count := len(pages(stack))):
            raise CompogenError(f"{stack} has {counted(count, 'page')}, and {file} has {len(masks)}. Give each a mask.")
        return open_image(masks[(page or 1) - 1])

    def fitted(self, mask: np.ndarray) -> np.ndarray:
        """A mask [H, W] over the whole picture, upright and at `size`."""
        return resized(turned(mask, self.turn_needed((len(mask), mask.shape[1]))), self.size)


def swapped(size: Size, orientation: int) -> Size:
    return (size[1], size[0]) if orientation in QUARTER_TURNS else size


def turned(mask: np.ndarray, orientation: int) -> np.ndarray:
    return mask if orientation == 1 else np.array(Image.fromarray(mask).transpose(TURNS[orientation]))
