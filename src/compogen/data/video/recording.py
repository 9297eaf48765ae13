"""What every reader of videos gives the importer."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from compogen.data.io.images import fitted_place, pad_to_fit, prepare_image
from compogen.data.store.annotations import PackedAnnotation, Size, resized, tracked
from compogen.support.errors import CompogenError, counted


@dataclass(frozen=True)
class VideoFrame:
    """One moment, at the size at which it was saved."""

    pictures: tuple[Image.Image, ...]  # several where frames are stacked, older first
    mask: Image.Image | None = None
    state: np.ndarray | None = None
    void: np.ndarray | None = None  # bool in the image's shape: where the truth is unknown, and the mask is 0
    file: Path | None = None  # that holds this image alone
    time: float | None = None  # in seconds

    @classmethod
    def of(cls, pixels: np.ndarray) -> "VideoFrame":
        """From uint8 [H, W, C], with three channels for each image."""
        return cls(tuple(Image.fromarray(pixels[..., start : start + 3]) for start in range(0, pixels.shape[2], 3)))

    def pixels(self, size: Size) -> np.ndarray:
        return np.concatenate([prepare_image(picture, size) for picture in self.pictures], axis=-1)

    def mask_pixels(self, size: Size) -> np.ndarray | None:
        return None if self.mask is None else np.array(pad_to_fit(self.mask, size, Image.Resampling.NEAREST, 0))

    def ignored_pixels(self, size: Size) -> np.ndarray:
        """Padding and void."""
        ignored = np.ones(size, dtype=bool)
        inner = ignored[fitted_place((self.pictures[0].height, self.pictures[0].width), size)]
        inner[:] = False if self.void is None else resized(self.void, (inner.shape[0], inner.shape[1]))
        return ignored

    def numbers(self) -> set[int]:
        """Of the objects in its mask."""
        return set() if self.mask is None else set(np.flatnonzero(self.mask.histogram()).tolist()) - {0}

    def annotation(self, size: Size, classes: Mapping[int, str]) -> PackedAnnotation | None:
        if self.mask is None:
            return None
        void = None if self.void is None else resized(self.void, size)
        tracks = tracked(resized(np.asarray(self.mask), size), void)
        return replace(PackedAnnotation.of(tracks), classes=tuple(classes.get(number, "") for number in tracks.numbers))


@dataclass(frozen=True)
class Recording:
    """One unbroken video, which is decoded only when `frames` is called."""

    path: Path
    frames: Callable[[], Iterator[VideoFrame]]
    index: int | None = None  # its place in a file that holds several
    actions: np.ndarray | None = None  # int64 [step] or float32 [step, A]
    length: int = 0  # frames, where they can be counted without decoding them
    rate: float | None = None  # frames a second
    split: str | None = None  # where the format lists it; otherwise names of folders may give it
    classes: Mapping[int, str] = field(default_factory=dict)  # by number in the masks

    def __str__(self) -> str:
        return str(self.path) if self.index is None else f"{self.path} (episode {self.index})"


@dataclass(frozen=True)
class VideoSet:
    """All the recordings of one import, with what their format says about them."""

    format: str
    recordings: list[Recording]
    properties: dict[str, Any] = field(default_factory=dict)
    keeps_photos: bool | None = False  # whether frames are also kept in their own shape; None leaves it to their size
    keeps_videos_whole: bool = True  # however few they are


def index_mask(image: Image.Image, origin: str) -> Image.Image:
    """A grey image whose values are object numbers. A palette's indices count, and its colours do not."""
    if image.mode == "P" and (image.getpalette() or [])[:3] == [255] * 3 and image.getextrema() == (0, 1):
        image = image.convert("L").point(lambda level: level > 127)  # black and white, which a program has reordered
    values = np.atleast_3d(np.asarray(image.getchannel(0) if image.mode in ("LA", "PA") else image))[..., :3]
    if (values != values[..., :1]).any() or values.min() < 0 or values.max() > 255:
        raise CompogenError(
            f"{origin} is not a mask of object numbers. Save it in grey: 0 for background, 1 to 255 for objects."
        )
    return Image.fromarray(values[..., 0].astype(np.uint8))


def decoded(recording: Recording) -> Recording:
    """The same recording, once every frame has been read."""
    check_moves(recording, sum(1 for _ in recording.frames()))
    return recording


def check_moves(recording: Recording, length: int) -> None:
    if length < 2:
        raise CompogenError(f"{recording} has {counted(length, 'frame')}, and a video needs two or more. Remove it.")
