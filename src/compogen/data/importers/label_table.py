"""Turns `labels.csv` into files, labels and a split."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from compogen.data.importers.listing import SPLIT_WORDS, Listing, number_names, say_left_out
from compogen.data.io.images import list_images, natural_key
from compogen.data.io.masks import ImageCanvas, Marked, read_mask
from compogen.data.io.tables import SHEET_SUFFIXES, Table, column_key, label_key
from compogen.data.store.dataset import SPLITS, Labels, place_names
from compogen.support.errors import CompogenError, unknown_name
from compogen.support.progress import say

TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
TABLE_SUFFIXES = (*TEXT_SUFFIXES, *SHEET_SUFFIXES)
MOST_PLACES = 64
ORIGINS = "object_from", "background_from"  # the columns that `data replay` writes
OWN_COLUMNS = "filename", "mask", "split", "episode", *ORIGINS


@dataclass(frozen=True)
class Columns:
    """The user's names for the label columns. None means `object1`, ..., `texture1`, ... and `background`."""

    objects: Sequence[str] | None = None
    textures: Sequence[str] | None = None
    background: str | None = None


def find_table(path: Path) -> Path | None:
    """The table of labels that `path` is, or holds. Text beside a spreadsheet was saved from it, and is taken."""
    files = [path] if path.is_file() else sorted(file for file in path.iterdir() if file.stem.lower() == "labels")
    tables = [file for file in files if file.suffix.lower() in TABLE_SUFFIXES]
    tables = [file for file in tables if file.suffix.lower() in TEXT_SUFFIXES] or tables
    if len(tables) > 1:
        raise CompogenError(f"{path} holds {tables[0].name} and {tables[1].name}. Give the path of the one to use.")
    if not tables and (sheets := [file for file in files if file.suffix.lower() == ".numbers"]):
        raise CompogenError(f"{sheets[0]} is Apple's spreadsheet. Save it as labels.csv or labels.xlsx.")
    return tables[0] if tables else None


def _label_columns(table: Table, columns: Columns) -> tuple[list[str], list[str | None], str | None]:
    numbered = [header for header in table.headers if re.fullmatch(r"object[0-9]*", column_key(header))]
    objects = list(columns.objects or sorted(numbered, key=lambda header: natural_key(column_key(header))))
    background = columns.background or ("background" if table.has("background") else None)
    return objects, _texture_columns(table, objects, columns), background


def listing_of(table: Table, columns: Columns) -> Listing:
    objects, textures, background = _label_columns(table, columns)
    known = {column_key(name) for name in (*OWN_COLUMNS, *objects, *textures, background) if name}
    unused = [header for header in table.headers if header and column_key(header) not in known]
    images = table.files("filename")
    refuse_repeats(table, images)
    if not objects and (unused or background):
        raise CompogenError(
            f"{table.path} has no columns object1, object2, ... Name the columns that hold objects with --objects. "
            f"Its columns are: {', '.join(table.headers)}."
        )
    if unused:
        say(f"Columns that are not used: {', '.join(unused)}.")
    labels = read_labels(table, columns) if objects else None
    has_masks, has_splits = (table.has(name) and any(table.column(name)) for name in ("mask", "split"))
    masks = table.files("mask") if has_masks else []
    splits = split_names(table, table.filled("split"), SPLIT_WORDS) if has_splits else None
    cells = zip(*(table.column(name) for name in ORIGINS if table.has(name)), strict=True)
    origins = [list(filter(None, names)) for names in cells]

    def annotate(row: int, canvas: ImageCanvas) -> Marked:
        return read_mask(masks[row], canvas, None if labels is None else place_names(labels, row))

    return Listing(table.path.parent, images, table.where, labels, annotate if masks else None, splits, origins=origins)


def say_unlisted(table: Table, images: Sequence[Path], masks: Sequence[Path] = ()) -> None:
    listed = {*images, *masks}
    beside = (file for folder in sorted({file.parent for file in images}) for file in list_images(folder))
    say_left_out([file for file in beside if file not in listed], f"with no row in {table.path.name}")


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


def refuse_repeats(table: Table, images: Sequence[Path]) -> None:
    first: dict[Path, int] = {}
    for row, image in enumerate(images):
        if first.setdefault(image, row) != row:
            raise CompogenError(
                f"{table.where(row)} repeats {image.name} from line {table.lines[first[image]]}. "
                "Give each image one row, with a column for each of its objects."
            )


def read_labels(table: Table, columns: Columns) -> Labels:
    """The table need not list any files."""
    objects, textures, background = _label_columns(table, columns)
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
    indices, names = number_names(table.path, kind, [cell for column in columns for cell in column])
    return np.reshape(indices, (len(columns), -1)).T, tuple(names)


def split_names(table: Table, cells: Sequence[str], synonyms: Mapping[str, str]) -> list[str]:
    names, known = [synonyms.get(key, key) for key in map(label_key, cells)], (*SPLITS, "test")
    for row, name in enumerate(names):
        if name not in known:
            raise CompogenError(f"{table.where(row)}: {unknown_name('split', name, known)}")
    return names
