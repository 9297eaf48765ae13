"""Reads YOLO and Darknet: for each picture a text file, with a line for each box or polygon."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from compogen.data.importers.canvas import Canvas
from compogen.data.importers.formats.annotated_sets import (
    annotated_listing,
    folder_split,
    mentions,
    one_each,
    say_strays,
    some,
)
from compogen.data.importers.formats.shapes import MARGIN, Shape, around, marked
from compogen.data.importers.formats.yolo_settings import SETTINGS_SUFFIXES, Settings, listed_pictures, read_settings
from compogen.data.importers.label_table import refuse_columns
from compogen.data.importers.listing import Listing, Marked, say_left_out
from compogen.data.importers.request import Request
from compogen.data.io.finding import find_images
from compogen.data.io.images import SUFFIXES
from compogen.data.io.tables import MOST_BYTES
from compogen.data.io.text_files import read_text
from compogen.support.errors import CompogenError, blaming
from compogen.support.progress import say

KIND = "images"
FIRST_LINE = r"\A\s*[0-9][0-9.]*(?:[ \t]+[-+0-9.,eE]+){4}"
PICTURE_FOLDERS = "images", "jpegimages"


def _label_file(picture: Path) -> Path | None:
    """In `labels`, which stands for the last `images` of the path, or else beside the picture."""
    places, parts = [picture.with_suffix(".txt")], picture.with_suffix(".txt").absolute().parts
    if folders := [place for place, name in enumerate(parts) if name.lower() in PICTURE_FOLDERS]:
        places[:0] = (Path(*parts[: folders[-1]], name, *parts[folders[-1] + 1 :]) for name in ("labels", "Labels"))
    return next(filter(Path.is_file, places), None)


def claims(request: Request) -> bool:
    if request.path.is_file():
        return request.path.suffix.lower() in SETTINGS_SUFFIXES
    stems = {file.stem for file in request.ending(*SUFFIXES)}
    files = [file for file in request.ending(".txt") if file.stem in stems and file.stat().st_size]
    return any(mentions(file, FIRST_LINE) for file in some(files))


def read(request: Request) -> Listing:
    path = request.path
    refuse_columns(path, request.columns)
    root, settings = path if path.is_dir() else path.parent, read_settings(path)
    classes = f"the classes of {settings.file.name}" if settings.file and settings.names else "numbers for classes"
    say(f"{path} is read as YOLO, with {classes}.")
    given: Mapping[Path, str | None] = listed_pictures(settings)
    if not given:
        given = {picture: folder_split(root, picture) for picture in find_images(root)}
    elif path.is_dir():
        known = {picture.resolve() for picture in given}
        say_left_out([file for file in request.ending(*SUFFIXES) if file.resolve() not in known], "that no split names")

    takers = {picture: file for picture in given if (file := _label_file(picture))}
    if not (labels := one_each(takers)):
        raise CompogenError(f"No picture of {path} has a text file of its name, beside it or in the folder labels.")
    say_left_out([picture for picture in takers if picture not in labels], "that copy another with the same label file")
    given = {picture: split for picture, split in given.items() if picture in labels or picture not in takers}
    annotated = {given[picture] for picture in labels} | {"train"}
    say_left_out([picture for picture in given if given[picture] not in annotated], "of a split with no label files")
    given = {picture: split for picture, split in given.items() if split in annotated}
    in_labels = (file.resolve() for file in request.ending(".txt") if file.name != "classes.txt")
    folders = {file.resolve().parent for picture, file in labels.items() if "labels" in file.parts[-3:]}
    say_strays((file for file in in_labels if file.parent in folders), map(Path.resolve, labels.values()), "label file")

    if are_boxes := _are_oriented_boxes(labels.values(), settings):
        say("Its polygons are all oriented boxes, so each becomes the upright box around it.")

    def annotate(picture: Path, canvas: Canvas) -> Marked:
        if picture not in labels:
            canvas.remarks.append("{images} had no label file, which means no objects, such as {file}.")
        shapes = _shapes(labels[picture], settings) if picture in labels else []
        if are_boxes:
            shapes = [Shape(one.name, around(one.polygons[0])) if one.polygons else one for one in shapes]
        return marked(shapes, None, canvas, is_relative=True)

    return annotated_listing(root, given, annotate)


def _are_oriented_boxes(files: Iterable[Path], settings: Settings) -> bool:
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


def _shapes(file: Path, settings: Settings) -> list[Shape]:
    shapes = {}  # by line, as a line that is repeated is one object
    for number, line in enumerate(read_text(file, "text", MOST_BYTES).splitlines(), start=1):
        if words := tuple(line.split()):
            has_track = len(words) == 6 and words[-1].isdecimal()  # CVAT ends a box with its track's number
            with blaming(f"{file}, line {number}"):
                shapes[words] = _shape(words[:5] if settings.has_keypoints or has_track else words, settings.names)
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
        raise CompogenError("Its coordinates are not from 0 to 1. Divide them by the picture's width and height.")
    if not kind.is_integer() or kind < 0 or (names and kind not in names):
        raise CompogenError(f"There is no class {words[0]}. The data names {len(names):,}, which count from 0.")
    name = names.get(int(kind), str(int(kind)))
    if len(values) > 4:
        return Shape(name, polygons=[values])
    x, y, width, height = values
    return Shape(name, (x - width / 2, y - height / 2, x + width / 2, y + height / 2))
