"""Reads video files one frame at a time: GIF with Pillow, and the others with PyAV."""

import struct
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from PIL import Image, ImageSequence

from compogen.data.images import MOST_PIXELS
from compogen.data.video.recording import Frame, Recording, Source
from compogen.support.errors import CompogenError
from compogen.support.extras import require

SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi"})
# FFmpeg goes by content, and some of its other formats are playlists that would make it open further files.
CONTAINERS = "mov,matroska,avi"
SECONDS_OF_SLACK = 0.5
GIF_ERRORS = (OSError, ValueError, SyntaxError, EOFError, IndexError, struct.error, Image.DecompressionBombError)


def _unreadable(path: Path, cause: object) -> CompogenError:
    return CompogenError(f"{path} is truncated, corrupt or not a video ({cause}). Copy or export it again.")


def _check_size(path: Path, width: int, height: int) -> None:
    if width * height > MOST_PIXELS:
        raise CompogenError(f"{path} has more than {MOST_PIXELS:,} pixels a frame, which is the limit. Scale it down.")


def is_animated_gif(path: Path) -> bool:
    if path.suffix.lower() != ".gif":
        return False
    try:
        with Image.open(path, formats=("GIF",)) as image:
            return bool(getattr(image, "is_animated", False))
    except GIF_ERRORS:
        return False


def _gif_frames(path: Path) -> Iterator[Frame]:
    try:
        with Image.open(path, formats=("GIF",)) as image:
            for picture in ImageSequence.Iterator(image):
                _check_size(path, *picture.size)
                yield Frame((picture.convert("RGBA"),))
    except GIF_ERRORS as error:
        raise _unreadable(path, error) from error


def _as_shown(frame: Any, pixel_shape: float) -> Image.Image:
    """The picture as a player shows it: with square pixels, and turned upright."""
    picture: Image.Image = frame.to_image()
    if pixel_shape != 1 and 0.1 < pixel_shape < 10:
        picture = picture.resize((max(1, round(picture.width * pixel_shape)), picture.height))
    return picture.rotate(frame.rotation, expand=True) if frame.rotation else picture


def _movie_frames(path: Path) -> Iterator[Frame]:
    av = require("av", "formats", f"Reading {path}")
    options = {"format_whitelist": CONTAINERS, "protocol_whitelist": "file"}
    try:
        with av.open(str(path.absolute()), container_options=options, metadata_errors="ignore") as container:
            if not container.streams.video:
                raise _unreadable(path, "it has no picture track")
            stream, reached = container.streams.video[0], 0.0
            if stream.codec_context is None:
                raise _unreadable(path, "its codec is unknown")
            _check_size(path, stream.width, stream.height)
            for packet in container.demux():
                if packet.pts is not None:
                    reached = max(reached, float((packet.pts + (packet.duration or 0)) * packet.time_base))
                if packet.stream.index != stream.index:
                    continue
                for frame in packet.decode():
                    if packet.is_corrupt or frame.is_corrupt:
                        raise _unreadable(path, "a frame is damaged")
                    yield Frame((_as_shown(frame, float(stream.sample_aspect_ratio or 1)),))
            # A file that is cut between two frames ends without an error.
            promised = (container.duration or 0) / av.time_base
            if reached < promised - SECONDS_OF_SLACK - 1 / float(stream.average_rate or 1):
                raise _unreadable(path, f"it ends after {reached:.1f} of {promised:.1f} seconds")
    except av.FFmpegError as error:
        raise _unreadable(path, error.strerror) from error


def read_video_files(paths: Sequence[Path]) -> Source:
    readers = [_gif_frames if path.suffix.lower() == ".gif" else _movie_frames for path in paths]
    return Source(
        "video files", [Recording(path, partial(read, path)) for path, read in zip(paths, readers, strict=True)]
    )
