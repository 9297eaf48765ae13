"""Reads DAVIS and YouTube-VOS: `JPEGImages/[480p/]CLIP/`, with masks of the same names under `Annotations/`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image
from pydantic import BaseModel

from compogen.data.importers.formats.annotated_sets import one_each
from compogen.data.importers.listing import say_left_out
from compogen.data.importers.request import ImportRequest
from compogen.data.io.images import SUFFIXES, natural_key, open_image
from compogen.data.io.masks import SMALL_NUMBER, VOID
from compogen.data.io.text_files import read_fields, read_lines
from compogen.data.splits.episodes import WORDS
from compogen.data.store.annotations import same_shape
from compogen.data.video.recording import Recording, VideoFrame, VideoSet, index_mask
from compogen.data.video.sequences import frame_numbers
from compogen.data.video.streams import read_frames
from compogen.support.errors import CompogenError, counted
from compogen.support.progress import say

KIND = "videos"
MASK_FOLDERS = "annotations", "annotations_unsupervised"
ALL_FRAMES = "_all_frames"  # YouTube-VOS has `train` again at the full rate, without masks
LIST_FOLDERS = "2017", "2016", "480p", "1080p", ""  # in ImageSets


@dataclass(frozen=True)
class _Clip:
    root: Path  # which holds the masks and the lists
    folder: Path
    frames: list[Path]
    masks: list[Path | None]


class _Object(BaseModel):
    category: str | None = None
    frames: list[str] = []

    @property
    def name(self) -> str:
        return " ".join((self.category or "").split())


class _Video(BaseModel):
    objects: dict[int, _Object] = {}


class _Meta(BaseModel):
    videos: dict[str, _Video]


def claims(request: ImportRequest) -> bool:
    return any(any(clip.masks) for clip in _clips(request))


def read(request: ImportRequest) -> VideoSet:
    clips = _one_copy_each(list(_clips(request)))
    roots = {clip.root for clip in clips}
    lists, videos = {root: _listed_splits(root) for root in roots}, {root: _videos(root) for root in roots}
    objects = {clip.folder: videos[clip.root].get(clip.folder.name, _Video()).objects for clip in clips}
    for root in sorted(roots):
        first, second = (_child(root, name) for name in MASK_FOLDERS)
        if first.is_dir() and second.is_dir():
            say(f"The masks are those of {first}. For those of {second.name}, move that folder away.")
    # Only the first frames of the test clips have masks.
    if any(clip.folder.name in lists[clip.root] for clip in clips):
        wanted = (one for one in clips if one.folder.name in lists[one.root] or "train" not in lists[one.root].values())
        clips = _keep(clips, wanted, "in neither train.txt nor val.txt")
    if absent := sorted({name for own in lists.values() for name in own} - {clip.folder.name for clip in clips}):
        say(f"{counted(len(absent), 'listed clip is', 'listed clips are')} not there, such as {absent[0]}.")
    if bare := [frame for clip in clips for frame, mask in zip(clip.frames, clip.masks, strict=True) if not mask]:
        say(f"{counted(len(bare), 'frame has', 'frames have')} no mask, such as {bare[0]}. No score counts them.")

    recordings = [
        Recording(
            clip.folder,
            partial(_frames, clip, _only_introduces(clip, objects[clip.folder].values())),
            length=len(clip.frames),
            split=lists[clip.root].get(clip.folder.name) if lists[clip.root] else WORDS.get(clip.root.name.casefold()),
            classes={number: one.name for number, one in objects[clip.folder].items()},
        )
        for clip in clips
    ]
    return VideoSet("DAVIS or YouTube-VOS", recordings, keeps_photos=True)


def _one_copy_each(clips: Sequence[_Clip]) -> list[_Clip]:
    best: dict[tuple[Path, str], _Clip] = {}
    for clip in sorted(clips, key=lambda one: (not any(one.masks), one.folder.parent.name != "480p", len(one.frames))):
        best.setdefault((clip.root, clip.folder.name), clip)
    return _keep(clips, best.values(), "with a copy at another size or rate")


def _keep(clips: Sequence[_Clip], wanted: Iterable[_Clip], reason: str) -> list[_Clip]:
    folders = {clip.folder for clip in wanted}
    say_left_out([clip.folder for clip in clips if clip.folder not in folders], reason, "clip")
    return [clip for clip in clips if clip.folder in folders]


def _child(folder: Path, name: str) -> Path:
    """In whatever case it is spelled."""
    entries = sorted(folder.iterdir()) if folder.is_dir() else []
    return next((entry for entry in entries if entry.name.casefold() == name), folder / name)


def _clips(request: ImportRequest) -> Iterator[_Clip]:
    for folder, names in request.survey.stills.items():
        place = folder.absolute()
        images = next((above for above in place.parents[:2] if above.name.casefold() == "jpegimages"), None)
        if images is None or folder == request.path or frame_numbers([Path(name).stem for name in names]) is None:
            continue
        root = images.parent
        if root.name.endswith(ALL_FRAMES):
            root = root.with_name(root.name.removesuffix(ALL_FRAMES))
        places = (_child(root, name) / place.relative_to(images) for name in MASK_FOLDERS)
        files = next((sorted(one.iterdir()) for one in places if one.is_dir()), [])
        masks = {file.stem: file for file in files if file.suffix.lower() == ".png"}
        frames = [folder / name for name in sorted(names, key=natural_key)]
        yield _Clip(root, folder, frames, [masks.get(frame.stem) for frame in frames])


def _listed_splits(root: Path) -> dict[str, str]:
    """By clip. A line is a clip's name, or in DAVIS 2016 the paths of a frame and its mask."""
    splits: dict[str, str] = {}
    for folder in (_child(root, "imagesets") / name for name in LIST_FOLDERS):
        for split in "train", "val":
            if (file := _child(folder, f"{split}.txt")).is_file():
                for line in read_lines(file):
                    entry = PurePosixPath(line.replace("\\", "/"))
                    name = entry.parent.name if entry.suffix.lower() in SUFFIXES else entry.name
                    if splits.setdefault(name, split) != split:
                        raise CompogenError(f"{file} lists {name}, and so does train.txt. Keep it in one of them.")
        if splits:
            break
    return splits


