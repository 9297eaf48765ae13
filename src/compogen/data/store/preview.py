"""A sheet of examples from each split."""

import io
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from compogen.data.io.overlays import with_boxes
from compogen.data.store.annotations import Annotation, resized
from compogen.data.store.dataset import Dataset, as_dataset, place_names
from compogen.support.errors import CompogenError
from compogen.support.files import PathLike, write_atomically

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
    draw, across = (_frame_rows, ACROSS) if dataset.photos is None else (_photo_rows, PHOTOS_ACROSS)
    tile = _frame_tile_size(dataset) if dataset.photos is None else (PHOTO_TILE, PHOTO_TILE + CAPTION)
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


def _frame_tile_size(dataset: Dataset) -> tuple[int, int]:
    height, width = dataset.resolution
    return max(1, TILE * width // max(height, width)), max(1, TILE * height // max(height, width))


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
    content = io.BytesIO()
    preview_sheet(dataset).save(content, "PNG")
    if path is not None:
        target = Path(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(target, content.getvalue())
        return target
    try:
        write_atomically(target := dataset.path / "preview.png", content.getvalue())
    except OSError:
        write_atomically(target := Path(tempfile.mkdtemp(prefix="compogen-")) / "preview.png", content.getvalue())
    return target


def _shown_frames(dataset: Dataset, episodes: np.ndarray, across: int) -> list[np.ndarray]:
    if dataset.is_video:
        return [_spread(np.arange(*dataset.offsets[episode : episode + 2]), across) for episode in episodes[:2]]
    return _two_rows(episodes, across)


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


def _two_rows(items: np.ndarray, across: int) -> list[np.ndarray]:
    return [row for row in np.split(_spread(items, 2 * across), [across]) if len(row)]


def _spread(items: np.ndarray, most: int) -> np.ndarray:
    return items[np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(np.int64)]
