"""The fields of a COCO instances file, and the pixels of its polygons and run lengths."""

from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
from pycocotools import mask as coco_masks
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, NonNegativeInt, PositiveInt

from compogen.data.importers.formats.shapes import Shape, decode_mask, enclosing
from compogen.data.io.text_files import read_fields
from compogen.data.store.annotations import Size, from_runs
from compogen.support.errors import CompogenError


class _Fields(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)  # an id may be 7 in one place and "7" in another


class Picture(_Fields):
    id: str
    file_name: str
    height: NonNegativeInt | None = None  # Label Studio writes null for a size that it does not know, and CVAT 0
    width: NonNegativeInt | None = None

    @property
    def size(self) -> Size | None:
        return (self.height, self.width) if self.height and self.width else None


class Category(_Fields):
    id: str
    name: str


class Runs(_Fields):
    size: tuple[PositiveInt, PositiveInt]
    counts: list[int] | str


class Attributes(_Fields):
    """CVAT gives these to its shapes."""

    occluded: bool | None = None
    rotation: FiniteFloat = 0


class Instance(_Fields):
    image_id: str
    category_id: str = ""
    segmentation: list[list[FiniteFloat]] | Runs | None = None
    bbox: Annotated[list[FiniteFloat], Field(max_length=4)] | None = None
    iscrowd: bool = False
    attributes: Attributes | object = Field(None, union_mode="left_to_right")  # other tools put anything here

    @property
    def _cvat(self) -> Attributes | None:
        own = self.attributes
        return own if isinstance(own, Attributes) and own.occluded is not None else None

    @property
    def is_painted(self) -> bool:
        """CVAT sets `iscrowd` on every mask, to say that it is in run lengths."""
        return self.iscrowd and isinstance(self.segmentation, Runs) and self._cvat is not None

    def shape(self, name: str) -> Shape:
        outline, box = self.segmentation, None
        if self.bbox and len(self.bbox) == 4:
            left, top, width, height = self.bbox
            box = enclosing((left, top, left + width, top + height), self._cvat.rotation if self._cvat else 0)
        # pycocotools would take two points for a box.
        polygons = [points for points in outline if len(points) >= 6] if isinstance(outline, list) else []
        bitmaps = [partial(_pixels, outline)] if isinstance(outline, Runs) else []
        return Shape(name, box, polygons, bitmaps, "crowd" if self.iscrowd and not self.is_painted else "object")


class Instances(_Fields):
    images: list[Picture]
    annotations: list[Instance] = []
    categories: list[Category] = []


def read_instances(path: Path) -> Instances:
    remedy = "Give JSON with the lists images, annotations and categories."
    return read_fields(path, Instances, "a COCO instances file", remedy)


def _pixels(runs: Runs, size: Size) -> np.ndarray:
    try:
        return _decode_runs(runs, size)
    except ValueError as error:
        raise CompogenError(f"An annotation cannot be drawn: {error}. Export the file again.") from error


def _decode_runs(runs: Runs, size: Size) -> np.ndarray:
    if runs.size != size:
        raise ValueError(f"its size is {list(runs.size)}, and its image's height and width are {list(size)}")
    if isinstance(runs.counts, list):
        return from_runs(runs.counts, (size[1], size[0])).T  # COCO counts down the columns
    encoded = {"size": list(size), "counts": runs.counts.encode()}
    mask = decode_mask(encoded)
    # pycocotools leaves the pixels after runs that end early as it found them in memory.
    if mask.sum() != coco_masks.area(encoded):
        raise ValueError("its run lengths do not add up to its size")
    return mask
