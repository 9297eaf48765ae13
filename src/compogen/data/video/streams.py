"""A video file or a folder of frames, read a frame at a time. Importing, segmenting and predicting all read here."""

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, reduce
from pathlib import Path

from PIL import Image, ImageSequence

from compogen.data.io.images import deep_levels, list_images, open_image, pad_to_fit, read_rgb, upright_rgb
from compogen.data.io.pixels import FILL, Levels
from compogen.data.store.annotations import Size
from compogen.data.video import movies
from compogen.data.video.sequences import frames_and_masks, show_motion
from compogen.support.errors import CompogenError
from compogen.support.files import PathLike

GIF_ERRORS = (OSError, ValueError, SyntaxError, EOFError, IndexError, struct.error, Image.DecompressionBombError)
GIF_MILLISECONDS = 100  # for which browsers show a frame that asks for 10 or fewer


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
    size: Size  # (H, W) of every picture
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
    scan, decode = (_scan_gif, _gif_pictures) if is_gif(path) else (movies.scan, movies.pictures)
    length, rate = scan(path)
    pictures = partial(decode, path, rate)
    if (first := next(pictures(), None)) is None:
        raise movies.unreadable(path, "it has no frames")
    return Video(path, (first[0].height, first[0].width), rate, length, pictures)


def is_video_file(file: Path) -> bool:
    """Whether it is named as a movie, or is a GIF that moves."""
    if not is_gif(file):
        return file.suffix.lower() in movies.SUFFIXES
    try:
        with _opened_gif(file) as image:
            return bool(getattr(image, "is_animated", False))
    except CompogenError:
        return False


def is_frame_folder(folder: Path) -> bool:
    """Whether the pictures that lie directly in it seem to follow one another in time."""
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
        raise CompogenError(f"{folder} holds no frames. Give the folder in which the pictures of one video lie.")
    width, height = open_image(files[0]).size

    def pictures() -> Iterator[tuple[Image.Image, float]]:
        for index, (file, picture) in enumerate(zip(files, read_frames(files), strict=True)):
            if picture.size != (width, height):
                raise CompogenError(
                    f"{file} is {picture.width} x {picture.height}, and {files[0].name} is {width} x {height}. "
                    "Give a video's frames one size, or use --kind images."
                )
            yield picture, index / movies.ASSUMED_RATE

    return Video(folder, (height, width), movies.ASSUMED_RATE, len(files), pictures, files)


@contextmanager
def _opened_gif(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=("GIF",)) as image:
            movies.check_size(path, *image.size)
            yield image
    except GIF_ERRORS as error:
        raise movies.unreadable(path, error) from error


def _seconds_shown(frame: Image.Image) -> float:
    asked = frame.info.get("duration", 0)
    return float(asked if asked > 10 else GIF_MILLISECONDS) / 1000


def _scan_gif(path: Path) -> tuple[int, float]:
    with _opened_gif(path) as image:
        seconds = []
        for frame in ImageSequence.Iterator(image):
            movies.check_size(path, *frame.size)
            frame.load()
            seconds.append(_seconds_shown(frame))
    return len(seconds), len(seconds) / sum(seconds)


def _gif_pictures(path: Path, rate: float) -> Iterator[tuple[Image.Image, float]]:
    time = 0.0
    with _opened_gif(path) as image:
        for frame in ImageSequence.Iterator(image):
            yield upright_rgb(frame.convert("RGBA")), time
            time += _seconds_shown(frame)
