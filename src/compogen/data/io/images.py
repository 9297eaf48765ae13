"""Reads image files as people save them. Importing and predicting both prepare an image here, and so agree."""

import io
import os
import re
import struct
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from pi_heif import register_heif_opener
from PIL import ExifTags, Image, ImageSequence, PngImagePlugin

from compogen.data.io.pixels import FILL, Levels, as_pixels, is_deep_grey, profile_transform, to_rgb
from compogen.support.errors import CompogenError, counted
from compogen.support.files import PathLike
from compogen.support.progress import say

SUFFIXES = frozenset(re.findall(r"\S+", """.png .jpg .jpeg .jpe .jfif .heic .heif .hif .avif .webp .bmp .gif .tif .tiff
    .ppm .pgm .pbm .pnm"""))  # fmt: skip
# Pillow goes by content, not by suffix, and some of its other formats start outside programs.
FORMATS = ("PNG", "JPEG", "AVIF", "HEIF", "WEBP", "BMP", "GIF", "TIFF", "PPM")
# Cameras' raw files, medical and scientific images, other graphics, and rarer videos.
UNREAD_SUFFIXES = frozenset(re.findall(r"\S+", """.3fr .arw .cr2 .cr3 .crw .dng .erf .iiq .kdc .mos .mrw .nef .nrw .orf
    .pef .raf .raw .rw2 .rwl .sr2 .srw .x3f .dcm .dicom .ima .nii .nrrd .mha .mhd .mrc .czi .lif .lsm .nd2 .oib .svs
    .ndpi .mrxs .dm3 .dm4 .fit .fits .fts .jxl .jxr .jp2 .j2k .jpf .jpx .svg .eps .pdf .psd .psb .xcf .exr .hdr .pfm
    .tga .dds .pcx .qoi .ico .apng .mpo .flv .mxf"""))  # fmt: skip
