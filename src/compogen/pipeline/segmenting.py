"""Masks for any photographs or videos, with no dataset, run or training."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from PIL import Image

from compogen.backbones.kernels import EXACT, ROUGH
from compogen.backbones.patches import BACKBONE
from compogen.data.io.mask_folder import MaskFolder, Write
from compogen.data.io.overlays import SHOWN_SIDE, as_png, at_side, overlay
from compogen.data.io.pictures import Picture, as_image, reduced
from compogen.data.video.finding import Kind, videos_and_pictures
from compogen.data.video.streams import Video
from compogen.pipeline.segment_files import found_once, resume_folder, shared_mask_folder
from compogen.runs.segmentation_config import SLOTS, SegmentationConfig
from compogen.runs.settings import override
from compogen.segmentation.encoder import Decomposition, SceneEncoder, resolved
from compogen.support.arguments import plain_arguments
from compogen.support.cache import cache_key
from compogen.support.devices import choose_device
from compogen.support.errors import CompogenError
from compogen.support.files import PathLike, refuse_existing
from compogen.support.processes import by_first, from_each, team, together
from compogen.support.progress import progress
from compogen.support.threads import in_threads

if TYPE_CHECKING:
    from compogen.tracking.tracker import Tracks

FAST = {"patches.fewest": 160, "patches.most": 160}


@dataclass(frozen=True)
class Segmentation:
    """One picture's objects."""

    count: int  # of objects, which are slots 1 to `count`
    mask: np.ndarray = field(repr=False)  # uint8 [H, W] slot numbers over the upright picture; 0 is the background
    slots: np.ndarray = field(repr=False)  # [count + 1, dim], each region's mean features
    _picture: Image.Image = field(repr=False)

    def draw(self) -> Image.Image:
        """The picture, at up to 1,024 px, with its objects outlined."""
        return overlay(self._picture, self.mask)

    def _repr_png_(self) -> bytes:
        return as_png(overlay(at_side(self._picture, SHOWN_SIDE), self.mask))


class _Read(NamedTuple):
    source: Picture
    write: Write | None
    small: Image.Image
    size: tuple[int, int]  # (H, W) of the whole picture


@plain_arguments
def segment(
    images: Picture | Iterable[Picture],
    out: PathLike | None = None,
    *,
    segmenter: PathLike = "auto",
    slots: int = SLOTS,
    kind: Kind | None = None,
    cutouts: bool = False,
    coco: bool = False,
    fast: bool = False,
    backbone: PathLike = BACKBONE,
    device: str = "auto",
) -> list[Any]:
    """Find the objects in photographs, and follow them through videos.

    Args:
        images: One or several of: an image or video file, a folder, a PIL image, or an array or tensor [H, W, 3] or
            [3, H, W], of uint8 or of floats from 0 to 1.
        out: A new folder for the masks, their `index.csv`, overlays, and each video's tracks in MOT's format.
            After a stop, the same call goes on with the photographs that are left. Launched processes must all make
            the call, and each returns its own share.
        segmenter: `attention`, or the name of your own from `register_segmenter`.
        slots: The most regions in a picture or a frame, background included.
        kind: `videos` takes each folder of pictures for one video, and so all loose pictures together. `images` takes
            none for a video. By default, numbered pictures in a folder are a video if they follow one another.
        cutouts: Also write each object as a PNG with transparency.
        coco: Also write `coco.json`.
        fast: Look at fewer patches, and in lower precision where this processor is faster so. Masks are coarser.
        backbone: A DINOv2, as a Hub name or a folder.
        device: auto, cpu, cuda or mps.

    Returns:
        For each picture: the `count` of objects, a `mask` [H, W] of slot numbers in which 0 is the background, the
            regions' features `slots` [count + 1, dim], and `draw()`. For each video: the `count` of tracks and of
            `frames`, `mask(frame)`, the frames that follow `cuts`, and `boxes` with a row for each track in each frame:
            frame, track, slot, left, top, width and height.

    Example:
        >>> (found,) = compogen.segment("street.jpg")
        >>> found.draw().save("street-objects.jpg")
        >>> (tracks,) = compogen.segment("street.mp4", "masks", slots=12)
    """
    return list(segmentations(images, out, slots, cutouts, coco, backbone, device, kind, fast, segmenter))


