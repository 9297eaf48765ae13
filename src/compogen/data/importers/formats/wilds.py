"""Reads the table of Waterbirds (Sagawa et al. 2020), and others with its columns `img_filename`, `y` and `split`."""

from contextlib import suppress
from pathlib import Path

from compogen.data.importers.label_table import TABLE_SUFFIXES, find_table, refuse_repeats, say_unlisted, split_names
from compogen.data.importers.listing import SPLIT_WORDS, Listing, one_object_labels
from compogen.data.importers.request import ImportRequest
from compogen.data.io.images import is_junk
from compogen.data.io.tables import SHEET_SUFFIXES, Table, has_columns, read_table
from compogen.support.errors import CompogenError
from compogen.support.progress import say

KIND = "images"
FILES = "img_filename"
SPLITS = {"0": "train", "1": "val", "2": "test"} | SPLIT_WORDS
WATERBIRDS = {"y": {"0": "landbird", "1": "waterbird"}, "place": {"0": "land", "1": "water"}}


def _is_own(file: Path) -> bool:
    is_table = file.is_file() and file.suffix.lower() in TABLE_SUFFIXES and not is_junk(file.name)
    return is_table and has_columns(file, [FILES]) and not has_columns(file, ["filename"])


def _table(path: Path) -> Path:
    named = (path / f"metadata{suffix}" for suffix in (".csv", *SHEET_SUFFIXES))
    return find_table(path) or next(filter(Path.is_file, named), path)


def claims(request: ImportRequest) -> bool:
    return _is_own(_table(request.path))


def read(request: ImportRequest) -> Listing:
    path, columns = request.path, request.columns
    table = read_table(_table(path), [FILES, "y", "split", "place"])
    if columns.textures or len(columns.objects or ()) > 1:
        raise CompogenError(f"{table.path} gives one object an image, and no texture. Name one column with --objects.")
    thing = columns.objects[0] if columns.objects else "y"
    behind = columns.background or ("place" if table.has("place") else None)
    is_waterbirds = table.has("place_filename")
    roles = f"{thing} is the object" + (f", and {behind} the background" if behind else "")
    say(f"{table.path} is read as a {'Waterbirds' if is_waterbirds else 'WILDS'} table: {roles}.")
    if path.is_dir() and (others := [file for file in sorted(path.glob("*.csv")) if file != table.path]):
        for other in filter(_is_own, others):
            say(f"{other.name} is another such table. To use it, import {other}.")

    images = table.files(FILES)
    refuse_repeats(table, images)
    labels = one_object_labels(
        table.path, _values(table, thing, is_waterbirds), _values(table, behind, is_waterbirds) if behind else None
    )
    splits = split_names(table, _values(table, "split"), SPLITS) if table.has("split") else None
    say_unlisted(table, images)
    return Listing(table.path.parent, images, table.where, labels, splits=splits)


def _values(table: Table, column: str, is_waterbirds: bool = False) -> list[str]:
    cells = [_plain(cell) for cell in table.filled(column)]
    if not is_waterbirds or (names := WATERBIRDS.get(column)) is None:
        return cells
    for row, cell in enumerate(cells):
        if cell not in (*names, *names.values()):
            raise CompogenError(
                f"{table.where(row)} has {cell!r} as {column}, where Waterbirds has 0 or 1. Correct it."
            )
    return [names.get(cell, cell) for cell in cells]


def _plain(cell: str) -> str:
    """Spreadsheets and pandas write 1 as 1.0 or 1.00E+00."""
    with suppress(ValueError):
        if (number := float(cell)).is_integer():
            return str(int(number))
    return cell
