"""Reads PUG: SPAR and PUG: Animals (Bordes et al. 2023), as folders or as parquet files."""

import io
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from PIL import Image

from compogen.data.importers.image_import import FITTED_SIDE, LARGEST_KEPT_SIDE
from compogen.data.importers.label_table import Columns, find_table, listing_of, read_labels
from compogen.data.importers.listing import Listing
from compogen.data.importers.request import ImportRequest
from compogen.data.io.images import is_junk, list_images, natural_key, open_image, prepare_image
from compogen.data.io.tables import Table, column_key, label_key, read_table
from compogen.data.splits.assigning import ready_split
from compogen.data.store.dataset import Labels
from compogen.data.store.writer import create_dataset
from compogen.support.errors import CompogenError, counted, require
from compogen.support.progress import progress, say

IMAGE = "image"
ROWS_AT_ONCE = 64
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


@dataclass(frozen=True)
class ParquetRows:
    """What a reader finds where the images are not files."""

    shards: list[Path]
    rows: list[int]  # those to import, counted from 0 through all the shards
    labels: Labels
    provenance: dict[str, Any]


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    arrow, parquet = (require(name, "formats", "Reading parquet") for name in ("pyarrow", "pyarrow.parquet"))
    try:
        with path.open("rb") as raw, parquet.ParquetFile(raw) as file:  # Arrow takes only names in UTF-8
            yield file
    except (arrow.ArrowException, OSError) as error:
        raise CompogenError(f"{path} is not a readable parquet file ({error}). Download it again.") from error


def find_shards(path: Path, columns: Collection[str]) -> list[Path]:
    """The parquet files that `path` is, or holds itself or in `data`, if they have images and these columns."""
    found = [path] if path.is_file() else [*path.glob("*.parquet"), *path.glob("data/*.parquet")]
    shards = [file for file in found if file.suffix.lower() == ".parquet" and not is_junk(file.name)]
    if not shards or (path.is_dir() and list_images(path)):
        return []
    for shard in shards:
        with _opened(shard) as file:
            missing = [name for name in (IMAGE, *columns) if name not in file.schema_arrow.names]
        if missing and path.is_dir() and list_images(path, recursive=True):
            return []
        if missing:
            raise CompogenError(
                f"{shard} lacks the columns {', '.join(missing)}, and only PUG is read from parquet. "
                "Save other data as image files with a labels.csv."
            )
    return sorted(shards, key=natural_key)


def read_parquet_labels(shards: list[Path]) -> Table:
    """Every column but the images, as text. The table's lines are rows, counted from 1 through all the files."""
    table = Table(shards[0] if len(shards) == 1 else shards[0].parent, [], [], [])
    for shard in shards:
        with _opened(shard) as file:
            names = sorted(name for name in file.schema_arrow.names if name != IMAGE)
            columns = file.read(columns=names).to_pydict()
        if table.headers not in ([], names):
            raise CompogenError(f"{shard} has other columns than {shards[0].name}. Keep one dataset in a folder.")
        table.headers[:] = names
        rows = zip(*(columns[name] for name in names), strict=True)
        table.rows.extend(["" if cell is None else str(cell).strip() for cell in row] for row in rows)
    table.lines.extend(range(1, len(table.rows) + 1))
    return table


def _contents(shards: list[Path]) -> Iterator[tuple[Path, int, object]]:
    for shard in shards:
        with _opened(shard) as file:
            batches = file.iter_batches(ROWS_AT_ONCE, columns=[IMAGE], use_threads=False)
            for row, cell in enumerate(cell for batch in batches for cell in batch.column(0).to_pylist()):
                yield shard, row, cell.get("bytes") if isinstance(cell, dict) else cell


def _decode(shard: Path, row: int, content: object) -> Image.Image:
    try:
        return open_image(io.BytesIO(content if isinstance(content, bytes) else b""))
    except CompogenError as error:
        raise CompogenError(f"{shard}, row {row + 1} holds no readable image. Download the file again.") from error


def store_parquet(found: ParquetRows, request: ImportRequest) -> None:
    wanted, sources = set(found.rows), []
    size = None if request.resolution is None else (request.resolution, request.resolution)
    provenance = {"source": "import"} | request.provenance(found.provenance)
    with create_dataset(request.out, provenance) as writer, progress("Importing images", len(wanted)) as advance:
        for number, (shard, row, content) in enumerate(_contents(found.shards)):
            if number in wanted:
                image = _decode(shard, row, content)
                size = size or _natural_size(image)
                writer.add_image(prepare_image(image, size))
                sources.append(f"{shard.name}#{row}")
                advance(1)
        writer.set_labels(found.labels)
        split = ready_split(found.labels, writer.set_sources(sources), request.seed)
        writer.set_splits(split.parts, split.rule)


def _natural_size(first: Image.Image) -> tuple[int, int]:
    if max(first.size) <= LARGEST_KEPT_SIDE:
        return first.height, first.width
    say(f"The images are fitted to {FITTED_SIDE} x {FITTED_SIDE}. --resolution sets that.")
    return FITTED_SIDE, FITTED_SIDE


def _files(path: Path) -> list[Path]:
    """PUG's table or parquet files at `path`, known by their columns; none if it holds something else."""
    table = path / ANIMALS_TABLE if (path / ANIMALS_TABLE).is_file() else find_table(path)
    if table is None:
        return find_shards(path, MARKS)
    with table.open("rb") as file:
        header = file.readline(HEADER_BYTES)
    return [table] if all(mark.encode() in header for mark in MARKS) else []


def claims(request: ImportRequest) -> bool:
    return bool(_files(request.path))


def read(request: ImportRequest) -> Listing | ParquetRows:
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
