"""Reads LabelMe: a JSON file of shapes for each image, which may also hold the image."""

import base64
import io
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Literal

import numpy as np
from PIL import Image
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, PositiveInt

from compogen.data.importers.formats.annotated_sets import (
    annotated_listing,
    folder_split,
    mentions,
    paired,
    say_unpaired,
    some,
)
from compogen.data.importers.listing import Listing
from compogen.data.importers.request import ImportRequest
from compogen.data.io.images import SUFFIXES, open_image
from compogen.data.io.masks import ImageCanvas, Marked, Shape, around, marked
from compogen.data.io.pictures import find_images
from compogen.data.io.tables import label_key, tidy
from compogen.data.io.text_files import read_fields
from compogen.data.store.annotations import Size
from compogen.support.errors import CompogenError, unknown_name
from compogen.support.progress import say

KIND = "images"
SIGNS = '"shapes"', '"imagePath"'
ROLES: dict[str, Literal["void", "hole"]] = {"__ignore__": "void", "_background_": "hole"}
# The fewest points of each kind of shape that has an area.
AREAS = {"polygon": 3, "oriented_rectangle": 3, "rotation": 3, "rectangle": 2, "circle": 2, "mask": 2}
MARKS = "point", "points", "line", "linestrip"
CIRCLE = np.exp(2j * np.pi * np.arange(120) / 120)


class _Drawing(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    label: str
    points: list[tuple[FiniteFloat, FiniteFloat]]
    shape_type: str | None = None
    group_id: str | None = None
    mask: str | None = None  # a PNG in base 64, which fills the box of the points

    @property
    def kind(self) -> str:
        return label_key(self.shape_type or "polygon")


class _Sheet(BaseModel):
    shapes: list[_Drawing]
    picture: str = Field("", alias="imagePath")
    content: str | None = Field(None, alias="imageData")
    height: PositiveInt | None = Field(None, alias="imageHeight")
    width: PositiveInt | None = Field(None, alias="imageWidth")


class _Embedded(io.BytesIO):
    def __init__(self, file: Path, text: str) -> None:
        self.file = file
        try:
            super().__init__(base64.b64decode(text))
        except ValueError as error:
            raise CompogenError(f"{self} is not in base 64. Save the file again with LabelMe.") from error

    def __repr__(self) -> str:
        return f"The image in {self.file}"


def claims(request: ImportRequest) -> bool:
    return request.path.is_dir() and any(mentions(file, *SIGNS) for file in some(request.ending(".json")))


def read(request: ImportRequest) -> Listing:
    path, files = request.path, request.ending(".json")
    say(f"{path} is read as LabelMe. Shapes with one label and one group_id are one object.")
    images = find_images(path) if request.ending(*SUFFIXES) else []
    sheets = paired(path, images, files)
    by_path, used = {image.resolve(): image for image in images}, set(sheets.values())
    for file in files:
        if file not in used and mentions(file, SIGNS[0]):
            named = by_path.get(_named_image(file))
            sheets[file if named is None or named in sheets else named] = file
    say_unpaired(images, [], sheets, "JSON file")
    given = {image: folder_split(path, image) for image in sheets}
    listing = annotated_listing(path, given, lambda image, canvas: _marked(sheets[image], canvas))
    return replace(listing, embedded={file: partial(_image, file) for file in files if file in sheets})


def _read(file: Path) -> _Sheet:
    return read_fields(file, _Sheet, "a LabelMe file", "Save it again with LabelMe.")


def _named_image(file: Path) -> Path:
    try:
        return file.parent.joinpath(*PureWindowsPath(_read(file).picture).parts).resolve()
    except (CompogenError, ValueError):
        return file  # it is listed with the other unreadable files


def _image(file: Path) -> io.BytesIO:
    if not (sheet := _read(file)).content:
        raise CompogenError(f"{file} is for {sheet.picture!r}, which is missing. Put that image beside it.")
    return _Embedded(file, sheet.content)


def _marked(file: Path, canvas: ImageCanvas) -> Marked:
    sheet = _read(file)
    groups: dict[tuple[str, str | int], list[_Drawing]] = defaultdict(list)
    for index, drawing in enumerate(sheet.shapes):
        if drawing.kind not in (*AREAS, *MARKS):
            raise CompogenError(f"{file}: {unknown_name('shape_type', drawing.kind, [*AREAS, *MARKS])}")
        if drawing.kind in AREAS and len(drawing.points) >= AREAS[drawing.kind]:
            groups[tidy(drawing.label), drawing.group_id or index].append(drawing)
        else:
            canvas.remarks.append("Points and lines have no area, and are left out of {images}, such as {file}.")
    shapes = [_shape(file, name, parts) for (name, _), parts in groups.items()]
    return marked(shapes, (sheet.height, sheet.width) if sheet.height and sheet.width else None, canvas)


def _shape(file: Path, name: str, parts: Sequence[_Drawing]) -> Shape:
    box = around([value for part in parts for point in part.points for value in point])
    polygons = [_polygon(part) for part in parts if part.kind in ("polygon", "circle")]
    bitmaps = [partial(_bitmap, file, part) for part in parts if part.kind == "mask"]
    return Shape(name, box, polygons, bitmaps, ROLES.get(name, "object"))


def _polygon(drawing: _Drawing) -> list[float]:
    if drawing.kind != "circle":
        return [value for point in drawing.points for value in point]
    centre, edge = (complex(*point) for point in drawing.points[:2])
    return (centre + abs(edge - centre) * CIRCLE).view(float).tolist()


def _bitmap(file: Path, drawing: _Drawing, size: Size) -> np.ndarray:
    whole, corner = Image.new("L", size[::-1]), np.min(drawing.points, axis=0).clip(-max(size), max(size))
    whole.paste(open_image(_Embedded(file, drawing.mask or "")).convert("L"), (int(corner[0]), int(corner[1])))
    return np.asarray(whole) > 0
