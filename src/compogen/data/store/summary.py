"""What a dataset holds: as plain values, as text, and as a sheet of examples from each split."""

import tempfile
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from compogen.data.importers.listing import first_few
from compogen.data.io.overlays import as_png, with_boxes
from compogen.data.splits.combinations import KINDS, Coverage, coverage, names_of
from compogen.data.store.annotations import Annotation, resized
from compogen.data.store.dataset import Dataset, as_dataset, place_names
from compogen.support.errors import CompogenError, counted
from compogen.support.files import PathLike, write_atomically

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


ACROSS, TILE, GAP, TITLE = 12, 96, 4, 28
PHOTOS_ACROSS, PHOTO_TILE, CAPTION = 6, 196, 16
IGNORED_COLOUR = (255, 255, 255)
MASK_COLOURS = np.array(
    [(230, 159, 0), (86, 180, 233), (0, 158, 115), (240, 228, 66), (0, 114, 178), (213, 94, 0), (204, 121, 167)],
    dtype=np.uint8,
)


def preview_sheet(dataset: Dataset | PathLike) -> Image.Image:
    """For each split, two rows of images or two episodes. Masks, where there are any, lie below their frames.

    Args:
        dataset: A dataset, or its folder. Photographs are shown in their own shape, under their annotations.

    Example:
        >>> compogen.data.preview_sheet(data).show()
    """
    dataset = as_dataset(dataset)
    if dataset.photos is None:
        height, width = (max(1, TILE * side // max(dataset.resolution)) for side in dataset.resolution)
        draw, across, tile = _frame_rows, ACROSS, (width, height)
    else:
        draw, across, tile = _photo_rows, PHOTOS_ACROSS, (PHOTO_TILE, PHOTO_TILE + CAPTION)
    bands = {f"{name} ({len(part):,})": draw(dataset, part) for name, part in dataset.splits.items() if len(part)}
    total = sum(TITLE + len(rows) * (tile[1] + GAP) for rows in bands.values())
    sheet = Image.new("RGB", (across * (tile[0] + GAP) + GAP, max(1, total)), "white")
    resample = Image.Resampling.NEAREST if max(dataset.resolution) <= TILE else Image.Resampling.BICUBIC
    top = 0
    for title, rows in bands.items():
        ImageDraw.Draw(sheet).text((GAP, top + 6), title, "black", ImageFont.load_default(16))
        top += TITLE
        for row in rows:
            for column, pixels in enumerate(row):
                sheet.paste(Image.fromarray(pixels).resize(tile, resample), (GAP + column * (tile[0] + GAP), top))
            top += tile[1] + GAP
    return sheet


def _photo_rows(dataset: Dataset, episodes: np.ndarray) -> list[np.ndarray]:
    rows = _shown_frames(dataset, episodes, PHOTOS_ACROSS)
    return [np.array([_photo_tile(dataset, index) for index in row]) for row in rows]


def _photo_tile(dataset: Dataset, index: int) -> Image.Image:
    photo, stored = dataset.picture(index), dataset.annotations
    photo.thumbnail((PHOTO_TILE, PHOTO_TILE))
    annotation = dataset.annotation(index) if stored is None else stored.fitted(index, (photo.height, photo.width))
    tile = Image.new("RGB", (PHOTO_TILE, PHOTO_TILE + CAPTION), "white")
    tile.paste(photo if annotation is None else with_boxes(_overlay(photo, annotation), annotation))
    caption = ", ".join(dict.fromkeys(filter(None, annotation.classes))) if annotation else ""
    if (labels := dataset.labels) is not None:
        behind = [labels.background_names[labels.background[index]]] if labels.background[index] >= 0 else []
        caption = " on ".join([", ".join(place_names(labels, index).values()), *behind])
    ImageDraw.Draw(tile).text((0, photo.height + 1), caption[:80], "black", ImageFont.load_default(12))
    return tile


def _overlay(photo: Image.Image, annotation: Annotation) -> Image.Image:
    """Instances are tinted, and void and crowds hatched."""
    pixels, size = np.array(photo), (photo.height, photo.width)
    for index, instance in enumerate(resized(annotation.instances, size)):
        if index in annotation.boxed:
            continue
        number = annotation.numbers[index] - 1 if annotation.numbers else index  # a track keeps its colour
        pixels[instance] = 0.4 * pixels[instance] + 0.6 * MASK_COLOURS[number % len(MASK_COLOURS)]
    pixels[resized(annotation.void | annotation.crowd, size) & (np.indices(size).sum(axis=0) % 4 < 2)] = IGNORED_COLOUR
    return Image.fromarray(pixels)


def write_preview(dataset: Dataset | PathLike, path: PathLike | None = None) -> Path:
    """Save `preview_sheet` as a PNG, and return its path.

    Args:
        dataset: A dataset, or its folder.
        path: A new file. The default is `preview.png` in the dataset, or in a temporary folder if that is read-only.

    Example:
        >>> compogen.data.write_preview(data, "sheet.png")
    """
    dataset = as_dataset(dataset)
    if path is not None and Path(path).exists():
        raise CompogenError(f"{path} already exists. Choose another file for the preview, or remove it first.")
    content = as_png(preview_sheet(dataset))
    if path is not None:
        target = Path(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(target, content)
        return target
    try:
        write_atomically(target := dataset.path / "preview.png", content)
    except OSError:
        write_atomically(target := Path(tempfile.mkdtemp(prefix="compogen-")) / "preview.png", content)
    return target


def _shown_frames(dataset: Dataset, episodes: np.ndarray, across: int) -> list[np.ndarray]:
    if dataset.is_video:
        return [_spread(np.arange(*dataset.offsets[episode : episode + 2]), across) for episode in episodes[:2]]
    return [row for row in np.split(_spread(episodes, 2 * across), [across]) if len(row)]


def _frame_rows(dataset: Dataset, episodes: np.ndarray) -> list[np.ndarray]:
    rows = []
    for frames in _shown_frames(dataset, episodes, ACROSS):
        rows.append(dataset.frames[frames][..., -3:])  # of stacked frames, the newest
        if dataset.masks is not None:
            masks = dataset.masks[frames].astype(np.int64)
            rows.append(MASK_COLOURS[(masks - 1) % len(MASK_COLOURS)] * (masks > 0)[..., None])
            if dataset.ignored is not None:
                rows[-1][dataset.ignored[frames]] = IGNORED_COLOUR
    return rows


def _spread(items: np.ndarray, most: int) -> np.ndarray:
    return items[np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(np.int64)]
