"""Reads images and their labels from parquet files, as the Hugging Face Hub stores them."""

import io
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image

from compogen.data.importers.image_import import FITTED_SIDE, LARGEST_KEPT_SIDE
from compogen.data.importers.request import Request
from compogen.data.io.images import is_junk, list_images, natural_key, open_image, prepare_image
from compogen.data.io.tables import Table
from compogen.data.splits.assigning import ready_split
from compogen.data.store.dataset import Labels
from compogen.data.store.writer import create_dataset
from compogen.support.errors import CompogenError
from compogen.support.extras import require
from compogen.support.progress import progress, say

IMAGE = "image"
ROWS_AT_ONCE = 64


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
        with parquet.ParquetFile(path) as file:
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


def store_parquet(found: ParquetRows, request: Request) -> None:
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
