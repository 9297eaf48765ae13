"""Masks for any photographs or videos, with no dataset, run or training."""

import os
import warnings
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, get_args

import numpy as np
import torch
from PIL import Image

from compogen.backbones.kernels import EXACT, ROUGH
from compogen.backbones.patches import BACKBONE
from compogen.data.io.exports import UNNAMED, Export, cutout
from compogen.data.io.mask_folder import MaskFolder, Write
from compogen.data.io.overlays import SHOWN_SIDE, as_png, at_side, overlay
from compogen.data.io.pictures import Picture, as_image, each, reduced
from compogen.data.store.annotations import windows
from compogen.data.store.dataset import Dataset
from compogen.data.video.finding import Kind, videos_and_pictures
from compogen.data.video.streams import Video
from compogen.pipeline.segment_files import found_once, resume_folder, shared_mask_folder
from compogen.runs.segmentation_config import PHOTO_SLOTS, PatchesConfig, SegmentationConfig
from compogen.runs.settings import override
from compogen.segmentation.cutting import from_boxes, outlines_boxes
from compogen.segmentation.encoder import SceneEncoder, resolved
from compogen.segmentation.regions import Decomposition
from compogen.segmentation.replay.segmenter import FAST_WEIGHTS
from compogen.support.cache import cache_key
from compogen.support.devices import choose_device
from compogen.support.errors import CompogenError, plain_arguments, unknown_name
from compogen.support.files import PathLike, refuse_existing
from compogen.support.processes import by_first, from_each, team, together
from compogen.support.progress import progress
from compogen.support.threads import in_threads
from compogen.training.state import read_tensors

if TYPE_CHECKING:
    from compogen.tracking.tracker import Tracks

FAST = {"patches.fewest": 208, "patches.most": 208}


@dataclass(frozen=True, eq=False)
class Segmentation:
    """One image's objects, which are slots 1 to `count`. Pixels at full size are made when they are asked for."""

    count: int
    confidences: np.ndarray = field(repr=False)  # [count], from 0 to 1
    boxes: np.ndarray = field(repr=False)  # [count, 4]: left, top, right and bottom, the last two exclusive
    slots: np.ndarray = field(repr=False)  # [count + 1, dim], each region's mean features
    _packed: bytes = field(repr=False)  # the mask
    _size: tuple[int, int] = field(repr=False)
    _picture: Image.Image = field(repr=False)  # at up to 1,024 px
    _whole: Picture | None = field(repr=False)  # where the picture is, if it is larger

    @cached_property
    def mask(self) -> np.ndarray:
        """uint8 [H, W] slot numbers over the upright image; 0 is the background."""
        return self._labels().copy()

    @property
    def masks(self) -> np.ndarray:
        """bool [count, H, W]."""
        return self._labels() == np.arange(1, self.count + 1, dtype=np.uint8)[:, None, None]

    @property
    def objects(self) -> list["FoundObject"]:
        pairs = zip(self.confidences.tolist(), map(tuple, self.boxes.tolist()), strict=True)
        return [FoundObject(slot, confidence, box, self) for slot, (confidence, box) in enumerate(pairs, start=1)]

    def draw(self) -> Image.Image:
        """The image, at up to 1,024 px, with its objects outlined."""
        return overlay(self._picture, self._labels())

    def _labels(self) -> np.ndarray:
        return np.frombuffer(zlib.decompress(self._packed), np.uint8).reshape(self._size)

    def _repr_png_(self) -> bytes:
        return as_png(overlay(at_side(self._picture, SHOWN_SIDE), self._labels()))


@dataclass(frozen=True)
class FoundObject:
    slot: int
    confidence: float
    box: tuple[int, ...]  # left, top, right and bottom
    _scene: Segmentation = field(repr=False)

    @property
    def mask(self) -> np.ndarray:
        """bool [H, W], over the whole image."""
        return self._scene._labels() == self.slot

    @property
    def cutout(self) -> Image.Image:
        """RGBA in the size of its box, with soft edges, and with nothing under its transparent pixels."""
        return cutout(_whole_picture(self._scene), self.mask)


@lru_cache(maxsize=1)  # for the next object of the same picture
def _whole_picture(scene: Segmentation) -> Image.Image:
    if scene._whole is None:
        return scene._picture
    picture = as_image(scene._whole)
    if picture.size[::-1] != scene._size or reduced(picture).tobytes() != scene._picture.tobytes():
        name = scene._whole if isinstance(scene._whole, Path) else "The image"
        raise CompogenError(f"{name} has changed since it was segmented. Segment it again for its cut-outs.")
    return picture


class _Read(NamedTuple):
    number: int
    write: Write | None
    small: Image.Image
    size: tuple[int, int]  # (H, W) of the whole picture


