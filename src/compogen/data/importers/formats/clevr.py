"""Reads CLEVR (Johnson et al. 2017): `scenes/*.json` has the attributes of each image's objects, and no masks."""

import re
from pathlib import Path

from pydantic import BaseModel

from compogen.data.importers.formats.annotated_sets import mentions, own_split, some
from compogen.data.importers.label_table import Columns, read_labels
from compogen.data.importers.listing import SPLIT_WORDS, Listing, counting, say_left_out
from compogen.data.importers.request import ImportRequest
from compogen.data.io.pictures import find_images
from compogen.data.io.tables import Table
from compogen.data.io.text_files import read_fields
from compogen.support.errors import CompogenError, unknown_name
from compogen.support.progress import say

KIND = "images"


class _Thing(BaseModel):
    shape: str
    color: str
    material: str
    size: str


class _Scene(BaseModel):
    image_filename: str
    objects: list[_Thing]
    split: str = ""


class _Scenes(BaseModel):
    scenes: list[_Scene]


def _files(request: ImportRequest) -> list[Path]:
    return [file for file in request.ending(".json") if "scenes" in (file.parent.name + file.stem).lower()]


def claims(request: ImportRequest) -> bool:
    return any(mentions(file, '"image_filename"', '"objects"') for file in some(_files(request)))


def read(request: ImportRequest) -> Listing:
    path, columns = request.path, request.columns
    if columns.background or max(len(columns.objects or ()), len(columns.textures or ())) > 1:
        raise CompogenError("CLEVR has one background. Name one attribute with --objects, and one with --textures.")
    thing, texture = (columns.objects or ["shape"])[0], (columns.textures or ["color"])[0]
    for name in {thing, texture} - _Thing.model_fields.keys():
        raise unknown_name("attribute", name, _Thing.model_fields)
    say(
        f"{path} is read as CLEVR: {thing} is the object, and {texture} its texture. "
        "--objects and --textures choose other attributes. Positions are left out, and there are no masks."
    )
    root = path if path.is_dir() else path.absolute().parents[path.absolute().parent.name == "scenes"]
    scenes = {scene.image_filename: scene for file in _files(request) for scene in _scenes(file)}
    pictures = find_images(root / "images" if (root / "images").is_dir() else root)
    if not (given := {file: _split(scenes[file.name]) for file in pictures if file.name in scenes}):
        raise CompogenError(f"None of the images of its scenes is in {root}. Put them in the folder images.")
    say_left_out([file for file in pictures if file not in given], "with no scene")
    say_left_out(sorted(scenes.keys() - {file.name for file in given}), f"that the scenes name and {root} lacks")
    images, splits = own_split(given)

    places = range(max(len(scenes[file.name].objects) for file in images))
    headers = [f"{kind}{place + 1}" for place in places for kind in ("object", "texture")]
    rows = [[getattr(one, name) for one in scenes[file.name].objects for name in (thing, texture)] for file in images]
    table = Table(path, headers, [row + [""] * (len(headers) - len(row)) for row in rows], [1] * len(rows))
    return Listing(root, images, counting(images), read_labels(table, Columns()), splits=splits, split_by="lists")


def _scenes(file: Path) -> list[_Scene]:
    """The generator also writes a file for each scene."""
    about = "a file of CLEVR scenes", "Give each scene its image_filename and objects."
    if mentions(file, '"scenes"'):
        return read_fields(file, _Scenes, *about).scenes
    return [read_fields(file, _Scene, *about)]


def _split(scene: _Scene) -> str | None:
    """CoGenT adds its condition, as in `valB`."""
    return SPLIT_WORDS.get(re.sub("[AB]$", "", scene.split))
