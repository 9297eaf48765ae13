"""Writes pictures, one at a time, as an MP4 that browsers play."""

from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

from PIL import Image

from compogen.support.files import replacing

LONGEST_SIDE = 1920
TICKS = 90_000  # a second
# Without B-frames and with a short look ahead, few frames wait in memory.
ENCODING = {"crf": "20", "preset": "veryfast", "bf": "0", "rc-lookahead": "5"}
BT_601, LIMITED_RANGE = 6, 1  # FFmpeg's numbers. Players guess the colours of an untagged file from its size.


class MovieWriter:
    """Made by `write_movie`."""

    def __init__(self, container: Any, rate: float) -> None:
        self._container, self._step = container, max(1, round(TICKS / rate))
        self._stream = container.add_stream("libx264", rate=Fraction(TICKS, self._step), options=ENCODING)
        self._tick: int | None = None

    def add(self, picture: Image.Image, time: float | None = None) -> None:
        """Show the picture from `time` in seconds, or else one step of the rate after the last."""
        import av

        if self._tick is None:
            self._start(picture)
        earliest, usual = (0, 0) if self._tick is None else (self._tick + 1, self._tick + self._step)
        self._tick = usual if time is None else max(earliest, round(time * TICKS))
        frame = av.VideoFrame.from_image(picture.convert("RGB"))
        frame.pts, frame.time_base = self._tick, Fraction(1, TICKS)
        self._mux(self._stream.encode(frame))

    def _start(self, picture: Image.Image) -> None:
        scale, codec = min(1, LONGEST_SIDE / max(picture.size)), self._stream.codec_context
        codec.width, codec.height = (2 * max(1, round(scale * side / 2)) for side in picture.size)  # H.264's are even
        codec.pix_fmt, codec.colorspace, codec.color_range = "yuv420p", BT_601, LIMITED_RANGE
        codec.time_base = Fraction(1, TICKS)

    def _mux(self, packets: list[Any]) -> None:
        for packet in packets:
            packet.duration = self._step  # or players drop the last frame
            self._container.mux(packet)

    def _finish(self) -> None:
        if self._tick is None:
            raise ValueError("a movie needs at least one picture")
        self._mux(self._stream.encode())


@contextmanager
def write_movie(path: Path, rate: float) -> Iterator[MovieWriter]:
    """The movie appears at `path` whole, or not at all. It has its first picture's size, up to `LONGEST_SIDE`."""
    import av  # only now, so that commands on images do not load FFmpeg

    with (
        replacing(path) as partial,
        av.open(str(partial.absolute()), "w", format="mp4", options={"movflags": "faststart"}) as container,
    ):
        writer = MovieWriter(container, rate)
        yield writer
        writer._finish()