@plain_arguments
def segment(
    images: Picture | Iterable[Picture] | Dataset,
    out: PathLike | None = None,
    *,
    segmenter: PathLike = "auto",
    slots: int | None = None,
    kind: Kind | None = None,
    cutouts: bool = False,
    coco: bool = False,
    export: str | Sequence[str] = (),
    fast: bool = False,
    backbone: PathLike = BACKBONE,
    device: str = "auto",
) -> list[Any]:
    """Find the objects in photographs, and follow them through videos.

    Args:
        images: One or several of: an image or video file, a folder, a PIL image, or an array or tensor [H, W, 3] or
            [3, H, W], of uint8 or of floats from 0 to 1. Or one dataset of images, or its folder.
        out: A new folder for the masks, their `index.csv`, overlays, and each video's tracks in MOT's format.
            After a stop, the same call goes on with the photographs that are left. Launched processes must all make
            the call, and each returns its own share.
        segmenter: `replay`, the default; a run of `learn` or `train_segmenter`; `attention`, which needs no weights of
            ours; `sam2`, which outlines the default's objects or a dataset's boxes, and has seen masks
            drawn by people; or the name of your own from `register_segmenter`.
        slots: The most regions in a picture or a frame, background included. The default is 33.
        kind: `videos` takes each folder of pictures for one video, and so all loose pictures together. `images` takes
            none for a video. By default, numbered pictures in a folder are a video if they follow one another.
        cutouts: Also write each object as a PNG with transparency.
        coco: Also write `coco.json`, which names the pictures where they are.
        export: Any of `coco`, `coco-polygons`, `yolo` and `labelme`. Each becomes a folder in `out` that is a whole
            dataset, with copies of the pictures.
        fast: Look at fewer patches of a photograph, or fewer frames of a video, and in lower precision where this
            processor is faster so. Masks are coarser.
        backbone: A DINOv2, as a Hub name or a folder.
        device: auto, cpu, cuda or mps.

    Returns:
        For each picture: the `count` of objects, a `mask` [H, W] of slot numbers in which 0 is the background, the
            regions' features `slots` [count + 1, dim], `draw()`, the arrays `confidences`, `boxes` and `masks`, and
            `objects`, each with its `slot`, `confidence`, `box`, `mask` and `cutout`. For each video: the `count` of
            tracks and of `frames`, `mask(frame)`, the frames that follow `cuts`, and `boxes` with a row for each track
            in each frame: frame, track, slot, left, top, width and height, and the `confidences` of those rows.

    Example:
        >>> (found,) = compogen.segment("street.jpg")
        >>> found.draw().save("street-objects.jpg")
        >>> found.objects[0].cutout.save("first-object.png")
        >>> (tracks,) = compogen.segment("street.mp4", "masks", slots=12)
    """
    return list(segmentations(images, out, slots, cutouts, coco, backbone, device, kind, fast, segmenter, export))


def segmentations(
    images: Picture | Iterable[Picture] | Dataset,
    out: PathLike | None,
    slots: int | None = None,
    cutouts: bool = False,
    coco: bool = False,
    backbone: PathLike = BACKBONE,
    device: str = "auto",
    kind: Kind | None = None,
    fast: bool = False,
    segmenter: PathLike = "auto",
    export: Sequence[str] = (),
) -> Iterator["Segmentation | Tracks"]:
    """`segment`, holding a few images at a time. Of several processes, each gives only those of its own share."""
    asked = {"segmenter": segmenter, "slots": PHOTO_SLOTS if slots is None else slots, "backbone": backbone}
    config = override(SegmentationConfig(), asked | (FAST if fast else {}))
    if unknown := [name for name in export if name not in get_args(Export)]:
        raise unknown_name("export", unknown[0], get_args(Export))
    if out is None and (cutouts or coco or export):
        raise CompogenError("Cut-outs, COCO JSON and exports are files. Give `out`, a new folder to write them in.")
    # Without files to share, each process of a user's own job may have been given other pictures.
    with nullcontext(device) if out is None else together(device) as own_device:
        if out is not None:
            by_first(refuse_existing, Path(out))
        given: list[Any] = [images] if isinstance(images, Dataset) else list(each(images))
        dataset = _dataset(given, kind)
        sources = videos_and_pictures(given, kind) if dataset is None else [dataset.path] * len(dataset)
        _require_divisible(sources, out)
        encoder = SceneEncoder.headless(config := resolved(config), choose_device(own_device), ROUGH if fast else EXACT)
        is_coarse = fast and config.segmenter == "replay"  # its own head, whose masks search would only make worse
        encoder = encoder.with_head(read_tensors(FAST_WEIGHTS)[0] if is_coarse else None)
        files = {"cutouts": cutouts, "coco": coco, "export": export, "classes": _classes(encoder, dataset)}
        with nullcontext() if out is None else shared_mask_folder(Path(out), **files) as folder:
            for are_videos, run in groupby(enumerate(sources), lambda pair: isinstance(pair[1], Video)):
                numbered: dict[int, Any] = dict(run)
                if are_videos:
                    yield from _of_videos(numbered.values(), encoder, fast, folder)
                else:
                    kept = None if out is None else resume_folder(Path(out))
                    yield from _of_pictures(numbered, dataset, encoder, not is_coarse, folder, kept)


