"""Photographs and their annotations as a dataset keeps them: encoded, end to end, and decoded one at a time."""

import io
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np
from PIL import Image

from compogen.data.io.images import open_image, read_header
from compogen.data.store.annotations import Annotation, Size, decode_annotation
from compogen.data.store.soundness import damaged
from compogen.support.errors import CompogenError

LONGEST_SIDE = 1024
Item = TypeVar("Item")


def stored_size(image: Image.Image) -> Size:
    scale = min(1, LONGEST_SIDE / max(image.size))
    return max(1, round(image.height * scale)), max(1, round(image.width * scale))


def encode_photo(image: Image.Image, file: Path | None = None) -> bytes:
    """The bytes to store for an upright RGB image: those of its `file`, where they need no change."""
    height, width = stored_size(image)
    if file is not None and image.size == (width, height) and read_header(file).is_plain:
        return file.read_bytes()
    content = io.BytesIO()
    image.resize((width, height), Image.Resampling.LANCZOS).save(content, "JPEG", quality=95, subsampling=0)
    return content.getvalue()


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
        index = range(len(self))[index]
        content = self._bytes[self._offsets[index] : self._offsets[index + 1]].tobytes()
        height, width = self.sizes[index].tolist()
        try:
            return self._decode(content, (height, width))
        except (CompogenError, ValueError, KeyError, TypeError) as error:
            raise damaged(self._folder, f"{self.name} {index} in {self.name}_bytes.npy cannot be read") from error

    def _decode(self, content: bytes, size: Size) -> Item:
        raise NotImplementedError


class Photos(_Records[Image.Image]):
    """`photos[i]` is an upright RGB image in its own shape, and `photos.sizes[i]` its (H, W)."""

    name = "photo"

    def _decode(self, content: bytes, size: Size) -> Image.Image:
        image = open_image(io.BytesIO(content))
        if (image.height, image.width) != size or image.mode != "RGB":
            raise ValueError("not the image that was stored")
        return image


class Annotations(_Records[Annotation]):
    """`annotations[i]` is the `Annotation` of photograph i at its stored size, with `counts[i]` instances."""

    name = "annotation"

    def __init__(self, folder: Path, arrays: Mapping[str, np.ndarray]) -> None:
        super().__init__(folder, arrays)
        self.counts: np.ndarray = arrays["annotation_counts"]

    def _decode(self, content: bytes, size: Size) -> Annotation:
        return decode_annotation(content, size)
