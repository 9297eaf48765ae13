"""A video file or a folder of frames, read a frame at a time. Importing, segmenting and predicting all read here."""

import math
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial, reduce
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageSequence

from compogen.data.io.images import MOST_PIXELS, deep_levels, list_images, pad_to_fit, read_rgb, upright_rgb
from compogen.data.io.pixels import FILL, Levels
from compogen.data.store.annotations import Size
from compogen.data.video.sequences import frames_and_masks, show_motion
from compogen.support.errors import CompogenError
from compogen.support.files import PathLike

GIF_ERRORS = (OSError, ValueError, SyntaxError, EOFError, IndexError, struct.error, Image.DecompressionBombError)
GIF_MILLISECONDS = 100  # for which browsers show a frame that asks for 10 or fewer
MOVIE_SUFFIXES = frozenset(".mp4 .m4v .mov .3gp .mkv .webm .avi .mpg .mpeg .mts .m2ts .wmv .ogv".split())  # noqa: SIM905
# FFmpeg goes by content, and some of its other formats are playlists that would make it open further files.
OPTIONS = {"format_whitelist": "mov,matroska,avi,mpeg,mpegts,asf,ogg", "protocol_whitelist": "file"}
ASSUMED_RATE = 24.0  # frames a second, where nothing says
SECONDS_OF_SLACK = 0.5
PQ, HLG, BT_2020 = 16, 18, 9  # FFmpeg's numbers
WHITE_NITS, KNEE = 203, 0.6  # the reference white of ITU-R BT.2408, and the share of it that is not compressed
TO_BT_709: dict[int, Any] = {  # by primaries: BT.709's own, BT.2020's and Display P3's
    1: np.eye(3, dtype=np.float32),
    BT_2020: np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], "f"),
    12: np.array([[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]], "f"),
}
# By whether the axes are swapped, and then whether x and y are reversed.
TURNS = {
    (False, True, False): Image.Transpose.FLIP_LEFT_RIGHT,
    (False, False, True): Image.Transpose.FLIP_TOP_BOTTOM,
    (False, True, True): Image.Transpose.ROTATE_180,
    (True, False, False): Image.Transpose.TRANSPOSE,
    (True, True, False): Image.Transpose.ROTATE_270,
    (True, False, True): Image.Transpose.ROTATE_90,
    (True, True, True): Image.Transpose.TRANSVERSE,
}


@dataclass(frozen=True)
class Moment:
    picture: Image.Image  # RGB, upright and with square pixels
    index: int
    time: float  # seconds since the first frame, always rising
    file: Path  # the video, or this frame's own file


@dataclass(frozen=True)
class Video:
    """Made by `open_video`. It holds no frames, and can be iterated over any number of times."""

    path: Path
    size: Size  # (H, W) of every image
    rate: float  # frames a second: the mean where it varies, and assumed for a folder
    length: int  # counted without decoding, so a movie can yield a few frames fewer
    pictures: Callable[[], Iterator[tuple[Image.Image, float]]]  # with their times
    files: Sequence[Path] = ()  # of a folder's frames

    def __iter__(self) -> Iterator[Moment]:
        for index, (picture, time) in enumerate(self.pictures()):
            file = self.files[index] if self.files else self.path
            if (picture.height, picture.width) != self.size:  # as in a recorded call
                picture = pad_to_fit(picture, self.size, Image.Resampling.BICUBIC, FILL)
            yield Moment(picture, index, time, file)


def open_video(path: PathLike) -> Video:
    """A file that is cut short is refused here, before any work is spent on it."""
    path = Path(path)
    if not path.exists():
        raise CompogenError(f"{path} does not exist. Check its name.")
    if path.is_dir():
        return _open_folder(path)
    scan, decode = (_scan_gif, _gif_images) if is_gif(path) else (_scan_movie, _movie_images)
    length, rate = scan(path)
    pictures = partial(decode, path, rate)
    if (first := next(pictures(), None)) is None:
        raise _unreadable(path, "it has no frames")
    return Video(path, (first[0].height, first[0].width), rate, length, pictures)


