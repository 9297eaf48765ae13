"""Turns `labels.csv` into files, labels and a split."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from compogen.data.dataset import ABSENT, SPLITS, Labels
from compogen.data.images import natural_key
from compogen.data.split_checks import Where
from compogen.data.tables import Table, column_key, label_key, read_table, tidy
from compogen.support.errors import CompogenError, unknown_name
from compogen.support.progress import say

SPLIT_SYNONYMS = {"training": "train", "valid": "val", "validation": "val", "test": "id"}
MOST_CLASSES = 5000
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
    images = _files(table, "filename")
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
        _files(table, "mask") if table.has("mask") and any(table.column("mask")) else None,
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


def _filled(table: Table, name: str) -> list[str]:
    cells = table.column(name)
    if "" in cells:
        remedy = "Fill it in, or remove the row" + ("." if name == "filename" else " or the whole column.")
        raise CompogenError(f"{table.where(cells.index(''))} has an empty {name} cell. {remedy}")
    return cells


def _files(table: Table, name: str) -> list[Path]:
    @cache
    def entries(folder: Path) -> dict[str, list[Path]]:
        found: dict[str, list[Path]] = {}
        for entry in folder.iterdir() if folder.is_dir() else ():
            found.setdefault(label_key(entry.name), []).append(entry)
        return found

    paths = []
    for row, cell in enumerate(_filled(table, name)):
        path = table.path.parent
        for part in Path(cell.replace("\\", "/")).parts:
            # Windows and macOS ignore case and how accents are stored, so their tables often differ from the files.
            # Unlike `Path.exists`, `os.path.exists` takes an overlong name for a missing one.
            alike = [] if os.path.exists(path / part) else entries(path).get(label_key(part), [])  # noqa: PTH110
            path = alike[0] if len(alike) == 1 else path / part
        if not os.path.isfile(path):  # noqa: PTH113
            raise CompogenError(
                f"{table.where(row)}: the file {cell!r} does not exist. "
                f"Give its path from {table.path.parent}, or remove the row."
            )
        paths.append(path)
    return paths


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
    background_cells = _filled(table, background) if background and any(table.column(background)) else empty
    object_ids, object_names = _encode(table, "object", object_cells)
    if not object_names:
        raise CompogenError(f"{table.path} names no object in {', '.join(objects)}. Fill them in, or remove them.")
    texture_ids, texture_names = _encode(table, "texture", texture_cells)
    background_ids, background_names = _encode(table, "background", [background_cells])
    return Labels(object_ids, texture_ids, background_ids[:, 0], object_names, texture_names, background_names)


def _encode(table: Table, kind: str, columns: Sequence[Sequence[str]]) -> tuple[np.ndarray, tuple[str, ...]]:
    """Indices [row, column] into sorted names. A class takes the commonest of its spellings."""
    spellings: dict[str, list[str]] = {}
    for spelling, _ in Counter(tidy(cell) for column in columns for cell in column).most_common():
        if spelling:
            spellings.setdefault(label_key(spelling), []).append(spelling)
    if len(spellings) > MOST_CLASSES:
        raise CompogenError(
            f"{table.path} has {len(spellings):,} {kind} classes, and the limit is {MOST_CLASSES:,}. "
            "Check that the columns hold class names."
        )
    if merged := ["/".join(alike) for alike in spellings.values() if len(alike) > 1]:
        say(f"These spellings are taken as one {kind}: {', '.join(merged[:8])}{', ...' * (len(merged) > 8)}.")
    index = {key: number for number, key in enumerate(sorted(spellings, key=lambda key: (natural_key(key), key)))}
    indices = np.array([[index.get(label_key(cell), ABSENT) for cell in column] for column in columns])
    return indices.T, tuple(spellings[key][0] for key in index)


def _splits(table: Table) -> dict[str, np.ndarray]:
    written = [label_key(cell) for cell in _filled(table, "split")]
    if "test" in written:
        say("Images marked test are taken as id. Mark them ood if they show held-out combinations.")
    names = [SPLIT_SYNONYMS.get(name, name) for name in written]
    for row, name in enumerate(names):
        if name not in SPLITS:
            raise CompogenError(f"{table.where(row)}: {unknown_name('split', name, SPLITS)}")
    return {name: np.flatnonzero(np.array(names) == name) for name in SPLITS}
