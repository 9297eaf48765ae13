"""`segment` on one video."""

import io
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from compogen.data.io.mask_folder import MaskFolder
from compogen.data.io.overlays import as_png
from compogen.data.video.streams import Moment, Video
from compogen.data.video.track_files import track_files
from compogen.families.photo.encoder import SceneEncoder
from compogen.support.errors import counted
from compogen.support.progress import progress, say
from compogen.tracking.tracker import follow


@dataclass(frozen=True)
class Tracks:
    """One video's objects."""

    count: int  # of tracks, which are numbered from 1
    frames: int
    cuts: list[int]  # the frames at which a new scene starts
    boxes: np.ndarray = field(repr=False)  # [row, (frame, track, slot, left, top, width, height)], counted from 0
    _masks: list[bytes] = field(repr=False)  # as PNG, in a few kilobytes each

    def mask(self, frame: int) -> np.ndarray:
        """Slot numbers [H, W] over the upright frame; 0 is the background."""
        return np.array(Image.open(io.BytesIO(self._masks[frame])))


def tracks_of(video: Video, encoder: SceneEncoder, folder: MaskFolder | None) -> Tracks:
    masks, cuts, boxes, crowded = [], [], [], 0
    moments: list[Moment] = []  # the one that `follow` is about to yield

    def again() -> Iterator[Image.Image]:
        for moment in video:
            moments[:] = [moment]
            yield moment.picture

    writing = nullcontext() if folder is None else track_files(folder, video)
    with writing as add, progress("tracking", video.length) as advance:
        pictures = (moment.picture for moment in video)
        for index, frame in enumerate(follow(pictures, encoder, encoder.config.slots, again(), advance)):
            mask = frame.labels.astype(np.uint8)
            if add is not None:
                add(moments[0], mask, dict(zip(frame.slots.tolist(), frame.numbers.tolist(), strict=True)))
            masks.append(as_png(Image.fromarray(mask)))
            boxes.append(np.column_stack([np.full_like(frame.numbers, index), frame.numbers, frame.slots, frame.boxes]))
            cuts += [index] * frame.is_cut
            crowded += frame.left_out > 0
    if crowded:
        say(f"Objects were left out of {counted(crowded, 'frame')} of {video.path}, for want of slots. Raise --slots.")
    table = np.concatenate(boxes)
    return Tracks(int(table[:, 1].max(initial=0)), len(masks), cuts, table, masks)