def _videos(root: Path) -> dict[str, _Video]:
    if not (file := root / "meta.json").is_file():
        return {}
    return read_fields(file, _Meta, "as YouTube-VOS writes it", "Restore or remove it.").videos


def _only_introduces(clip: _Clip, objects: Iterable[_Object]) -> bool:
    """YouTube-VOS's valid and test clips have a mask where an object first appears, which omits the earlier ones."""
    firsts = {one.frames[0] for one in objects if one.frames}
    return None in clip.masks and {file.stem for file in clip.masks if file} == firsts


def _binary_modes(masks: Sequence[Path]) -> set[str]:
    """The modes in which the clip's masks show one object as 255, rather than numbers with 255 as void."""
    values: dict[bool, set[int]] = {True: set(), False: set()}  # by whether they have a palette
    modes = set()
    for file in masks:
        modes.add(mode := (image := open_image(file)).mode)
        own = values[mode == "P"]
        own |= set(np.flatnonzero(index_mask(image, str(file)).histogram()).tolist())
        if mode != "P" and VOID in own and max(own - {VOID}, default=0) > 2 * SMALL_NUMBER:
            raise CompogenError(
                f"{file} has greys between black and white, as smoothing leaves. "
                "Save masks with 0 and 255 alone, or with the objects' numbers from 1."
            )
    return {mode for mode in modes if values[mode == "P"] <= {0, VOID}}


def _frames(clip: _Clip, only_introduces: bool) -> Iterator[VideoFrame]:
    masks = [file for file in clip.masks if file]
    one_each({frame: mask for frame, mask in zip(clip.frames, clip.masks, strict=True) if mask})
    binary, incomplete = _binary_modes(masks), masks[1:] if only_introduces else []
    for image, file, mask_file in zip(read_frames(clip.frames), clip.frames, clip.masks, strict=True):
        numbers = np.full((image.height, image.width), VOID, dtype=np.uint8)
        if mask_file:
            mask = open_image(mask_file)
            if not same_shape(mask.size, image.size):
                raise CompogenError(f"{mask_file} is {mask.size} and {file} is {image.size}. Give them one shape.")
            numbers = np.asarray(index_mask(mask, str(mask_file)))
            if mask.mode in binary:
                numbers = np.minimum(numbers, 1)
        void = (numbers == VOID) | ((numbers == 0) & (mask_file in incomplete))
        numbered = Image.fromarray(numbers * ~void).resize(image.size, Image.Resampling.NEAREST)
        yield VideoFrame((image,), numbered, void=void, file=file)