def is_video_file(file: Path) -> bool:
    """Whether it is named as a movie, or is a GIF that moves."""
    if not is_gif(file):
        return file.suffix.lower() in MOVIE_SUFFIXES
    try:
        with _opened_gif(file) as image:
            return bool(getattr(image, "is_animated", False))
    except CompogenError:
        return False


def is_frame_folder(folder: Path) -> bool:
    """Whether the images that lie directly in it seem to follow one another in time."""
    files = list_images(folder) if folder.is_dir() else []
    return len(files) > 1 and show_motion([files])


def is_gif(path: Path) -> bool:
    return path.suffix.lower() == ".gif"


def read_frames(files: Sequence[Path]) -> Iterator[Image.Image]:
    """Frames of over 8 bits share one scale, or they would flicker."""
    levels = deep_levels(files[0]) and reduce(Levels.joined, filter(None, map(deep_levels, files)))
    return (read_rgb(file, levels) for file in files)


def _open_folder(folder: Path) -> Video:
    files = [folder / name for name in frames_and_masks([file.name for file in list_images(folder)])[0]]
    if not files:
        raise CompogenError(f"{folder} holds no frames. Give the folder in which the images of one video lie.")
    return video_of(partial(read_frames, files), len(files), files)


def video_of(read: Callable[[], Iterator[Image.Image]], length: int, files: Sequence[Path]) -> Video:
    """From still images of one size. `files` are theirs, or empty if any has none."""
    width, height = next(read()).size

    def pictures() -> Iterator[tuple[Image.Image, float]]:
        for index, picture in enumerate(read()):
            if picture.size != (width, height):
                this, first = (files[index], files[0].name) if files else (f"Frame {index}", "the first")
                raise CompogenError(
                    f"{this} is {picture.width} x {picture.height}, and {first} is {width} x {height}. "
                    "Give a video's frames one size, or use --kind images."
                )
            yield picture, index / ASSUMED_RATE

    return Video(files[0].parent if files else Path("video"), (height, width), ASSUMED_RATE, length, pictures, files)


@contextmanager
def _opened_gif(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=("GIF",)) as image:
            _check_size(path, *image.size)
            yield image
    except GIF_ERRORS as error:
        raise _unreadable(path, error) from error


def _seconds_shown(frame: Image.Image) -> float:
    asked = frame.info.get("duration", 0)
    return float(asked if asked > 10 else GIF_MILLISECONDS) / 1000


def _scan_gif(path: Path) -> tuple[int, float]:
    with _opened_gif(path) as image:
        seconds = []
        for frame in ImageSequence.Iterator(image):
            _check_size(path, *frame.size)
            frame.load()
            seconds.append(_seconds_shown(frame))
    return len(seconds), len(seconds) / sum(seconds)


def _gif_images(path: Path, rate: float) -> Iterator[tuple[Image.Image, float]]:
    time = 0.0
    with _opened_gif(path) as image:
        for frame in ImageSequence.Iterator(image):
            yield upright_rgb(frame.convert("RGBA")), time
            time += _seconds_shown(frame)


def _unreadable(path: Path, cause: object) -> CompogenError:
    return CompogenError(f"{path} is truncated, corrupt or not a video ({cause}). Copy or export it again.")


def _check_size(path: Path, width: int, height: int) -> None:
    if width * height > MOST_PIXELS:
        raise CompogenError(f"{path} has more than {MOST_PIXELS:,} pixels a frame, which is the limit. Scale it down.")


@contextmanager
def _opened_movie(path: Path) -> Iterator[tuple[Any, Any]]:
    """The container and its video stream."""
    import av  # only now, so that commands on images do not load FFmpeg

    try:
        with av.open(str(path.absolute()), container_options=OPTIONS, metadata_errors="ignore") as container:
            if not container.streams.video:
                raise _unreadable(path, "it has no video stream")
            stream = container.streams.video[0]
            if stream.codec_context is None:
                raise _unreadable(path, "its codec is unknown")
            _check_size(path, stream.width, stream.height)
            yield container, stream
    except av.FFmpegError as error:
        raise _unreadable(path, error.strerror) from error


