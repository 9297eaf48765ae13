"""Reads YOLO and Darknet: for each image a text file, with a line for each box or polygon."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from compogen.data.importers.formats.annotated_sets import (
    annotated_listing,
    folder_split,
    matching,
    mentions,
    one_each,
    some,
)
from compogen.data.importers.listing import SPLIT_WORDS, Listing, say_left_out
from compogen.data.importers.request import ImportRequest
from compogen.data.io.images import SUFFIXES, list_images
from compogen.data.io.masks import MARGIN, ImageCanvas, Marked, Shape, around, marked
from compogen.data.io.pictures import find_images
from compogen.data.io.tables import tidy
from compogen.data.io.text_files import read_lines, read_text, read_yaml
from compogen.support.errors import CompogenError, blaming
from compogen.support.progress import say

YAML_SUFFIXES = ".yaml", ".yml"
SETTINGS_SUFFIXES = *YAML_SUFFIXES, ".data"
NAME_FILES = "*.names", "classes.txt", "labels.txt", "*/*.names", "*/classes.txt", "*/*/classes.txt", "*/*.labels"
KIND = "images"
FIRST_LINE = r"\A\s*[0-9][0-9.]*(?:[ \t]+[-+0-9.,eE]+){4}"
IMAGE_FOLDERS = "images", "jpegimages"


@dataclass(frozen=True)
class _Settings:
    """From `data.yaml`, or from Darknet's `obj.data` and `obj.names`."""

    folder: Path
    file: Path | None  # that names the classes
    names: dict[int, str]
    fields: dict[str, Any]


def _read_settings(path: Path) -> _Settings:
    file = path if path.is_file() else _settings_file(path)
    folder = file.parent if file else path
    if file and file.suffix.lower() in YAML_SUFFIXES:
        fields = {key.lower(): value for key, value in read_yaml(file).items()}
        return _Settings(folder, file, _names(file, fields.get("names") or []), fields)
    fields = {own.stem.lower(): own.name for own in folder.glob("*.txt") if own.stem.lower() in SPLIT_WORDS}
    if file:
        lines = (line.partition("=") for line in read_lines(file))
        fields = {key.strip().lower(): value.strip() for key, _, value in lines}
    named = _find(_Settings(folder, None, {}, {}), fields["names"], folder) if fields.get("names") else None
    named = named or next((own for pattern in NAME_FILES for own in matching(folder, pattern)), None)
    return _Settings(folder, named, _names(named, read_lines(named)) if named else {}, fields)


def _settings_file(folder: Path) -> Path | None:
    files = [file for suffix in SETTINGS_SUFFIXES for file in matching(folder, f"*{suffix}")]
    own = [file for file in files if file.name == "data.yaml"] or [file for file in files if mentions(file, "names")]
    own = own or matching(folder, "*/data.yaml")  # an archive unpacks into a folder of its own
    if len(own) > 1:
        raise CompogenError(f"{folder} holds {own[0]} and {own[1]}. Give the path of the one to use.")
    return own[0] if own else None


def _names(file: Path, names: object) -> dict[int, str]:
    numbered = dict(enumerate(names)) if isinstance(names, list) else names
    if not isinstance(numbered, dict) or not all(str(number).isdecimal() for number in numbered):
        raise CompogenError(f"{file} must give names as a list, or as lines such as `0: person`.")
    return {int(number): tidy(str(name)) for number, name in numbered.items()}


def _listed_images(settings: _Settings) -> dict[Path, str]:
    """Each image's split. A later split wins an image that two name, unless it only repeats train."""
    parts: dict[str, list[Path]] = {"train": [], "val": [], "test": []}
    for key, value in settings.fields.items():
        for entry in (value if isinstance(value, list) else [value]) if key in SPLIT_WORDS and value else ():
            parts[SPLIT_WORDS[key]] += _images(settings, key, str(entry))
    if not parts["train"]:
        return {}
    held_out = {split: files for split, files in parts.items() if split == "train" or set(files) != set(parts["train"])}
    return {file: split for split, files in held_out.items() for file in files}


def _images(settings: _Settings, split: str, entry: str) -> list[Path]:
    """An entry is a folder of images, or a text file that lists them."""
    if (place := _find(settings, entry, settings.folder)) is None:
        say(f"The split {split} is given as {entry}, which is not in {settings.folder}.")
        return []
    if place.is_dir():
        return list_images(place, recursive=True)
    if place.suffix.lower() in SUFFIXES:
        return [place]
    found = {line: _find(settings, line, place.parent, settings.folder) for line in read_lines(place)}
    images = {line: file for line, file in found.items() if file and file.suffix.lower() in SUFFIXES}
    say_left_out([line for line in found if line not in images], f"that {place.name} names and {place.parent} lacks")
    return list(images.values())


def _find(settings: _Settings, entry: str, *folders: Path) -> Path | None:
    places = (place for folder in folders for place in _places(settings, entry, folder))
    return next(filter(os.path.exists, places), None)


def _places(settings: _Settings, entry: str, folder: Path) -> Iterator[Path]:
    """Paths are often from another machine or folder, as is Roboflow's `../train/images`, so their ends are tried."""
    parts = PureWindowsPath(entry).parts
    written = Path(entry.replace("\\", "/"))
    if ".." not in parts and (base := settings.fields.get("path")):
        yield folder / str(base) / written
    inside = [part for part in parts if part != ".." and part != PureWindowsPath(entry).anchor]
    yield from (folder.joinpath(*inside[start:]) for start in range(len(inside)))
    yield Path(os.path.normpath(folder / str(settings.fields.get("path") or "") / written))


