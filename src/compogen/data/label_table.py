"""Turns `labels.csv` into files, labels and a split."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from compogen.data.dataset import SPLITS, Labels
from compogen.data.images import natural_key
from compogen.data.spellings import number_names
from compogen.data.split_checks import Where
from compogen.data.tables import Table, column_key, label_key, read_table
from compogen.support.errors import CompogenError, unknown_name
from compogen.support.progress import say

SPLIT_SYNONYMS = {"training": "train", "valid": "val", "validation": "val", "test": "id"}
MOST_PLACES = 64


@dataclass(frozen=True)
class Columns:
    """The user's names for the label columns. None means `object1`, ..., `texture1`, ... and `background`."""

    objects: Sequence[str] | None = None
    textures: Sequence[str] | None = None
    background: str | None = None


@dataclass(frozen=True)
class Listing:
    """The images to import, with whatever is known about them."""

    images: list[Path]
    where: Where
    labels: Labels | None = None
    masks: list[Path] | None = None
    splits: dict[str, np.ndarray] | None = None


def read_label_table(path: Path, columns: Columns) -> Listing:
    table = read_table(path, ["filename", *(columns.objects or ["object1"]), columns.background or "background"])
    return listing_of(table, columns)


def _label_columns(table: Table, columns: Columns) -> tuple[list[str], list[str | None], str | None]:
    numbered = [header for header in table.headers if re.fullmatch(r"object[0-9]*", column_key(header))]
    objects = list(columns.objects or sorted(numbered, key=lambda header: natural_key(column_key(header))))
    background = columns.background or ("background" if table.has("background") else None)
    return objects, _texture_columns(table, objects, columns), background


def read_labels(table: Table, columns: Columns) -> Labels:
    """The labels of a table that lists no files."""
    return _labels(table, *_label_columns(table, columns))


def listing_of(table: Table, columns: Columns) -> Listing:
    objects, textures, background = _label_columns(table, columns)
    known = {
        column_key(name) for name in ("filename", "mask", "split", "episode", *objects, *textures, background) if name
    }
    unused = [header for header in table.headers if header and column_key(header) not in known]
    images = table.files("filename")
    _refuse_repeats(table, images)
    if not objects and (unused or background):
        raise CompogenError(
            f"{table.path} has no columns object1, object2, ... Name the columns that hold objects with --objects. "
            f"Its columns are: {', '.join(table.headers)}."
        )
    if unused:
        say(f"Columns that are not used: {', '.join(unused)}.")
    return Listing(
        images,
        table.where,
        _labels(table, objects, textures, background) if objects else None,
        table.files("mask") if table.has("mask") and any(table.column("mask")) else None,
        _splits(table) if table.has("split") and any(table.column("split")) else None,
    )


def _texture_columns(table: Table, objects: Sequence[str], columns: Columns) -> list[str | None]:
    """The texture column of each object column, where it has one."""
    if columns.textures:
        if len(columns.textures) != len(objects):
            raise CompogenError(f"--textures needs one column for each object column: {', '.join(objects)}.")
        return list(columns.textures)
    names = [
        f"texture{place}" if columns.objects else column_key(header).replace("object", "texture")
        for place, header in enumerate(objects, start=1)
    ]
    return [name if table.has(name) else None for name in names]


def _refuse_repeats(table: Table, images: Sequence[Path]) -> None:
    first: dict[Path, int] = {}
    for row, image in enumerate(images):
        if first.setdefault(image, row) != row:
            raise CompogenError(
                f"{table.where(row)} repeats {image.name} from line {table.lines[first[image]]}. "
                "Give each image one row, with a column for each of its objects."
            )


def _labels(table: Table, objects: Sequence[str], textures: Sequence[str | None], background: str | None) -> Labels:
    if len(objects) > MOST_PLACES:
        raise CompogenError(f"{table.path} has {len(objects)} object columns, and the limit is {MOST_PLACES}.")
    empty = [""] * len(table.rows)
    object_cells = [table.column(name) for name in objects]
    texture_cells = [
        [texture if thing else "" for thing, texture in zip(things, table.column(name) if name else empty, strict=True)]
        for things, name in zip(object_cells, textures, strict=True)
    ]
    background_cells = table.filled(background) if background and any(table.column(background)) else empty
    object_ids, object_names = _encode(table, "object", object_cells)
    if not object_names:
        raise CompogenError(f"{table.path} names no object in {', '.join(objects)}. Fill them in, or remove them.")
    texture_ids, texture_names = _encode(table, "texture", texture_cells)
    background_ids, background_names = _encode(table, "background", [background_cells])
    return Labels(object_ids, texture_ids, background_ids[:, 0], object_names, texture_names, background_names)


def _encode(table: Table, kind: str, columns: Sequence[Sequence[str]]) -> tuple[np.ndarray, tuple[str, ...]]:
    """Indices [row, column] into sorted names."""
    indices, names = number_names(table, kind, [cell for column in columns for cell in column])
    return np.reshape(indices, (len(columns), -1)).T, tuple(names)


def _splits(table: Table) -> dict[str, np.ndarray]:
    written = [label_key(cell) for cell in table.filled("split")]
    if "test" in written:
        say("Images marked test are taken as id. Mark them ood if they show held-out combinations.")
    names = [SPLIT_SYNONYMS.get(name, name) for name in written]
    for row, name in enumerate(names):
        if name not in SPLITS:
            raise CompogenError(f"{table.where(row)}: {unknown_name('split', name, SPLITS)}")
    return {name: np.flatnonzero(np.array(names) == name) for name in SPLITS}