def _scan_movie(path: Path) -> tuple[int, float]:
    """The count of frames and their mean rate, from one pass that decodes nothing."""
    count, first, last, reached = 0, math.inf, -math.inf, 0.0
    with _opened_movie(path) as (container, stream):
        for packet in container.demux():
            is_frame = packet.stream.index == stream.index and packet.size and not packet.is_discard
            if is_frame and packet.is_corrupt:
                raise _unreadable(path, f"frame {count} is damaged")
            count += bool(is_frame)
            if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
                time = float(stamp * packet.time_base)
                reached = max(reached, time + float((packet.duration or 0) * packet.time_base))
                first, last = (min(first, time), max(last, time)) if is_frame else (first, last)
        rate = (count - 1) / (last - first) if last > first else float(stream.average_rate or ASSUMED_RATE)
        # A file that is cut between two frames ends without an error.
        promised = (container.duration or 0) / 1e6
        if reached < promised - SECONDS_OF_SLACK - 1 / rate:
            raise _unreadable(path, f"it ends after {reached:.1f} of {promised:.1f} seconds")
    return count, rate


def _movie_images(path: Path, rate: float) -> Iterator[tuple[Image.Image, float]]:
    """Each image with its time. `rate` times those whose own stamp is missing or out of order."""
    with _opened_movie(path) as (container, stream):
        pixel_shape, time = float(stream.sample_aspect_ratio or 1), 0.0
        for index, frame in enumerate(container.decode(stream)):
            if frame.is_corrupt:
                raise _unreadable(path, f"frame {index} is damaged")
            if not index:
                start, turn = frame.time or 0.0, _turn(frame)
            else:
                time = frame.time - start if frame.time is not None and frame.time - start > time else time + 1 / rate
            width = max(1, round(frame.width * pixel_shape)) if 0.1 < pixel_shape < 10 else frame.width
            _check_size(path, width, frame.height)
            picture = Image.fromarray(_rgb(frame, width))
            yield picture if turn is None else picture.transpose(turn), time


def _rgb(frame: Any, width: int) -> np.ndarray:
    """HDR is tone-mapped to sRGB. FFmpeg's scaler can do that too, but takes seconds to start on each video."""
    if frame.color_trc not in (PQ, HLG):
        return frame.to_ndarray(width=width, format="rgb24")
    light = _linear_light(frame.color_trc)[frame.to_ndarray(width=width, format="rgb48le")]
    if frame.color_trc == HLG:  # from the scene's light to that of a display of 1,000 nits
        light *= 1000 * (light @ np.array([[0.2627], [0.6780], [0.0593]], "f")) ** 0.2
    light = np.maximum(light @ TO_BT_709.get(frame.color_primaries, TO_BT_709[BT_2020]).T / WHITE_NITS, 0)
    # Light up to the knee stays as it is, and the rest nears white. One factor for all channels keeps the hue.
    peak = np.maximum(np.maximum(light[..., :1], light[..., 1:2]), np.maximum(light[..., 2:], KNEE))
    light *= (1 - (1 - KNEE) ** 2 / (peak + 1 - 2 * KNEE)) / peak
    encoded = np.where(light < 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return np.rint(255 * encoded).astype(np.uint8)


@cache
def _linear_light(curve: int) -> np.ndarray:
    """For each 16-bit value, by ITU-R BT.2100: in nits for PQ, and from 0 to 1 for HLG."""
    signal = np.linspace(0, 1, 2**16, dtype=np.float32)
    if curve == HLG:
        return np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    power = signal ** (32 / 2523)
    return 10_000 * (np.maximum(power - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * power)) ** (16384 / 2610)


def _turn(frame: Any) -> Image.Transpose | None:
    """What the display matrix asks for, which may be a mirror image. It sends (x, y) to (ax + cy, bx + dy)."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return None
    a, b, _, c, d = np.frombuffer(bytes(matrix), dtype=np.int32)[:5].tolist()
    return TURNS.get((True, c < 0, b < 0) if abs(b) > abs(a) else (False, a < 0, d < 0))