def _label_file(image: Path) -> Path | None:
    """In `labels`, which stands for the last `images` of the path, or else beside the image."""
    places, parts = [image.with_suffix(".txt")], image.with_suffix(".txt").absolute().parts
    if folders := [place for place, name in enumerate(parts) if name.lower() in IMAGE_FOLDERS]:
        places[:0] = (Path(*parts[: folders[-1]], name, *parts[folders[-1] + 1 :]) for name in ("labels", "Labels"))
    return next(filter(Path.is_file, places), None)


def claims(request: ImportRequest) -> bool:
    if request.path.is_file():
        return request.path.suffix.lower() in SETTINGS_SUFFIXES
    stems = {file.stem for file in request.ending(*SUFFIXES)}
    files = [file for file in request.ending(".txt") if file.stem in stems and file.stat().st_size]
    return any(mentions(file, FIRST_LINE) for file in some(files))


def read(request: ImportRequest) -> Listing:
    path = request.path
    root, settings = path if path.is_dir() else path.parent, _read_settings(path)
    classes = f"the classes of {settings.file.name}" if settings.file and settings.names else "numbers for classes"
    say(f"{path} is read as YOLO, with {classes}.")
    given: Mapping[Path, str | None] = _listed_images(settings)
    if not given:
        given = {image: folder_split(root, image) for image in find_images(root)}
    elif path.is_dir():
        known = {image.resolve() for image in given}
        say_left_out([file for file in request.ending(*SUFFIXES) if file.resolve() not in known], "that no split names")

    takers = {image: file for image in given if (file := _label_file(image))}
    if not (labels := one_each(takers)):
        raise CompogenError(f"No image of {path} has a text file of its name, beside it or in the folder labels.")
    say_left_out([image for image in takers if image not in labels], "that copy another with the same label file")
    given = {image: split for image, split in given.items() if image in labels or image not in takers}
    annotated = {given[image] for image in labels} | {"train"}
    say_left_out([image for image in given if given[image] not in annotated], "of a split with no label files")
    given = {image: split for image, split in given.items() if split in annotated}
    in_labels = (file.resolve() for file in request.ending(".txt") if file.name != "classes.txt")
    folders = {file.resolve().parent for image, file in labels.items() if "labels" in file.parts[-3:]}
    strays = {file for file in in_labels if file.parent in folders} - set(map(Path.resolve, labels.values()))
    say_left_out(sorted(strays), "with no image", "label file")

    if are_boxes := _are_oriented_boxes(labels.values(), settings):
        say("Its polygons are all oriented boxes, so each becomes the upright box around it.")

    def annotate(image: Path, canvas: ImageCanvas) -> Marked:
        if image not in labels:
            canvas.remarks.append("{images} had no label file, which means no objects, such as {file}.")
        shapes = _shapes(labels[image], settings) if image in labels else []
        if are_boxes:
            shapes = [Shape(one.name, around(one.polygons[0])) if one.polygons else one for one in shapes]
        return marked(shapes, None, canvas, is_relative=True)

    return annotated_listing(root, given, annotate)


def _are_oriented_boxes(files: Iterable[Path], settings: _Settings) -> bool:
    """They are written as polygons. In relative coordinates a turned rectangle is a parallelogram."""
    count = 0
    with suppress(CompogenError):  # the file is listed with the other unreadable ones
        for shape in (shape for file in files for shape in _shapes(file, settings)):
            corners = np.reshape(shape.polygons, (-1, 2))
            is_inside = ((corners > 0) & (corners < 1)).all()  # others may be clipped
            if len(corners) != 4 or (is_inside and np.abs(corners[::2].sum(0) - corners[1::2].sum(0)).max() > 0.005):
                return False
            count += 1
    return count > 0


def _shapes(file: Path, settings: _Settings) -> list[Shape]:
    has_keypoints = "kpt_shape" in settings.fields
    shapes = {}  # by line, as a line that is repeated is one object
    for number, line in enumerate(read_text(file, "text").splitlines(), start=1):
        if words := tuple(line.split()):
            has_track = len(words) == 6 and words[-1].isdecimal()  # CVAT ends a box with its track's number
            with blaming(f"{file}, line {number}"):
                shapes[words] = _shape(words[:5] if has_keypoints or has_track else words, settings.names)
    return list(shapes.values())


def _shape(words: tuple[str, ...], names: Mapping[int, str]) -> Shape:
    expected = "Give a class number, then the box's centre, width and height, or a polygon's x and y in turn"
    try:
        kind, *values = (float(re.sub(r"(?<=\d),(?=\d)", ".", word)) for word in words)
    except ValueError as error:
        raise CompogenError(f"{error}. {expected}.") from error
    if len(values) < 4 or len(values) % 2:
        raise CompogenError(f"It has {len(words)} values. {expected}.")
    if not all(-MARGIN <= value <= 1 + MARGIN for value in values):
        raise CompogenError("Its coordinates are not from 0 to 1. Divide them by the image's width and height.")
    if not kind.is_integer() or kind < 0 or (names and kind not in names):
        raise CompogenError(f"There is no class {words[0]}. The data names {len(names):,}, which count from 0.")
    name = names.get(int(kind), str(int(kind)))
    if len(values) > 4:
        return Shape(name, polygons=[values])
    x, y, width, height = values
    return Shape(name, (x - width / 2, y - height / 2, x + width / 2, y + height / 2))
