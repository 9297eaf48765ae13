"""Reads PUG: SPAR and PUG: Animals (Bordes et al. 2023), as folders or as parquet files."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from compogen.data.importers.label_table import Columns, find_table, listing_of, read_labels
from compogen.data.importers.listing import Listing
from compogen.data.importers.request import Request
from compogen.data.io.parquet import ParquetRows, find_shards, read_parquet_labels
from compogen.data.io.tables import Table, column_key, label_key, read_table
from compogen.support.errors import CompogenError, counted
from compogen.support.progress import say

KIND = "images"
LICENCE = (
    "PUG is licensed under CC BY-NC 4.0: credit its makers, and use it for no commercial purpose. Its terms add that "
    "the data should not be used to train generative models. `compogen learn` and the VAE presets train one; "
    "`compogen audit` and the supervised presets do not."
)
ANIMALS_TABLE = "labels_pug_animal.csv"
MARKS = ("world_name", "character_name", "character_texture")  # columns of both tables
TEXTURES = {"character_name": "character_texture", "character2_name": "character2_texture"}  # by object column
BLANK = "blank"
HEADER_BYTES = 4096


def _files(path: Path) -> list[Path]:
    """PUG's table or parquet files at `path`, known by their columns; none if it holds something else."""
    table = path / ANIMALS_TABLE if (path / ANIMALS_TABLE).is_file() else find_table(path)
    if table is None:
        return find_shards(path, MARKS)
    with table.open("rb") as file:
        header = file.readline(HEADER_BYTES)
    return [table] if all(mark.encode() in header for mark in MARKS) else []


def claims(request: Request) -> bool:
    return bool(_files(request.path))


def read(request: Request) -> Listing | ParquetRows:
    files, columns = _files(request.path), request.columns
    is_parquet = files[0].suffix.lower() == ".parquet"
    whole = read_parquet_labels(files) if is_parquet else read_table(files[0], MARKS)
    is_spar = whole.has("character2_name")
    name = "PUG: SPAR" if is_spar else "PUG: Animals"
    say(f"This is {name}. {LICENCE}")

    objects = list(columns.objects or [column for column in TEXTURES if whole.has(column)])
    textures = columns.textures or ([TEXTURES[column] for column in objects] if set(objects) <= set(TEXTURES) else None)
    columns = Columns(objects, textures, columns.background or "world_name")
    table, kept = _without_blanks(whole, objects)
    provenance = {"imported": name, "licence": LICENCE, "rendered": True}
    if is_parquet:
        return ParquetRows(files, kept, read_labels(table, columns), provenance)
    if not is_spar:  # each animal has a folder
        table = _with_column(table, "filename", map("{}/{}".format, *map(table.column, ("character_name", "filename"))))
    return replace(listing_of(table, columns), keep_photos=False, provenance=provenance)


def _without_blanks(table: Table, objects: list[str]) -> tuple[Table, list[int]]:
    """The table with `blank` as an empty cell and without scenes of no animal, and the rows that remain."""
    for name in objects:
        blanks = {cell for cell in set(table.column(name)) if label_key(cell) in (BLANK, "")}
        table = _with_column(table, name, ["" if cell in blanks else cell for cell in table.column(name)])
    kept = [row for row, animals in enumerate(zip(*map(table.column, objects), strict=True)) if any(animals)]
    if not kept:
        raise CompogenError(f"{table.path} names no animal in {', '.join(objects)}. Give the whole table.")
    if len(kept) < len(table.rows):
        say(f"Left out {counted(len(table.rows) - len(kept), 'scene')} with no animal, as in Brady et al.")
    return replace(table, rows=[table.rows[row] for row in kept], lines=[table.lines[row] for row in kept]), kept


def _with_column(table: Table, name: str, cells: Iterable[str]) -> Table:
    place = list(map(column_key, table.headers)).index(column_key(name))
    rows = [[*row[:place], cell, *row[place + 1 :]] for row, cell in zip(table.rows, cells, strict=True)]
    return replace(table, rows=rows)
