"""Decodes movie files with PyAV, into the pictures that a player shows."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from compogen.data.io.images import MOST_PIXELS
from compogen.support.errors import CompogenError

SUFFIXES = frozenset(".mp4 .m4v .mov .3gp .mkv .webm .avi .mpg .mpeg .mts .m2ts .wmv .ogv".split())  # noqa: SIM905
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


def unreadable(path: Path, cause: object) -> CompogenError:
    return CompogenError(f"{path} is truncated, corrupt or not a video ({cause}). Copy or export it again.")


def check_size(path: Path, width: int, height: int) -> None:
    if width * height > MOST_PIXELS:
        raise CompogenError(f"{path} has more than {MOST_PIXELS:,} pixels a frame, which is the limit. Scale it down.")


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, Any]]:
    """The container and its picture track."""
    import av  # only now, so that commands on images do not load FFmpeg

    try:
        with av.open(str(path.absolute()), container_options=OPTIONS, metadata_errors="ignore") as container:
            if not container.streams.video:
                raise unreadable(path, "it has no picture track")
            stream = container.streams.video[0]
            if stream.codec_context is None:
                raise unreadable(path, "its codec is unknown")
            check_size(path, stream.width, stream.height)
            yield container, stream
    except av.FFmpegError as error:
        raise unreadable(path, error.strerror) from error


def scan(path: Path) -> tuple[int, float]:
    """The count of frames and their mean rate, from one pass that decodes nothing."""
    count, first, last, reached = 0, math.inf, -math.inf, 0.0
    with _opened(path) as (container, stream):
        for packet in container.demux():
            is_frame = packet.stream.index == stream.index and packet.size and not packet.is_discard
            if is_frame and packet.is_corrupt:
                raise unreadable(path, f"frame {count} is damaged")
            count += bool(is_frame)
            if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
                time = float(stamp * packet.time_base)
                reached = max(reached, time + float((packet.duration or 0) * packet.time_base))
                first, last = (min(first, time), max(last, time)) if is_frame else (first, last)
        rate = (count - 1) / (last - first) if last > first else float(stream.average_rate or ASSUMED_RATE)
        # A file that is cut between two frames ends without an error.
        promised = (container.duration or 0) / 1e6
        if reached < promised - SECONDS_OF_SLACK - 1 / rate:
            raise unreadable(path, f"it ends after {reached:.1f} of {promised:.1f} seconds")
    return count, rate


def pictures(path: Path, rate: float) -> Iterator[tuple[Image.Image, float]]:
    """Each picture with its time. `rate` times those whose own stamp is missing or out of order."""
    with _opened(path) as (container, stream):
        pixel_shape, time = float(stream.sample_aspect_ratio or 1), 0.0
        for index, frame in enumerate(container.decode(stream)):
            if frame.is_corrupt:
                raise unreadable(path, f"frame {index} is damaged")
            if not index:
                start, turn = frame.time or 0.0, _turn(frame)
            else:
                time = frame.time - start if frame.time is not None and frame.time - start > time else time + 1 / rate
            width = max(1, round(frame.width * pixel_shape)) if 0.1 < pixel_shape < 10 else frame.width
            check_size(path, width, frame.height)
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
    return np.rint(255 * np.where(light < 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)).astype(
        np.uint8
    )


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