def segmentations(
    images: Picture | Iterable[Picture],
    out: PathLike | None,
    slots: int,
    cutouts: bool,
    coco: bool,
    backbone: PathLike,
    device: str,
    kind: Kind | None = None,
    fast: bool = False,
    segmenter: PathLike = "auto",
) -> Iterator["Segmentation | Tracks"]:
    """`segment`, holding a few pictures at a time. Of several processes, each gives only those of its own share."""
    asked = {"segmenter": segmenter, "slots": slots, "backbone": backbone}
    config = resolved(override(SegmentationConfig(), asked | (FAST if fast else {})))
    if out is None and (cutouts or coco):
        raise CompogenError("Cut-outs and COCO JSON are files. Give `out`, a new folder to write them in.")
    # Without files to share, each process of a user's own job may have been given other pictures.
    with nullcontext(device) if out is None else together(device) as own_device:
        if out is not None:
            by_first(refuse_existing, Path(out))
        sources = videos_and_pictures(images, kind)
        _require_divisible(sources, out)
        encoder = SceneEncoder.of(config, choose_device(own_device), ROUGH if fast else EXACT)
        with nullcontext() if out is None else shared_mask_folder(Path(out), cutouts, coco) as folder:
            for are_videos, run in groupby(enumerate(sources), lambda pair: isinstance(pair[1], Video)):
                numbered: dict[int, Any] = dict(run)
                if are_videos:
                    from compogen.tracking.tracker import tracks_of  # photographs need no OpenCV

                    yield from (tracks_of(video, encoder, folder) for video in numbered.values())
                else:
                    yield from _of_pictures(
                        numbered, encoder, folder, cutouts, None if out is None else resume_folder(Path(out))
                    )


def _require_divisible(sources: Sequence[Picture | Video], out: PathLike | None) -> None:
    if team().size == 1 or out is None:
        return
    if not all(from_each(all(isinstance(source, Path) for source in sources))):
        raise CompogenError("Several processes divide only files of photographs. Give each video a command of its own.")
    if len(set(from_each(cache_key(Path(out).resolve(), *sources)))) > 1:
        raise CompogenError("The processes differ in their pictures or their `out`. Give them all one command.")


def _of_pictures(
    sources: dict[int, Picture], encoder: SceneEncoder, folder: MaskFolder | None, cutouts: bool, kept: Path | None
) -> Iterator[Segmentation]:
    rank, size, _ = team()

    def find(read: _Read) -> tuple[_Read, Decomposition]:
        return read, found_once(encoder, read.small, kept)

    def finish(found: tuple[_Read, Decomposition]) -> Segmentation:
        (source, write, small, shape), scene = found
        mask = scene.mask(shape)
        if write is not None:
            write(mask, as_image(source) if cutouts else small)
        return Segmentation(len(scene.slots) - 1, mask, scene.slots.numpy(), small)

    def opened() -> Iterator[tuple[Picture, Write | None]]:
        for number, source in sources.items():
            write = folder.reserve(str(source) if isinstance(source, Path) else f"image{number}") if folder else None
            if number % size == rank:
                yield source if isinstance(source, Path) else as_image(source), write

    # Reading changes the warning filters, and threads can put them back in the wrong order.
    with progress("segmenting", len(sources)) as advance, warnings.catch_warnings():
        found = encoder.map(find, in_threads(_read, opened()))
        with closing(in_threads(finish, found)) as finished:  # so that nothing is written once the folder is gone
            for one in finished:
                advance(size)
                yield one


def _read(opened: tuple[Picture, Write | None]) -> _Read:
    picture = opened[0] if isinstance(opened[0], Image.Image) else as_image(opened[0])
    return _Read(*opened, reduced(picture), (picture.height, picture.width))
