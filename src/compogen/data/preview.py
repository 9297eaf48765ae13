"""A sheet of examples from each split."""

import io
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from compogen.data.dataset import Dataset
from compogen.support.errors import CompogenError
from compogen.support.files import PathLike, write_atomically

ACROSS, TILE, GAP, TITLE = 12, 96, 4, 28
MASK_COLOURS = np.array(
    [(230, 159, 0), (86, 180, 233), (0, 158, 115), (240, 228, 66), (0, 114, 178), (213, 94, 0), (204, 121, 167)],
    dtype=np.uint8,
)


def preview_sheet(dataset: Dataset) -> Image.Image:
    """For each split, two rows of images or two episodes. Masks, where there are any, lie below their frames."""
    height, width = dataset.resolution
    tile = max(1, TILE * width // max(height, width)), max(1, TILE * height // max(height, width))
    bands = {name: _rows(dataset, part) for name, part in dataset.splits.items() if len(part)}
    total = sum(TITLE + len(rows) * (tile[1] + GAP) for rows in bands.values())
    sheet = Image.new("RGB", (ACROSS * (tile[0] + GAP) + GAP, max(1, total)), "white")
    resample = Image.Resampling.NEAREST if max(height, width) <= TILE else Image.Resampling.BICUBIC
    top = 0
    for name, rows in bands.items():
        title = f"{name} ({len(dataset.splits[name]):,})"
        ImageDraw.Draw(sheet).text((GAP, top + 6), title, "black", ImageFont.load_default(16))
        top += TITLE
        for row in rows:
            for column, pixels in enumerate(row):
                sheet.paste(Image.fromarray(pixels).resize(tile, resample), (GAP + column * (tile[0] + GAP), top))
            top += tile[1] + GAP
    return sheet


def write_preview(dataset: Dataset, path: PathLike | None = None) -> Path:
    """Save the sheet and return where: at `path`, else in the dataset, or in a temporary folder if that fails."""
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


def _rows(dataset: Dataset, episodes: np.ndarray) -> list[np.ndarray]:
    if dataset.is_video:
        chosen = [_spread(np.arange(*dataset.offsets[episode : episode + 2]), ACROSS) for episode in episodes[:2]]
    else:
        examples = _spread(episodes, 2 * ACROSS)
        chosen = [examples[start : start + ACROSS] for start in range(0, len(examples), ACROSS)]
    rows = []
    for frames in chosen:
        rows.append(dataset.frames[frames][..., -3:])  # of stacked frames, the newest
        if dataset.masks is not None:
            masks = dataset.masks[frames].astype(np.int64)
            rows.append(MASK_COLOURS[(masks - 1) % len(MASK_COLOURS)] * (masks > 0)[..., None])
    return rows


def _spread(items: np.ndarray, most: int) -> np.ndarray:
    return items[np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(np.int64)]
