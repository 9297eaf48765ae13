"""Photographs and their annotations as a dataset keeps them: encoded, end to end, and decoded one at a time."""

import io
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np
from PIL import ExifTags, Image

from compogen.data.io.images import open_image, read_header
from compogen.data.store.annotations import Annotation, PackedAnnotation, Size
from compogen.data.store.soundness import damaged
from compogen.support.errors import CompogenError

LONGEST_SIDE = 1024
JPEG_MARKER = re.compile(rb"\xff([\xc0-\xcf\xd9-\xfe])")  # the end, or one that starts a segment
Item = TypeVar("Item")


def stored_size(image: Image.Image) -> Size:
    scale = min(1, LONGEST_SIDE / max(image.size))
    return max(1, round(image.height * scale)), max(1, round(image.width * scale))


def encode_photo(image: Image.Image, file: Path | None = None) -> bytes:
    """The bytes to store for an upright RGB image: its `file` less all metadata, where it needs no other change."""
    height, width = stored_size(image)
    if file is not None and image.size == (width, height) and read_header(file).is_plain:
        return without_metadata(file.read_bytes())
    content = io.BytesIO()
    image.resize((width, height), Image.Resampling.LANCZOS).save(content, "JPEG", quality=95, subsampling=0)
    return content.getvalue()


def exact_photo(image: Image.Image, file: Path | None) -> bytes:
    """As `encode_photo`, with no new artefacts, which an audit would take for the camera's. Shrinking hides both."""
    if max(image.size) > LONGEST_SIDE:
        return encode_photo(image)
    header = file and read_header(file)
    if file and header and (header.is_plain or header.is_ordinary_jpeg):
        kept = without_metadata(file.read_bytes())
        return kept if header.orientation == 1 else kept[:2] + _orientation_segment(header.orientation) + kept[2:]
    image.save(content := io.BytesIO(), "PNG", compress_level=1)
    return content.getvalue()


def _orientation_segment(orientation: int) -> bytes:
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return b"\xff\xe1" + (len(body := exif.tobytes()) + 2).to_bytes(2) + body


def without_metadata(content: bytes) -> bytes:
    """A PNG or JPEG with the very same pixels, and no positions or names."""
    return b"".join(_png_chunks(content) if content.startswith(b"\x89PNG") else _jpeg_segments(content))


def _png_chunks(content: bytes) -> Iterator[bytes]:
    """Those that the pixels need."""
    start, kind = 8, b""
    yield content[:start]
    while start < len(content) and kind != b"IEND":
        kind, end = content[start + 4 : start + 8], start + 12 + int.from_bytes(content[start : start + 4])
        if kind in (b"IHDR", b"IDAT", b"IEND"):
            yield content[start:end]
        start = end


def _jpeg_segments(content: bytes) -> Iterator[bytes]:
    """Those that the pixels need. JFIF's and Adobe's say how colours are coded, so their first bytes are kept."""
    yield b"\xff\xd8"
    marker = JPEG_MARKER.search(content)
    while marker and (kind := marker[1][0]) != 0xD9:  # after the end come second images, and phones' videos
        start, body = marker.start(), marker.end() + 2
        end = marker.end() + max(2, int.from_bytes(content[marker.end() : body]))
        marker = JPEG_MARKER.search(content, end)
        if kind == 0xDA:  # a scan, whose pixels reach to the next marker
            yield content[start : marker.start() if marker else None]
        elif kind < 0xE0:
            yield content[start:end]
        elif kind == 0xE0 and content.startswith(b"JFIF\0", body) and end - body >= 14:
            yield b"\xff\xe0\0\x10" + content[body : body + 12] + b"\0\0"  # a thumbnail of 0 x 0
        elif kind == 0xEE and content.startswith(b"Adobe", body) and end - body >= 12:
            yield b"\xff\xee\0\x0e" + content[body : body + 12]
    yield b"\xff\xd9"


class _Records(Generic[Item]):
    name: str

    def __init__(self, folder: Path, arrays: Mapping[str, np.ndarray]) -> None:
        self._folder = folder
        self._bytes, self._offsets = arrays[f"{self.name}_bytes"], arrays[f"{self.name}_offsets"]
        self.sizes: np.ndarray = arrays["photo_sizes"]  # [photo, 2] as H, W

    def __len__(self) -> int:
        return len(self.sizes)

    def __iter__(self) -> Iterator[Item]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> Item:
        return self._read(index, self._decode)

    def content(self, index: int) -> bytes:
        """The stored file."""
        index = range(len(self))[index]
        return self._bytes[self._offsets[index] : self._offsets[index + 1]].tobytes()

    def _read(self, index: int, decode: Callable[[bytes, Size], Item]) -> Item:
        index = range(len(self))[index]
        height, width = self.sizes[index].tolist()
        try:
            return decode(self.content(index), (height, width))
        except (CompogenError, ValueError, KeyError, TypeError) as error:
            raise damaged(self._folder, f"{self.name} {index} in {self.name}_bytes.npy cannot be read") from error

    def _decode(self, content: bytes, size: Size) -> Item:
        raise NotImplementedError


class Photos(_Records[Image.Image]):
    """`photos[i]` is an upright RGB image in its own shape, and `photos.sizes[i]` its (H, W)."""

    name = "photo"

    def _decode(self, content: bytes, size: Size) -> Image.Image:
        image = open_image(io.BytesIO(content))
        if (image.height, image.width) != size or image.mode not in ("RGB", "L"):
            raise ValueError("not the image that was stored")
        image.info.clear()  # older datasets hold colour profiles, which their frames and runs were made without
        return image if image.mode == "RGB" else image.convert("RGB")


class Annotations(_Records[Annotation]):
    """`annotations[i]` is the `Annotation` of photograph i at its stored size, with `counts[i]` instances."""

    name = "annotation"

    def __init__(self, folder: Path, arrays: Mapping[str, np.ndarray]) -> None:
        super().__init__(folder, arrays)
        self.counts: np.ndarray = arrays["annotation_counts"]

    def _decode(self, content: bytes, size: Size) -> Annotation:
        return PackedAnnotation.decode(content, size).unpacked()

    def fitted(self, index: int, size: Size) -> Annotation:
        """At another size, without holding all its instances at their own."""
        return self._read(index, lambda content, own: PackedAnnotation.decode(content, own).unpacked(size))
