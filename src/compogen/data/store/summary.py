"""What a dataset holds, as plain values and as text."""

from itertools import pairwise
from typing import Any

import numpy as np

from compogen.data.importers.spellings import first_few
from compogen.data.splits.combinations import KINDS, names_of
from compogen.data.splits.coverage import Coverage, coverage
from compogen.data.store.dataset import Dataset, as_dataset
from compogen.support.errors import counted
from compogen.support.files import PathLike

LINE_WIDTH = 120
MOST_ROWS, MOST_COLUMNS, MOST_NAMES = 100, 40, 60


def summarise(dataset: Dataset | PathLike) -> dict[str, Any]:
    """Counts, classes and coverage, ready for JSON, as `compogen data show --json` prints them.

    Args:
        dataset: A dataset, or its folder.

    Example:
        >>> compogen.data.summarise(data)["splits"]
        {'train': 8000, 'val': 1000, 'id': 1500, 'ood': 1500}
    """
    dataset = as_dataset(dataset)
    labels, grid = dataset.labels, coverage(dataset)
    classes = {f"{kind}s": list(names_of(labels, kind)) if labels else [] for kind in KINDS}
    classes["objects"] = classes["objects"] or dataset.manifest["properties"].get("annotated_classes", [])
    return {
        "episodes": len(dataset),
        "frames": len(dataset.frames),
        "resolution": list(dataset.resolution),
        "channels": dataset.frames.shape[-1],
        "splits": {name: len(part) for name, part in dataset.splits.items()},
        "split_by": dataset.split_rule.get("by"),
        "has_test": dataset.has_test,
        "classes": classes,
        "objects": _count_objects(dataset),
        "photos": dataset.photos is not None,
        "masks": dataset.masks is not None,
        "boxes": dataset.masks is None and dataset.annotations is not None,
        "actions": dataset.actions is not None,
        "states": dataset.states is not None,
        "pairs": 0 if dataset.pairs is None else len(dataset.pairs.objects),
        "coverage": grid and {key: np.asarray(value).tolist() for key, value in vars(grid).items()},
        "hash": dataset.hash,
    }


def _count_objects(dataset: Dataset) -> int:
    """Annotated instances, crowds apart. A video's object counts once. Without masks, the labelled objects."""
    if "track_count" in dataset.manifest["properties"]:
        return int(dataset.manifest["properties"]["track_count"])
    if dataset.annotations is not None:
        return int(dataset.annotations.counts.sum())
    if (masks := dataset.masks) is not None:
        episodes = (masks[start:end] for start, end in pairwise(dataset.offsets))
        return sum(int(np.count_nonzero(np.bincount(episode.ravel())[1:])) for episode in episodes)
    return 0 if dataset.labels is None else int((dataset.labels.objects >= 0).sum())


def headline(dataset: Dataset) -> str:
    height, width = dataset.resolution
    count = counted(len(dataset), "image")
    if dataset.is_video:
        count = f"{counted(len(dataset), 'episode')}, {counted(len(dataset.frames), 'frame')}"
    splits = ", ".join(f"{len(part):,} {name}" for name, part in dataset.splits.items() if len(part))
    if dataset.photos is not None:
        photographs = f"{counted(len(dataset), 'photograph')}, also as frames"
        count = f"{count} in their own shape, also as copies" if dataset.is_video else photographs
    return f"{dataset.path}: {count} of {width} x {height} ({splits})"


def describe(dataset: Dataset | PathLike) -> str:
    """Counts, classes and coverage as text, as `compogen data show` prints them.

    Args:
        dataset: A dataset, or its folder.

    Example:
        >>> print(compogen.data.describe(data))
    """
    dataset = as_dataset(dataset)
    summary = summarise(dataset)
    lines = [headline(dataset), f"Split by: {summary['split_by']}"]
    if dataset.has_test:
        lines.append("Its own test split is id and ood")
    if summary["masks"] or summary["boxes"]:
        lines.append(f"Annotated objects: {summary['objects']:,}")
    if extras := [name for name in ("masks", "boxes", "actions", "states", "pairs") if summary[name]]:
        lines.append(f"Also holds: {', '.join(extras)}")
    classes = summary["classes"].items()
    lines += [f"{kind.capitalize()} ({len(names)}): {first_few(names, MOST_NAMES)}" for kind, names in classes if names]
    if grid := coverage(dataset):
        lines += ["", *_grid_lines(grid)]
    # Names come from other people's files, and must not steer the terminal.
    return "\n".join("".join(letter if letter.isprintable() else "?" for letter in line) for line in lines)


def _grid_lines(grid: Coverage) -> list[str]:
    title = (
        f"Training images by {grid.row_title} and {grid.column_title}: "
        f"{counted(int(np.count_nonzero(grid.train[~grid.held_out])), 'cell')} seen, {grid.held_out.sum():,} held out"
    )
    if len(grid.row_names) > MOST_ROWS or len(grid.column_names) > MOST_COLUMNS:
        return [f"{title}. The grid is too large to print; --json has it."]
    counts = np.where(grid.train > 0, grid.train.astype(str), np.where(grid.held_out, "", "."))
    marks = np.char.add(counts, np.where(grid.held_out, "x", "")).tolist()
    lines = _aligned(grid.row_names, grid.column_names, marks)
    if len(lines[0]) > LINE_WIDTH:
        numbers = tuple(str(number) for number in range(1, len(grid.column_names) + 1))
        legend = ", ".join(f"{number} {name}" for number, name in zip(numbers, grid.column_names, strict=True))
        lines = [*_aligned(grid.row_names, numbers, marks), f"Columns: {legend}"]
    has_rare = grid.train[grid.held_out].any()
    return [f"{title} (x{', after the count of a rare one' if has_rare else ''})", *lines]


def _aligned(rows: tuple[str, ...], columns: tuple[str, ...], marks: list[list[str]]) -> list[str]:
    table = [list(columns), *marks]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    margin = max(map(len, rows))
    return [
        " ".join([name.ljust(margin), *map(str.rjust, cells, widths)])
        for name, cells in zip(("", *rows), table, strict=True)
    ]
