"""Pictures as a program holds them: paths, PIL images, arrays and tensors."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, Union

import numpy as np
from PIL import Image

from compogen.data.io.finding import find_images
from compogen.data.io.images import longer_side, pages, read_image, say_unread_images, upright_rgb, walk_files
from compogen.data.io.pixels import as_pixels
from compogen.data.store.photos import LONGEST_SIDE
from compogen.support.errors import CompogenError
from compogen.support.files import PathLike

if TYPE_CHECKING:
    from torch import Tensor

Picture: TypeAlias = Union[PathLike, Image.Image, np.ndarray, "Tensor"]


def image_files(paths: Sequence[Path]) -> list[Path]:
    """Each file, and the images in and under each folder. All are opened, so that a wrong one costs no waiting."""
    if not paths:
        raise CompogenError("No images were given.")
    files = []
    for path in paths:
        if path.is_dir():
            say_unread_images(walk_files(path))
        files += (page for file in (find_images(path) if path.is_dir() else [path]) for page in pages(file))
    for file in files:
        longer_side(file)
    return files


def each(pictures: Picture | Iterable[Picture]) -> Iterator[Picture]:
    """One picture or several."""
    is_one = isinstance(pictures, str | os.PathLike | Image.Image) or getattr(pictures, "ndim", 4) < 4
    count = 0
    for picture in pictures if isinstance(pictures, Iterable) and not is_one else [pictures]:
        count += 1
        yield picture  # type: ignore[misc]
    if not count:
        raise CompogenError("No images were given.")


def listed(pictures: Picture | Iterable[Picture]) -> Iterator[Picture]:
    """With each folder's images in its place."""
    for picture in each(pictures):
        yield from image_files([Path(picture)]) if isinstance(picture, str | os.PathLike) else [picture]


def as_images(pictures: Picture | Iterable[Picture]) -> Iterator[Image.Image]:
    return map(as_image, listed(pictures))


def as_image(picture: Picture) -> Image.Image:
    """An upright RGB image."""
    if isinstance(picture, str | os.PathLike):
        return read_image(picture)
    if isinstance(picture, Image.Image) and 0 in picture.size:
        raise CompogenError(f"An image has no pixels: its size is {picture.width} x {picture.height}.")
    return upright_rgb(picture if isinstance(picture, Image.Image) else Image.fromarray(as_pixels(picture)))


def reduced(picture: Image.Image) -> Image.Image:
    """At no more than a dataset would store."""
    if (scale := LONGEST_SIDE / max(picture.size)) >= 1:
        return picture
    width, height = (max(1, round(scale * side)) for side in picture.size)
    return picture.resize((width, height), Image.Resampling.LANCZOS, reducing_gap=3)