IMAGE_START = re.compile(rb"\xff\xd8\xff|\x89PNG|II\*\0|MM\0\*|RIFF....WEBP|.{128}DICM", re.DOTALL)
PAGE = re.compile(r"(.*\.tiff?)#([1-9][0-9]{0,8})", re.IGNORECASE | re.DOTALL)
LOSSY_SUFFIXES = frozenset({".jpg", ".jpeg", ".jfif", ".heic", ".heif", ".avif"})
MOST_PIXELS = 120_000_000
READ_ERRORS = OSError, ValueError, SyntaxError, EOFError, TypeError, RuntimeError, struct.error
TURNS = {  # that make an image upright, by its EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

register_heif_opener()
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY  # profiles and editing histories pass its 1 MiB


def natural_key(path: PathLike) -> tuple[list[str | int], str]:
    """A sort key that puts `frame2` before `frame10`."""
    text = Path(path).as_posix()
    parts = re.split(r"([0-9]{1,255})", text.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], text


def is_junk(name: str) -> bool:
    """Whether a file or folder is hidden, or was left by an operating system or an office program."""
    return name.startswith((".", "~$")) or name.casefold() in ("__macosx", "thumbs.db", "desktop.ini", "lost+found")


def walk_files(path: Path) -> Iterator[Path]:
    """Links to folders are followed, as people assemble datasets from them, but each folder is entered once."""
    if not path.is_dir():
        yield path
        return
    waiting, entered = [path], set()
    while waiting:  # `os.walk` recurses, and passes over a folder that it cannot read
        folder = waiting.pop()
        try:
            status = folder.stat()
            identity = (status.st_dev, status.st_ino) if status.st_ino else folder.resolve()
            entries = [] if identity in entered else [one for one in os.scandir(folder) if not is_junk(one.name)]
        except OSError as error:
            raise CompogenError(f"{folder} cannot be listed ({error.strerror}). Mend it, or move it away.") from error
        entered.add(identity)
        inner = {one.name for one in entries if os.path.isdir(one)}  # noqa: PTH112
        waiting += (folder / name for name in sorted(inner, reverse=True))
        yield from (folder / one.name for one in entries if one.name not in inner)


def say_unread_images(files: Iterable[Path]) -> None:
    """Scanners name DICOM files by a number alone, so a file with no real suffix is known by its first bytes."""

    def is_unread(file: Path) -> bool:
        if not re.search("[a-z]", file.suffix.lower()) and file.is_file():
            with suppress(OSError), file.open("rb") as content:
                return bool(IMAGE_START.match(content.read(132)))
        return Path(file.name.lower().removesuffix(".gz")).suffix in UNREAD_SUFFIXES

    if unread := sorted(filter(is_unread, files)):
        kinds = ", ".join(sorted({file.suffix.lower() if file.suffix[1:2].isalpha() else "none" for file in unread}))
        say(
            f"Left out {counted(len(unread), 'file')} with a suffix that is not read ({kinds}), such as {unread[0]}. "
            "Convert images to .png or .jpg, and videos to .mp4."
        )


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


def pages(file: Path) -> list[Path]:
    """`stack.tif#1`, `stack.tif#2` and so on, which every reader here opens. A file of one image is itself."""
    count = 1
    with suppress(*READ_ERRORS, Image.DecompressionBombError):  # whoever reads it says so
        count = len(_page_starts(file)) if file.suffix.lower() in (".tif", ".tiff") else 1
    return [file.with_name(f"{file.name}#{page}") for page in range(1, count + 1)] if count > 1 else [file]


def file_and_page(path: Path) -> tuple[Path, int | None]:
    match = PAGE.fullmatch(path.name)
    return (path.with_name(match[1]), int(match[2])) if match else (path, None)


def _page_starts(file: Path) -> list[int]:
    return _scan_tiff(file.absolute(), (status := file.stat()).st_mtime_ns, status.st_size)


@lru_cache(maxsize=8)
def _scan_tiff(file: Path, *_stamp: int) -> list[int]:
    """Thumbnails, smaller copies and transparency masks are not pages."""
    with warnings.catch_warnings(action="ignore"), Image.open(file, formats=("TIFF",)) as image:
        frames: Iterable[Any] = ImageSequence.Iterator(image)
        tags = [(frame.tag_v2.get(ExifTags.Base.NewSubfileType, 0), frame.tag_v2.offset) for frame in frames]
    return [start for kind, start in tags if not kind & 0b101] or [tags[0][1]]


class _TiffPage(io.FileIO):
    """A TIFF whose header points at one page. Seeking would read the tags of all earlier pages again each time."""

    def __init__(self, file: Path, page: int | None) -> None:
        starts = _page_starts(file)
        if (page is None and len(starts) > 1) or (page or 1) > len(starts):
            raise CompogenError(
                f"{file} has {counted(len(starts), 'page')}, and one image is needed here. Save each page as a file."
            )
        super().__init__(file)
        head = super().read(8)
        width = 8 if b"+" in head[2:4] else 4  # BigTIFF's offsets are wider
        self.head = head[:width] + starts[(page or 1) - 1].to_bytes(width, "little" if head[:2] == b"II" else "big")

    def read(self, size: int | None = -1) -> bytes:
        head, content = self.head[self.tell() :], super().read(size)
        return head[: len(content)] + content[len(head) :]


@contextmanager
def _opened(path: PathLike | BinaryIO) -> Iterator[Image.Image]:
    too_large = f"{path} has more than {MOST_PIXELS:,} pixels, which is the limit. Scale it down."
    file, page = file_and_page(Path(path)) if isinstance(path, str | os.PathLike) else (path, None)
    if isinstance(file, Path) and file.suffix.lower() in UNREAD_SUFFIXES:  # a raw file would open as its thumbnail
        raise CompogenError(f"{path} is not a readable image, as {file.suffix} is not read. Convert it to PNG or JPEG.")
    try:
        # The warnings are about size, which is checked here, and about damaged EXIF tags.
        with warnings.catch_warnings(action="ignore"), ExitStack() as files:
            image: Any = files.enter_context(Image.open(file, formats=FORMATS))
            if image.format == "TIFF" and isinstance(file, Path) and (page or image.is_animated):
                image = Image.open(files.enter_context(_TiffPage(file, page)), formats=FORMATS)
            if image.width * image.height > MOST_PIXELS:
                raise CompogenError(too_large)
            yield image
    except Image.DecompressionBombError:
        raise CompogenError(too_large) from None
    except FileNotFoundError:
        raise CompogenError(f"{path} does not exist. Check its name.") from None
    except READ_ERRORS as error:
        raise CompogenError(f"{path} is not a readable image ({error}). Save it again as PNG or JPEG.") from error


def _orientation(image: Image.Image) -> int:
    with suppress(*READ_ERRORS):  # damaged EXIF does not spoil the pixels
        if (tag := image.getexif().get(ExifTags.Base.Orientation)) in TURNS:
            return int(tag)
    return 1


def _upright(image: Image.Image) -> Image.Image:
    """Pillow's `exif_transpose` also writes all the other tags again, and fails on an ill-typed one."""
    image.load()  # which turns a TIFF
    upright = image.copy() if (turn := TURNS.get(_orientation(image))) is None else image.transpose(turn)
    upright.info = {key: image.info[key] for key in ("icc_profile", "transparency") if key in image.info}
    return upright


def _is_deep_colour(image: Any) -> bool:
    if image.format == "TIFF":
        return image.mode in ("RGB", "RGBA") and 16 in image.tag_v2.get(ExifTags.Base.BitsPerSample, ())
    return image.mode in ("RGB", "RGBA") and any(re.search(";16B|65535", str(tile.args)) for tile in image.tile)


def _deep_colour(image: Any) -> np.ndarray:
    """[H, W, 3 or 4]. Pillow keeps only the top 8 of 16 bits, where 12-bit data is nearly black."""
    import cv2  # only now, as other images need no OpenCV

    file = image.fp
    content = np.frombuffer(file.getbuffer(), np.uint8) if isinstance(file, io.BytesIO) else np.memmap(file, mode="c")
    if isinstance(file, _TiffPage):
        content[: len(file.head)] = list(file.head)  # in memory only
    is_planar = image.format == "TIFF" and image.tag_v2.get(ExifTags.Base.PlanarConfiguration) == 2
    if is_planar or (values := cv2.imdecode(content, cv2.IMREAD_UNCHANGED)) is None:
        raise ValueError("its 16-bit colours are damaged, or stored in separate planes")
    return values[..., [2, 1, 0, 3][: values.shape[2]]]


def open_image(path: PathLike | BinaryIO, levels: Levels | None = None) -> Image.Image:
    """The file's pixels in their own mode, turned upright. Deep colour has no mode, and is scaled by `levels`."""
    with _opened(path) as image:
        if not _is_deep_colour(image):
            return _upright(image)
        values = _deep_colour(image)
        scaled = (levels or Levels.of(values)).to_8_bits(values[..., :3])
        if values.shape[2] == 4:
            scaled.putalpha(Levels.of(values[..., 3]).to_8_bits(values[..., 3]))
        scaled.info = {key: image.info[key] for key in ("icc_profile", "exif") if key in image.info}
        return _upright(scaled)


def read_rgb(path: PathLike | BinaryIO, levels: Levels | None = None) -> Image.Image:
    """`read_image`, on the scale of the set that the image belongs to."""
    return to_rgb(open_image(path, levels), levels)


class Header(NamedTuple):
    orientation: int  # EXIF's, where 1 is upright
    is_plain: bool  # an upright, opaque JPEG or PNG in 8-bit sRGB
    is_ordinary_jpeg: bool  # in RGB or grey, however it is turned


def read_header(path: PathLike | BinaryIO) -> Header:
    with _opened(path) as image:
        is_rgb = image.mode == "RGB" and not image.has_transparency_data and not _is_deep_colour(image)
        is_plain, orientation = is_rgb and image.format in ("JPEG", "PNG"), _orientation(image)
        is_jpeg = image.format in ("JPEG", "MPO") and image.mode in ("RGB", "L")
        return Header(orientation, is_plain and orientation == 1 and profile_transform(image) is None, is_jpeg)


def longer_side(path: PathLike | BinaryIO) -> int:
    """Found without decoding the pixels."""
    with _opened(path) as image:
        return max(image.size)


def deep_levels(path: PathLike | BinaryIO) -> Levels | None:
    """None for an image of 8 bits, which is found without decoding it."""
    with _opened(path) as image:
        if _is_deep_colour(image):
            return Levels.of(_deep_colour(image))
        return Levels.of(np.asarray(image)) if is_deep_grey(image) else None


def read_image(path: PathLike) -> Image.Image:
    """An 8-bit sRGB image, turned upright by its EXIF tag, and grey where the file is transparent.

    Args:
        path: A PNG, JPEG, HEIC, AVIF, WebP, BMP, GIF, TIFF or PPM file. Over 8 bits, it is scaled by those it uses.

    Example:
        >>> image = compogen.data.read_image("street.jpg")
    """
    return read_rgb(path)


def upright_rgb(image: Image.Image) -> Image.Image:
    """What `read_image` gives, for an image that the caller opened."""
    return to_rgb(_upright(image))


def prepare_image(image: Image.Image | np.ndarray | PathLike, size: tuple[int, int]) -> np.ndarray:
    """The image as a dataset's frame, uint8 [H, W, 3]. One of another shape is padded with grey, never stretched.

    Args:
        image: A file, a PIL image in any mode, or an array or tensor.
        size: (H, W).

    Example:
        >>> frame = compogen.data.prepare_image(image, data.resolution)
    """
    image = read_image(image) if isinstance(image, str | os.PathLike) else image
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
    """The rows and columns that an image of the size `own` fills in a frame of `size`. Both are (H, W)."""
    scale = min(size[0] / own[0], size[1] / own[1])
    height, width = (max(1, round(side * scale)) for side in own)
    top, left = (size[0] - height) // 2, (size[1] - width) // 2
    return slice(top, top + height), slice(left, left + width)


def unpadded_place(frame: np.ndarray) -> tuple[slice, slice]:
    """The same from the pixels of a uint8 frame [H, W, C], where the image's own size is not known."""
    place = [slice(0, side) for side in frame.shape[:2]]
    if tuple(frame[-1, -1, -3:]) != FILL:
        return place[0], place[1]
    filled = (frame[..., -3] == FILL[0]) & (frame[..., -2] == FILL[1]) & (frame[..., -1] == FILL[2])
    margins = [(int(line.argmin()), int(line[::-1].argmin())) for line in (filled.all(axis=1), filled.all(axis=0))]
    for axis, (before, after) in enumerate(margins):
        # Padding is even, and on two sides only. Anything else is a grey background.
        if abs(before - after) <= 1 and not any(margins[1 - axis]):
            place[axis] = slice(before, filled.shape[axis] - after)
    return place[0], place[1]
