"""One video's part of a mask folder: its masks, an overlay video, and its tracks in MOT's text format."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np
from PIL import Image
from scipy import ndimage

from compogen.data.io.mask_folder import OVERLAY_SIDE, MaskFolder
from compogen.data.io.overlays import at_side, overlay
from compogen.data.io.tables import write_table
from compogen.data.video.movie_writer import write_movie
from compogen.data.video.streams import Moment, Video

SMALLEST_OVERLAY = 512
AddFrame = Callable[[Moment, np.ndarray, Mapping[int, int] | None], None]


@contextmanager
def track_files(masks: MaskFolder, video: Video, rollout: Iterable[Image.Image] = ()) -> Iterator[AddFrame]:
    """Yield a function of each moment, its slots [H, W], and the track in each slot, or None if they are the same.

    `rollout` is read after the last moment, and any pictures in it become a second video.
    """
    place = video.path.resolve()
    folder = masks.subfolder(place.name if place.is_dir() else place.stem)
    columns = {"overlay": f"{folder.name}/overlay.mp4", "tracks": f"{folder.name}/tracks.txt"}
    side = min(OVERLAY_SIDE, max(SMALLEST_OVERLAY, *video.size))
    spans: dict[int, list[int]] = {}  # by track: its slot, and its first and last frame

    def add(moment: Moment, mask: np.ndarray, tracks: Mapping[int, int] | None) -> None:
        mask = mask.astype(np.min_scalar_type(mask.max()), copy=False)
        name = f"{folder.name}/{moment.index:05d}"
        masks.reserve_frame(str(moment.file), moment.index, name, columns)(mask, moment.picture)
        movie.add(overlay(at_side(moment.picture, side), mask), moment.time)
        for slot, window in enumerate(ndimage.find_objects(mask), start=1):
            if window:
                track = slot if tracks is None else tracks[slot]
                top, left = (part.start + 1 for part in window)  # MOT counts frames and pixels from 1
                height, width = (part.stop - part.start for part in window)
                text.write(f"{moment.index + 1},{track},{left},{top},{width},{height},1,-1,-1,-1\n")
                spans.setdefault(track, [slot, moment.index, 0])[2] = moment.index

    with write_movie(folder / "overlay.mp4", video.rate) as movie, (folder / "tracks.txt").open("w") as text:
        yield add
    rows = ([track, *span] for track, span in spans.items())
    write_table(folder / "slots.csv", ["track", "slot", "first_frame", "last_frame"], rows)
    if pictures := [at_side(picture, side) for picture in rollout]:
        with write_movie(folder / "rollout.mp4", video.rate) as movie:
            for picture in pictures:
                movie.add(picture)
