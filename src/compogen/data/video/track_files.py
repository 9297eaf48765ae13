"""One video's part of a mask folder: its masks, an overlay video, and its tracks in MOT's text format."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from compogen.data.io.mask_folder import OVERLAY_SIDE, MaskFolder
from compogen.data.io.overlays import at_side, overlay
from compogen.data.io.tables import write_table
from compogen.data.store.annotations import windows
from compogen.data.video.streams import Moment, Video
from compogen.support.files import replacing

SMALLEST_OVERLAY = 512
AddFrame = Callable[..., None]
LONGEST_SIDE = 1920
TICKS = 90_000  # a second
# Without B-frames and with a short look ahead, few frames wait in memory.
ENCODING = {"crf": "20", "preset": "veryfast", "bf": "0", "rc-lookahead": "5"}
BT_601, LIMITED_RANGE = 6, 1  # FFmpeg's numbers. Players guess the colours of an untagged file from its size.


@contextmanager
def track_files(masks: MaskFolder, video: Video, rollout: Iterable[Image.Image] = ()) -> Iterator[AddFrame]:
    """Yield a function of each moment, its slots [H, W], and the track in each slot, or None if they are the same.

    It also takes any confidence of each slot. `rollout` is read after the last moment, and any images in it
    become a second video.
    """
    place = video.path.resolve()
    folder = masks.subfolder(place.name if place.is_dir() else place.stem)
    columns = {"overlay": f"{folder.name}/overlay.mp4", "tracks": f"{folder.name}/tracks.txt"}
    side = min(OVERLAY_SIDE, max(SMALLEST_OVERLAY, *video.size))
    spans: dict[int, list[int]] = {}  # by track: its slot, and its first and last frame

    def add(
        moment: Moment, mask: np.ndarray, tracks: Mapping[int, int] | None, sure: Mapping[int, float] | None = None
    ) -> None:
        mask = mask.astype(np.min_scalar_type(mask.max()), copy=False)
        by_slot = None if sure is None else [sure.get(slot, 0) for slot in range(1, int(mask.max()) + 1)]
        name = f"{folder.name}/{moment.index:05d}"
        masks.reserve_frame(str(moment.file), moment.index, name, columns)(mask, moment.picture, by_slot)
        movie.add(overlay(at_side(moment.picture, side), mask), moment.time)
        for slot, (left, top, right, bottom) in windows(mask).items():
            track, confidence = slot if tracks is None else tracks[slot], f"{sure[slot]:.4f}" if sure else 1
            box = f"{left + 1},{top + 1},{right - left},{bottom - top}"  # MOT counts frames and pixels from 1
            text.write(f"{moment.index + 1},{track},{box},{confidence},-1,-1,-1\n")
            spans.setdefault(track, [slot, moment.index, 0])[2] = moment.index

    with write_movie(folder / "overlay.mp4", video.rate) as movie, (folder / "tracks.txt").open("w") as text:
        yield add
    rows = ([track, *span] for track, span in spans.items())
    write_table(folder / "slots.csv", ["track", "slot", "first_frame", "last_frame"], rows)
    if pictures := [at_side(picture, side) for picture in rollout]:
        with write_movie(folder / "rollout.mp4", video.rate) as movie:
            for picture in pictures:
                movie.add(picture)


class MovieWriter:
    """Made by `write_movie`."""

    def __init__(self, container: Any, rate: float) -> None:
        self._container, self._step = container, max(1, round(TICKS / rate))
        self._stream = container.add_stream("libx264", rate=Fraction(TICKS, self._step), options=ENCODING)
        self._tick: int | None = None

    def add(self, picture: Image.Image, time: float | None = None) -> None:
        """Show the image from `time` in seconds, or else one step of the rate after the last."""
        import av

        if self._tick is None:
            self._start(picture)
        earliest, usual = (0, 0) if self._tick is None else (self._tick + 1, self._tick + self._step)
        self._tick = usual if time is None else max(earliest, round(time * TICKS))
        frame = av.VideoFrame.from_ndarray(np.asarray(picture.convert("RGB")))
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
            raise ValueError("a movie needs at least one image")
        self._mux(self._stream.encode())


@contextmanager
def write_movie(path: Path, rate: float) -> Iterator[MovieWriter]:
    """The movie appears at `path` whole, or not at all. It has its first image's size, up to `LONGEST_SIDE`."""
    import av  # only now, so that commands on images do not load FFmpeg

    with (
        replacing(path) as partial,
        av.open(str(partial.absolute()), "w", format="mp4", options={"movflags": "faststart"}) as container,
    ):
        writer = MovieWriter(container, rate)
        yield writer
        writer._finish()
