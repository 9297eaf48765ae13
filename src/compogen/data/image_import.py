"""Imports still images, with a table of labels or without."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from compogen.data.dataset import Dataset
from compogen.data.images import (
    UNREAD_SUFFIXES,
    is_junk,
    list_images,
    open_image,
    prepare_image,
    read_image,
    walk_files,
)
from compogen.data.label_table import Columns, Listing, read_label_table
from compogen.data.masks import read_mask
from compogen.data.splits import complete_split, ready_split
from compogen.data.writer import create_dataset
from compogen.support.errors import CompogenError, blaming, counted
from compogen.support.files import PathLike
from compogen.support.progress import progress, say

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
SPREADSHEET_SUFFIXES = (".xlsx", ".xls", ".ods", ".numbers")
RESOLUTIONS = range(8, 1025)
LARGEST_KEPT_SIDE = 224
FITTED_SIDE = 64


def find_table(path: Path) -> Path | None:
    """The table of labels that `path` is, or holds."""
    files = [path] if path.is_file() else sorted(file for file in path.iterdir() if file.stem.lower() == "labels")
    tables = [file for file in files if file.suffix.lower() in TABLE_SUFFIXES]
    if len(tables) > 1:
        raise CompogenError(f"{path} holds {tables[0].name} and {tables[1].name}. Give the path of the one to use.")
    if not tables and (sheets := [file for file in files if file.suffix.lower() in SPREADSHEET_SUFFIXES]):
        raise CompogenError(f"{sheets[0]} is a spreadsheet. Save it as labels.csv beside the images.")
    return tables[0] if tables else None


def check_resolution(resolution: int | None) -> None:
    if resolution is not None and resolution not in RESOLUTIONS:
        raise CompogenError(f"--resolution must be from {RESOLUTIONS[0]} to {RESOLUTIONS[-1]}, not {resolution}.")


def import_images(path: Path, out: PathLike, columns: Columns, resolution: int | None, seed: int) -> Dataset:
    check_resolution(resolution)
    table = find_table(path)
    listing = _with_table(table, columns) if table else _without_table(path, columns)
    provenance = {"source": "import", "imported": path.resolve().name, "seed": seed}
    return store_listing(listing, table.parent if table else path, out, resolution, seed, provenance)


def store_listing(
    listing: Listing, root: Path, out: PathLike, resolution: int | None, seed: int, provenance: Mapping[str, Any]
) -> Dataset:
    labels, count = listing.labels, len(listing.images)
    if listing.splits is None:
        split = ready_split(labels, count, seed)
    else:
        split = complete_split(labels, listing.splits, listing.where, seed)
    height, width = size = _natural_size(listing) if resolution is None else (resolution, resolution)

    padded = 0
    with create_dataset(out, provenance) as writer, progress("Importing images", count) as advance:
        for row, file in enumerate(listing.images):
            with blaming(listing.where(row)):
                image, mask = read_image(file), None
                if listing.masks:
                    places = None if labels is None else (np.flatnonzero(labels.objects[row] >= 0) + 1).tolist()
                    mask = read_mask(listing.masks[row], image, size, places)
            padded += abs(image.width * height - image.height * width) > max(image.size) / 2
            writer.add_image(prepare_image(image, size), mask)
            advance(1)
        if labels is not None:
            writer.set_labels(labels)
        writer.set_splits(split.parts, split.rule)
        writer.set_sources([_source(file, root) for file in listing.images])
    if padded:
        say(f"{counted(padded, 'image')} of another shape than {width} x {height} had to be padded with grey.")
    return Dataset(out)


def _with_table(table: Path, columns: Columns) -> Listing:
    listing = read_label_table(table, columns)
    listed = {*listing.images, *(listing.masks or ())}
    beside = (file for folder in sorted({file.parent for file in listing.images}) for file in list_images(folder))
    if left_out := [file for file in beside if file not in listed]:
        say(f"Left out {counted(len(left_out), 'image')} with no row in {table.name}, such as {left_out[0]}.")
    return listing


def _without_table(folder: Path, columns: Columns) -> Listing:
    if columns != Columns():
        raise CompogenError(f"{folder} has no labels.csv to take those columns from. Add it, or give the table's path.")
    if unread := sorted(file for file in walk_files(folder) if file.suffix.lower() in UNREAD_SUFFIXES):
        say(f"Left out {counted(len(unread), 'image')} of an unknown type, such as {unread[0]}. Use PNG or JPEG.")
    if not (images := list_images(folder, recursive=True)):
        raise CompogenError(f"{folder} holds no images. Give a folder of PNG, JPEG, WebP, BMP, GIF or TIFF files.")
    tables = sorted(
        file for file in folder.iterdir() if file.suffix.lower() in (".csv", ".tsv") and not is_junk(file.name)
    )
    hint = f" To take labels from {tables[0].name}, import {tables[0]} instead." if tables else ""
    say(f"{folder} has no labels.csv, so its images are imported without labels.{hint}")
    return Listing(images, lambda row: f"Image {row + 1} of {len(images)}")


def _natural_size(listing: Listing) -> tuple[int, int]:
    """The images' own (H, W) if they share a small one."""
    sizes = set()
    for row, file in enumerate(listing.images):
        with blaming(listing.where(row)):
            width, height = open_image(file).size
        sizes.add((height, width))
        if len(sizes) > 1 or max(height, width) > LARGEST_KEPT_SIDE:
            cause = "differ in size" if len(sizes) > 1 else f"are larger than {LARGEST_KEPT_SIDE} pixels"
            say(f"The images {cause}, so they are fitted to {FITTED_SIDE} x {FITTED_SIDE}. --resolution sets that.")
            return FITTED_SIDE, FITTED_SIDE
    return sizes.pop()


def _source(file: Path, root: Path) -> str:
    return (file.relative_to(root) if file.is_relative_to(root) else file).as_posix()
