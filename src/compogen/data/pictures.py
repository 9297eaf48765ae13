"""Pictures as a program holds them: paths, PIL images, arrays and tensors."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, Union

import numpy as np
from PIL import Image

from compogen.data.finding import find_images
from compogen.data.images import longer_side, read_image, upright_rgb
from compogen.support.errors import CompogenError
from compogen.support.files import PathLike

if TYPE_CHECKING:
    from torch import Tensor

Picture: TypeAlias = Union[PathLike, Image.Image, np.ndarray, "Tensor"]
CHANNELS = 1, 3, 4
FORMS = "a path, a PIL image, or an array or tensor [H, W], [H, W, 3] or [3, H, W]"


def image_files(paths: Sequence[Path]) -> list[Path]:
    """Each file, and the images in and under each folder. All are opened, so that a wrong one costs no waiting."""
    if not paths:
        raise CompogenError("No images were given.")
    files = []
    for path in paths:
        if not path.exists():
            raise CompogenError(f"{path} does not exist. Check its name.")
        files += find_images(path) if path.is_dir() else [path]
    for file in files:
        longer_side(file)
    return files


def listed(pictures: Picture | Iterable[Picture]) -> Iterator[Picture]:
    """One picture or several, with each folder's images in its place."""
    is_one = isinstance(pictures, str | os.PathLike | Image.Image) or getattr(pictures, "ndim", 4) < 4
    count = 0
    for picture in pictures if isinstance(pictures, Iterable) and not is_one else [pictures]:
        count += 1
        yield from image_files([Path(picture)]) if isinstance(picture, str | os.PathLike) else [picture]  # type: ignore[misc]
    if not count:
        raise CompogenError("No images were given.")


def as_images(pictures: Picture | Iterable[Picture]) -> Iterator[Image.Image]:
    return map(as_image, listed(pictures))


def as_image(picture: Picture) -> Image.Image:
    """An upright RGB image."""
    if isinstance(picture, str | os.PathLike):
        return read_image(picture)
    if isinstance(picture, Image.Image) and 0 in picture.size:
        raise CompogenError(f"An image has no pixels: its size is {picture.width} x {picture.height}.")
    return upright_rgb(picture if isinstance(picture, Image.Image) else Image.fromarray(_pixels(picture)))


def _pixels(picture: Any) -> np.ndarray:
    if hasattr(picture, "detach"):
        picture = (picture.float() if picture.is_floating_point() else picture).detach().cpu().numpy()
    if not isinstance(picture, np.ndarray):
        raise CompogenError(f"An image must be {FORMS}, and not {type(picture).__name__}.")
    pixels = picture[..., None] if picture.ndim == 2 else picture
    if pixels.ndim == 3 and pixels.shape[2] not in CHANNELS:
        pixels = np.moveaxis(pixels, 0, 2)
    if pixels.ndim != 3 or pixels.shape[2] not in CHANNELS or not pixels.size:
        raise CompogenError(f"An image must be {FORMS}, and this has the shape {list(picture.shape)}.")
    top = 1 if pixels.dtype.kind in "fb" else 255
    # Resizing a float image can overshoot its range a little.
    if pixels.dtype.kind not in "fbiu" or not ((pixels >= -0.01 * top) & (pixels <= 1.01 * top)).all():
        raise CompogenError(
            f"An image's values must be integers from 0 to 255, or floats from 0 to 1. These are {pixels.dtype}, "
            "and outside that range. Scale them, and undo any normalisation."
        )
    pixels = pixels if pixels.dtype == np.uint8 else np.rint(pixels * (255 / top)).clip(0, 255).astype(np.uint8)
    return pixels[..., 0] if pixels.shape[2] == 1 else pixels
