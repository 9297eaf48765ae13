"""Reads a folder with no table, whose sub-folders may give splits and classes: `[train|val|test/]CLASS/*`."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path

from compogen.data.importers.label_table import TABLE_SUFFIXES
from compogen.data.importers.listing import (
    MOST_CLASSES,
    SPLIT_WORDS,
    Listing,
    counting,
    first_few,
    one_object_labels,
    say_left_out,
)
from compogen.data.importers.request import ImportRequest
from compogen.data.io.images import pages
from compogen.data.io.pictures import find_images, say_unread_annotations
from compogen.data.video.sequences import frames_and_masks, kubric_layers, numbered_as_videos, show_motion
from compogen.data.video.streams import is_frame_folder, is_gif
from compogen.support.errors import CompogenError, counted
from compogen.support.progress import say

KIND = "images"
FILLER = r"(?:images?|imgs?|data|set|seg)"
SPLIT_FOLDER = re.compile(rf"(?:{FILLER}[ _-]?)?({'|'.join(SPLIT_WORDS)})[ _-]?(?:{FILLER}|[0-9]*)")
IMAGE_FOLDERS = frozenset({"images", "image", "imgs", "img", "jpegimages", "rgb", "frames"})
MASK_FOLDERS = frozenset({"masks", "annotations", "trimaps", "labels", "segmentations", "depth", "gt"})
UNLABELLED_FOLDERS = frozenset({"no_label", "unlabeled", "unlabelled"})
MOST_LOOSE_SHARE = 0.1


@dataclass(frozen=True)
class _PlacedImage:
    file: Path
    split: str | None
    folders: tuple[str, ...]  # those above the file, less the one that names its split

    @property
    def has_class(self) -> bool:
        return len(self.folders) == 1 and self.folders[0].lower() not in UNLABELLED_FOLDERS


def claims(request: ImportRequest) -> bool:
    return request.path.is_dir() or len(pages(request.path)) > 1


def read(request: ImportRequest) -> Listing:
    path = request.path
    if path.is_file():
        return Listing(path.parent, [path], lambda _: str(path))
    entries = _with_splits(path, _without_masks(path, _without_layers(find_images(path))), not request.as_it_lies)
    moving = sorted(file for files in request.survey.videos.values() for file in files)
    if gifs := list(filter(is_gif, moving)):
        say(f"Only the first frame is read of {counted(len(gifs), 'GIF')}, such as {gifs[0]}. --kind videos reads all.")
    if videos := [file for file in moving if not is_gif(file)]:
        say(f"Left out {counted(len(videos), 'video')}, such as {videos[0]}. --kind videos reads those instead.")

    # Folders that hold every training image, such as `images`, say nothing.
    training = _training(entries)
    levels = zip(*(entry.folders for entry in training), strict=False)
    above = tuple(names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels))
    entries = [
        replace(entry, folders=entry.folders[len(above) :]) if entry.folders[: len(above)] == above else entry
        for entry in entries
    ]
    labels = None
    if (doubt := _why_not_classes(_training(entries), may_be_frames=request.kind is None)) is None:
        say_left_out([entry.file for entry in entries if not entry.has_class], "in no class's folder")
        entries = [entry for entry in entries if entry.has_class]
        labels = one_object_labels(path, [entry.folders[0] for entry in entries])
        classes = counted(len(labels.object_names), "class", "classes")
        reading = f"its folders are read as {classes} of one object an image: {first_few(labels.object_names)}"
    else:
        reading = f"its images are imported without labels{doubt}"
    tables = [file for file in request.ending(*TABLE_SUFFIXES) if file.suffix != ".txt"]
    tables.sort(key=lambda file: len(file.parts))
    hint = f" To take labels from {tables[0].name}, import {tables[0]} instead." if tables else ""
    say(f"{path} has no labels.csv, so {reading}.{hint}")
    say_unread_annotations(path, [entry.file for entry in entries])
    if request.kind is None and labels is not None and numbered_as_videos(request.survey.stills):
        say("Its images are numbered, but do not seem to follow one another. If they do, add --kind videos.")
    if request.kind is None and is_frame_folder(path):
        say("Its images seem to be frames of a video. To learn from their motion, add --kind videos.")

    images, splits = [entry.file for entry in entries], [entry.split or "train" for entry in entries]
    if is_split := set(splits) != {"train"}:
        counts = (f"{splits.count(name):,} {name}" for name in ("train", "val", "test") if name in splits)
        say(f"The split follows its folders: {', '.join(counts)}.")
    return Listing(path, images, counting(images), labels, splits=splits if is_split else None, split_by="folders")


def _training(entries: list[_PlacedImage]) -> list[_PlacedImage]:
    """The images whose folders say what the classes are. A test folder often has none."""
    parts = ([entry for entry in entries if entry.split in names] for names in [("train", None), ("val",), ("test",)])
    return next(filter(None, parts))


def _without_masks(path: Path, images: list[Path]) -> list[Path]:
    above = {file: {name.lower() for name in file.relative_to(path).parts[:-1]} for file in images}
    if not any(names & IMAGE_FOLDERS and not names & MASK_FOLDERS for names in above.values()):
        return images
    masks = [file for file in images if above[file] & MASK_FOLDERS]
    say_left_out(masks, "in a folder of masks (to score against them, list them in a labels.csv)")
    return [file for file in images if not above[file] & MASK_FOLDERS]


def _without_layers(images: list[Path]) -> list[Path]:
    folders: dict[Path, list[str]] = defaultdict(list)
    for file in images:
        folders[file.parent].append(file.name)
    rendered = {folder: set(frames_and_masks(names)[0]) for folder, names in folders.items() if kubric_layers(names)}
    layers = {file for file in images if file.parent in rendered and file.name not in rendered[file.parent]}
    say_left_out(sorted(layers), "of depth, flow or another layer that Kubric renders")
    return [file for file in images if file not in layers]


def _entry(path: Path, file: Path, classes: Collection[Path]) -> _PlacedImage:
    """`classes` are folders that name no split, whatever they seem. They are relative, and in lower case."""
    folders = file.relative_to(path).parts[:-1]
    names = [name.lower() for name in folders]
    matches = enumerate(map(SPLIT_FOLDER.fullmatch, names), start=1)
    named = [match and Path(*names[:depth]) not in classes and SPLIT_WORDS[match[1]] for depth, match in matches]
    for split in ("test", "val", "train"):  # `train` is also a class of vehicle, so it yields
        if split in named:
            place = named.index(split)
            return _PlacedImage(file, split, folders[:place] + folders[place + 1 :])
    return _PlacedImage(file, None, folders)


def _with_splits(path: Path, images: list[Path], needs_train: bool) -> list[_PlacedImage]:
    folders = {Path(str(folder.relative_to(path)).lower()) for folder in {file.parent for file in images}}
    classes = {folder.with_name("valid") for folder in folders if folder.name == "invalid"}
    entries = [_entry(path, file, classes) for file in images]
    splits = {entry.split for entry in entries}
    if not splits & {"val", "test"}:
        return [_PlacedImage(file, None, file.relative_to(path).parts[:-1]) for file in images]
    if needs_train and not splits & {"train", None}:
        raise CompogenError(
            f"{path} has folders for {' and '.join(sorted(map(str, splits)))} and none for train. Add it, or import "
            "one of those folders by its path to have it split at random."
        )
    if "train" not in splits:
        return entries
    say_left_out([entry.file for entry in entries if entry.split is None], "outside the train, val and test folders")
    return [entry for entry in entries if entry.split]


def _why_not_classes(training: list[_PlacedImage], may_be_frames: bool) -> str | None:
    """The end of a sentence, which is empty where there are no sub-folders to doubt. None if they are classes."""
    classes: dict[str, list[Path]] = defaultdict(list)
    for entry in training:
        if len(entry.folders) == 1:
            classes[entry.folders[0]].append(entry.file)
    if not any(entry.folders for entry in training):
        return ""
    named = {entry.folders for entry in training if entry.has_class}
    if sum(map(len, classes.values())) < (1 - MOST_LOOSE_SHARE) * len(training) or len(named) < 2:
        cause = "the images do not lie side by side in two or more of them"
    elif kinds := [name for name in classes if name.lower() in IMAGE_FOLDERS | MASK_FOLDERS]:
        cause = f"{kinds[0]} names a kind of file"
    elif len(classes) > MOST_CLASSES or max(map(len, classes.values())) == 1:
        cause = "there are too many, or each holds one image"
    elif may_be_frames and show_motion(list(classes.values())):
        cause = "they seem to hold frames of videos, which --kind videos reads"
    else:
        return None
    return f". Its folders are not taken for classes, as {cause}"
