"""The fields of a COCO instances file, and the pixels of its polygons and run lengths."""

from functools import partial
from itertools import chain
from pathlib import Path
from typing import Annotated

import numpy as np
from pycocotools import mask as coco_masks
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, FiniteFloat, NonNegativeInt, PositiveInt

from compogen.data.importers.formats.shapes import Shape, decode_mask, enclosing
from compogen.data.io.text_files import read_fields
from compogen.data.store.annotations import Size, from_runs
from compogen.support.errors import CompogenError, counted
from compogen.support.progress import say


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
    supercategory: object = None


class Runs(_Fields):
    size: tuple[PositiveInt, PositiveInt]
    counts: list[int] | str


class Attributes(_Fields):
    """CVAT gives these to its shapes."""

    occluded: bool | None = None
    rotation: FiniteFloat = 0


def _as_parts(outline: object) -> object:
    """Tools also write one polygon as [x, y, ...] or [[x, y], ...], several as such pairs, and runs in a list."""
    if not isinstance(outline, list) or not outline:
        return outline
    if isinstance(outline[0], dict) and len(outline) == 1:
        return outline[0]
    if not isinstance(outline[0], list):
        return [outline]
    parts = [outline] if all(map(_is_pair, outline)) else outline
    return [list(chain(*part)) if isinstance(part, list) and all(map(_is_pair, part)) else part for part in parts]


def _is_pair(point: object) -> bool:
    return isinstance(point, list) and len(point) == 2


class Instance(_Fields):
    image_id: str
    category_id: str = ""
    segmentation: Annotated[list[list[FiniteFloat]] | Runs | None, BeforeValidator(_as_parts)] = None
    bbox: Annotated[list[FiniteFloat], Field(max_length=4)] | None = None
    iscrowd: bool = False
    attributes: Attributes | object = Field(None, union_mode="left_to_right")  # other tools put anything here

    @property
    def cvat(self) -> Attributes | None:
        own = self.attributes
        return own if isinstance(own, Attributes) and own.occluded is not None else None

    def shape(self, name: str) -> Shape:
        outline, box = self.segmentation, None
        if self.bbox and len(self.bbox) == 4:
            left, top, width, height = self.bbox
            box = enclosing((left, top, left + width, top + height), self.cvat.rotation if self.cvat else 0)
        # pycocotools would take two points for a box.
        polygons = [points for points in outline if len(points) >= 6] if isinstance(outline, list) else []
        bitmaps = [partial(_pixels, outline)] if isinstance(outline, Runs) else []
        return Shape(name, box, polygons, bitmaps, "crowd" if self.iscrowd else "object")


class Instances(_Fields):
    images: list[Picture]
    annotations: list[Instance] = []
    categories: list[Category] = []


def read_instances(path: Path) -> Instances:
    remedy = "Give JSON with the lists images, annotations and categories."
    content = read_fields(path, Instances, "a COCO instances file", remedy)
    # CVAT and supervision set `iscrowd` only to say that a mask is in run lengths. Each leaves its own mark.
    is_supervision = [one.supercategory for one in content.categories[:1]] == ["common-objects"]
    runs = (one for one in content.annotations if one.iscrowd and isinstance(one.segmentation, Runs))
    if objects := [one for one in runs if is_supervision or one.cvat]:
        tool = "supervision marks masks with holes or several parts" if is_supervision else "CVAT marks every mask"
        say(f"{tool} as a crowd, so those of {path.name} are read as {counted(len(objects), 'object')}.")
    for one in objects:
        one.iscrowd = False
    return content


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
