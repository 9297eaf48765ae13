"""Reads image files as people save them. Importing and predicting both prepare an image here, and so agree."""

import os
import re
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
from pi_heif import register_heif_opener
from PIL import ExifTags, Image, ImageOps

from compogen.data.io.grey_levels import GreyLevels, is_deep
from compogen.data.io.pixels import as_pixels
from compogen.support.errors import CompogenError
from compogen.support.files import PathLike

SUFFIXES = frozenset(".png .jpg .jpeg .jfif .heic .heif .avif .webp .bmp .gif .tif .tiff .ppm .pgm".split())  # noqa: SIM905
# Pillow goes by content, not by suffix, and some of its other formats start outside programs.
FORMATS = ("PNG", "JPEG", "AVIF", "HEIF", "WEBP", "BMP", "GIF", "TIFF", "PPM")
UNREAD_SUFFIXES = frozenset({".jxl", ".jp2", ".svg", ".psd", ".dng", ".exr"})
MOST_PIXELS = 120_000_000
FILL = (128, 128, 128)  # behind transparent pixels, and around an image of another shape

register_heif_opener()


def natural_key(path: PathLike) -> tuple[list[str | int], str]:
    """A sort key that puts `frame2` before `frame10`."""
    text = Path(path).as_posix()
    parts = re.split(r"([0-9]{1,255})", text.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], text


def is_junk(name: str) -> bool:
    """Whether a file or folder is hidden, or was left by an operating system or an office program."""
    return name.startswith((".", "~$")) or name.casefold() in ("__macosx", "thumbs.db", "desktop.ini")


def walk_files(path: Path) -> Iterator[Path]:
    """Links to folders are followed, as people assemble datasets from them, but each folder is entered once."""
    if not path.is_dir():
        yield path
    entered = set()
    for folder, subfolders, names in os.walk(path, followlinks=True):
        real = Path(folder).resolve()
        if real in entered:
            subfolders.clear()
            continue
        entered.add(real)
        subfolders[:] = sorted(name for name in subfolders if not is_junk(name))
        yield from (Path(folder, name) for name in names if not is_junk(name))


def list_images(folder: PathLike, recursive: bool = False) -> list[Path]:
    """The image files in a folder, in natural order, so `2.png` precedes `10.png`. Hidden files are left out.

    Args:
        folder: Where to look.
        recursive: Also look in its sub-folders.

    Example:
        >>> files = compogen.data.list_images("photos", recursive=True)
    """
    folder = Path(folder)
    if not folder.is_dir():
        cause = "is not a folder" if folder.exists() else "does not exist"
        raise CompogenError(f"{folder} {cause}. Give a folder of images.")
    found = walk_files(folder) if recursive else (path for path in folder.iterdir() if not is_junk(path.name))
    return sorted((path for path in found if path.suffix.lower() in SUFFIXES and not path.is_dir()), key=natural_key)


@contextmanager
def _opened(path: PathLike | BinaryIO) -> Iterator[Image.Image]:
    too_large = f"{path} has more than {MOST_PIXELS:,} pixels, which is the limit. Scale it down."
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about size, which is checked here, and about damaged EXIF tags
            with Image.open(path, formats=FORMATS) as image:
                if image.width * image.height > MOST_PIXELS:
                    raise CompogenError(too_large)
                yield image
    except Image.DecompressionBombError:
        raise CompogenError(too_large) from None
    except FileNotFoundError:
        raise CompogenError(f"{path} does not exist. Check its name.") from None
    except (OSError, ValueError, SyntaxError, EOFError, TypeError, RuntimeError, struct.error) as error:
        raise CompogenError(f"{path} is not a readable image ({error}). Save it again as PNG or JPEG.") from error


def open_image(path: PathLike | BinaryIO) -> Image.Image:
    """The file's pixels in their own mode, turned upright."""
    with _opened(path) as image:
        return ImageOps.exif_transpose(image)


@dataclass(frozen=True)
class Header:
    orientation: int  # EXIF's, where 1 is upright
    is_plain: bool  # an upright, opaque RGB JPEG or PNG


def read_header(path: PathLike | BinaryIO) -> Header:
    with _opened(path) as image:
        tag = image.getexif().get(ExifTags.Base.Orientation)
        orientation = tag if isinstance(tag, int) and 1 <= tag <= 8 else 1
        is_rgb = image.mode == "RGB" and not image.has_transparency_data
        return Header(orientation, orientation == 1 and is_rgb and image.format in ("JPEG", "PNG"))


def longer_side(path: PathLike | BinaryIO) -> int:
    """Found without decoding the pixels."""
    with _opened(path) as image:
        return max(image.size)


def grey_levels(path: PathLike | BinaryIO) -> GreyLevels | None:
    """None for an image of 8 bits, which is found without decoding it."""
    with _opened(path) as image:
        return GreyLevels.of(image) if is_deep(image) else None


def read_image(path: PathLike) -> Image.Image:
    """An 8-bit RGB image, turned upright by its EXIF tag, and grey where the file is transparent.

    Args:
        path: A PNG, JPEG, HEIC, AVIF, WebP, BMP, GIF, TIFF or PPM file. Deep grey is scaled by the bits that it uses.

    Example:
        >>> image = compogen.data.read_image("street.jpg")
    """
    return to_rgb(open_image(path))


def upright_rgb(image: Image.Image) -> Image.Image:
    """What `read_image` gives, for an image that the caller opened."""
    return to_rgb(ImageOps.exif_transpose(image))


def prepare_image(image: Image.Image | np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """The image as a dataset's frame, uint8 [H, W, 3]. One of another shape is padded with grey, never stretched.

    Args:
        image: A PIL image in any mode, or an array or tensor.
        size: (H, W).

    Example:
        >>> frame = compogen.data.prepare_image(image, data.resolution)
    """
    image = image if isinstance(image, Image.Image) else Image.fromarray(as_pixels(image))
    return np.array(pad_to_fit(upright_rgb(image), size, Image.Resampling.BICUBIC, FILL))


def pad_to_fit(
    image: Image.Image, size: tuple[int, int], resample: Image.Resampling, fill: int | tuple[int, int, int]
) -> Image.Image:
    """Scale the image until it just fits `size` = (H, W), and centre it."""
    height, width = size
    rows, columns = fitted_place((image.height, image.width), size)
    inner = image.resize((columns.stop - columns.start, rows.stop - rows.start), resample)
    canvas = Image.new(image.mode, (width, height), fill)
    canvas.paste(inner, (columns.start, rows.start))
    return canvas


def fitted_place(own: tuple[int, int], size: tuple[int, int]) -> tuple[slice, slice]:
    """The rows and columns that a picture of the size `own` fills in a frame of `size`. Both are (H, W)."""
    scale = min(size[0] / own[0], size[1] / own[1])
    height, width = (max(1, round(side * scale)) for side in own)
    top, left = (size[0] - height) // 2, (size[1] - width) // 2
    return slice(top, top + height), slice(left, left + width)


def to_rgb(image: Image.Image, levels: GreyLevels | None = None) -> Image.Image:
    """`levels` are those of the set that the image belongs to."""
    if is_deep(image):  # Pillow would clip it to 255
        image = (levels or GreyLevels.of(image)).to_8_bits(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, FILL), image.convert("RGBA"))
    return image.convert("RGB")
