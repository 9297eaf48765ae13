"""Reads the Hugging Face Hub's image folders: `[SPLIT/]metadata.csv` or `.jsonl`, with `file_name` and `label`."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from compogen.data.importers.formats.annotated_sets import folder_split, mentions
from compogen.data.importers.label_table import listing_of
from compogen.data.importers.listing import Listing, say_left_out
from compogen.data.importers.request import ImportRequest
from compogen.data.io.images import SUFFIXES
from compogen.data.io.tables import Table, column_key, read_table
from compogen.data.io.text_files import read_text
from compogen.support.errors import CompogenError
from compogen.support.progress import say

KIND = "images"
LABELS = "label", "labels", "class", "category"


def _tables(request: ImportRequest) -> list[Table]:
    """A table of captions alone is not this reader's, as the folders beside it may still be classes."""
    files = (one for one in request.ending(".csv", ".jsonl") if one.stem.lower() == "metadata")
    tables = (
        read_table(file, ["file_name"]) if file.suffix.lower() == ".csv" else _read_lines(file)
        for file in files
        if mentions(file, r"(?i)(?<!\w)file[_ ]?name\b")
    )
    return [one for one in tables if one.has("file_name") and any(map(one.has, request.columns.objects or LABELS))]


def claims(request: ImportRequest) -> bool:
    return request.path.is_dir() and bool(_tables(request))


def read(request: ImportRequest) -> Listing:
    path, columns, tables = request.path, request.columns, _tables(request)
    objects = columns.objects or [next(filter(tables[0].has, LABELS))]
    say(f"{path} is read as a Hugging Face image folder, with the labels in {tables[0].path.name}.")
    shared = (name for name in tables[0].headers if name and all(one.has(name) for one in tables))
    names = [*objects, *(name for name in shared if column_key(name) not in ("filename", *map(column_key, objects)))]
    whole, places = Table(tables[0].path, ["filename", *names], [], []), list[str]()
    for table in tables:
        files = (str(file.absolute()) for file in table.files("file_name"))
        whole.rows.extend(map(list, zip(files, *map(table.column, names), strict=True)))
        whole.lines.extend(table.lines)
        places += map(table.where, range(len(table.rows)))
    listing = listing_of(whole, replace(columns, objects=objects))
    listed, root = set(listing.images), path.absolute()
    say_left_out([one for one in request.ending(*SUFFIXES) if one.absolute() not in listed], "with no row of metadata")
    splits = [(file.is_relative_to(root) and folder_split(root, file)) or "train" for file in listing.images]
    if listing.splits is None and set(splits) != {"train"}:
        listing = replace(listing, splits=splits, split_by="folders")
    return replace(listing, root=path, where=places.__getitem__)


def _read_lines(file: Path) -> Table:
    records: dict[int, dict[str, Any]] = {}
    for number, line in enumerate(read_text(file, "JSON Lines").split("\n"), start=1):
        try:
            records |= {number: dict(json.loads(line))} if line.strip() else {}
        except (ValueError, TypeError, RecursionError) as error:
            raise CompogenError(f"{file}, line {number} is not a JSON object ({error}). Correct it.") from error
    headers = list({key: None for record in records.values() for key in record})
    if nested := [name for name in LABELS for one in records.values() if isinstance(one.get(name), list | dict)]:
        raise CompogenError(f"{file} has several values in {nested[0]}. List each image's objects in a labels.csv.")
    rows = [["" if one.get(name) is None else str(one[name]) for name in headers] for one in records.values()]
    return Table(file, headers, rows, list(records))