def _of_videos(
    videos: Iterable[Video], encoder: SceneEncoder, fast: bool, folder: MaskFolder | None
) -> Iterator["Tracks"]:
    from compogen.tracking import config, tracker  # photographs need none of it

    # Scenery and passing parts take no slot, so the segmenter may find more regions than there are slots.
    settings = {"slots": max(PHOTO_SLOTS, encoder.config.slots), "patches.most": PatchesConfig().most} | config.FINE
    seeing = replace(encoder, config=override(encoder.config, settings)).with_head()
    tracking = override(tracker.DEFAULTS, config.FAST if fast else {})
    return (tracker.tracks_of(video, seeing, encoder.config.slots, folder, tracking) for video in videos)


def _dataset(given: Sequence[Any], kind: Kind | None) -> Dataset | None:
    paths = [one.path if isinstance(one, Dataset) else one for one in given]
    if not (found := [one for one in paths if isinstance(one, str | os.PathLike) and _is_dataset(Path(one))]):
        return None
    dataset = Dataset(found[0])
    if len(given) > 1 or dataset.is_video or kind == "videos":
        raise CompogenError(f"{found[0]} is a dataset. Give it alone, as images. For videos, give their own files.")
    return dataset


def _is_dataset(path: Path) -> bool:
    return path.is_dir() and all((path / name).is_file() for name in ("manifest.json", "splits.json"))


def _classes(encoder: SceneEncoder, dataset: Dataset | None) -> list[str]:
    """Outlined boxes keep their classes."""
    if dataset is None or not outlines_boxes(encoder.config.segmenter, dataset):
        return [UNNAMED]
    return sorted({name or UNNAMED for one in dataset.annotations or () for name in one.classes}) or [UNNAMED]


def _require_divisible(sources: Sequence[Picture | Video], out: PathLike | None) -> None:
    if team().size == 1 or out is None:
        return
    if not all(from_each(all(isinstance(source, Path) for source in sources))):
        raise CompogenError("Several processes divide only files of photographs. Give each video a command of its own.")
    if len(set(from_each(cache_key(Path(out).resolve(), *sources)))) > 1:
        raise CompogenError("The processes differ in their images or their `out`. Give them all one command.")


def _of_pictures(
    sources: dict[int, Picture],
    dataset: Dataset | None,
    encoder: SceneEncoder,
    search: bool,
    folder: MaskFolder | None,
    kept: Path | None,
) -> Iterator[Segmentation]:
    rank, size, _ = team()
    boxed = dataset if dataset is not None and outlines_boxes(encoder.config.segmenter, dataset) else None

    def opened() -> Iterator[tuple[int, Write | None, Picture]]:
        names = dataset.sources if dataset is not None else None
        for number, source in sources.items():
            name = str(source) if isinstance(source, Path) and dataset is None else f"image{number}"
            write = folder.reserve(names[number] if names else name) if folder else None
            if number % size == rank:
                source = source if dataset is None else dataset.picture(number)
                yield number, write, source if isinstance(source, Path) else as_image(source)

    def find(read: _Read) -> tuple[_Read, Decomposition]:
        if boxed is not None:
            return read, from_boxes(encoder, boxed, read.number, kept)
        return read, found_once(encoder, read.small, search, kept)

    def finish(found: tuple[_Read, Decomposition]) -> Segmentation:
        (number, write, small, shape), scene = found
        source = sources[number] if dataset is None else dataset.picture(number)
        mask, boxes, shown = _numbered(scene.mask(shape) if boxed is None else scene.labels.numpy())
        confidences, is_reduced = scene.confidences.numpy()[shown[1:] - 1], small.size[::-1] != shape
        file = source.absolute() if isinstance(source, Path) else None
        if folder is not None and write is not None:
            picture = as_image(source) if is_reduced and folder.needs_whole_picture else small
            truth = None if boxed is None else boxed.annotation(number)
            classes = [truth.classes[slot - 1] or UNNAMED for slot in shown[1:]] if truth else ()
            write(mask, picture, confidences.tolist(), classes, file)
        pixels = zlib.compress(mask.tobytes(), 1), shape, small, (file or source) if is_reduced else None
        return Segmentation(len(boxes), confidences, boxes, scene.slots.numpy()[shown], *pixels)

    # Reading changes the warning filters, and threads can put them back in the wrong order.
    with progress("segmenting", len(sources)) as advance, warnings.catch_warnings():
        read = in_threads(_read, opened())
        found = encoder.map(find, read) if len(sources) > 1 else map(torch.no_grad()(find), read)  # on all cores
        with closing(in_threads(finish, found)) as finished:  # so that nothing is written once the folder is gone
            for one in finished:
                advance(size)
                yield one


def _numbered(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mask with no number skipped, its boxes, and the slots that are left. A tiny image can lose an object."""
    boxes = windows(mask)
    shown = np.array([0, *boxes])
    mask = mask if shown[-1] == len(boxes) else np.searchsorted(shown, mask).astype(np.uint8)
    return mask, np.array([*boxes.values()], dtype=np.int64).reshape(-1, 4), shown


def _read(opened: tuple[int, Write | None, Picture]) -> _Read:
    number, write, source = opened
    picture = source if isinstance(source, Image.Image) else as_image(source)
    return _Read(number, write, reduced(picture), (picture.height, picture.width))
