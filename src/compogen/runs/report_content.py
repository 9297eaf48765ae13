"""What a report shows besides scores, stored with the run so that it can be drawn without the data or the model."""

import base64
import io
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image
from pydantic import Field

from compogen.data.io.overlays import as_png
from compogen.data.splits.combinations import Coverage
from compogen.runs.settings import Section, read_stored
from compogen.support.files import write_json

FILE = "exhibits.json"


class Strip(Section):
    """A labelled row of pictures of one size, side by side in a PNG."""

    label: str
    png: str  # base 64
    captions: list[str]  # one a picture; may be blank

    @classmethod
    def of(cls, label: str, pictures: np.ndarray, captions: list[str] | None = None) -> Self:
        png = as_png(Image.fromarray(np.concatenate(list(pictures), axis=1)))
        return cls(label=label, png=base64.b64encode(png).decode(), captions=captions or [""] * len(pictures))

    @classmethod
    def reel(cls, label: str, clips: np.ndarray, captions: list[str]) -> Self:
        """Clips [clip, time, H, W, C] as one picture for each time, with the clips side by side."""
        spaced = np.pad(clips[..., -3:], ((0, 0), (0, 0), (0, 0), (1, 1), (0, 0)), constant_values=255)
        return cls.of(label, np.concatenate(list(spaced), axis=2), captions)

    def pictures(self) -> list[np.ndarray]:
        image = Image.open(io.BytesIO(base64.b64decode(self.png)), formats=["PNG"])
        return np.split(np.asarray(image), len(self.captions), axis=1)


class Gallery(Section):
    title: str
    text: str
    strips: list[Strip]


class Grid(Section):
    """Images of each combination of two labels."""

    row_title: str
    column_title: str
    rows: list[str]
    columns: list[str]
    train: list[list[int]]
    ood: list[list[int]]

    @classmethod
    def of(cls, coverage: Coverage) -> Self:
        return cls(
            row_title=coverage.row_title,
            column_title=coverage.column_title,
            rows=list(coverage.row_names),
            columns=list(coverage.column_names),
            train=coverage.train.tolist(),
            ood=coverage.ood.tolist(),
        )


class Heatmap(Section):
    """A square matrix of values in [0, 1], whose rows are sorted into named groups."""

    title: str
    image: Strip
    labels: list[str]
    sizes: list[int]

    @classmethod
    def of(cls, title: str, values: np.ndarray, labels: list[str], sizes: list[int]) -> Self:
        shades = np.rint(255 * values.clip(0, 1)).astype(np.uint8)
        return cls(title=title, image=Strip.of(title, shades[None]), labels=labels, sizes=sizes)

    def values(self) -> np.ndarray:
        return self.image.pictures()[0] / 255


class ReportContent(Section):
    warnings: list[str]
    notes: list[str]
    sizes: dict[str, int]
    coverage: Grid | None = None
    galleries: list[Gallery]
    heatmaps: list[Heatmap] = Field(default_factory=list)
    film: Gallery | None = None  # its strips run through time
    pictures: str | None = None  # what the model saw, where that was not the frames

    def write(self, run: Path) -> None:
        write_json(run / FILE, self.model_dump(), indent=None)

    @classmethod
    def read(cls, run: Path) -> Self:
        return read_stored(cls, run / FILE, "Run `compogen eval` to write it again.")
