"""Reads COCO (Lin et al. 2014): a folder with `annotations/instances_SPLIT.json`, or one such file."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path, PureWindowsPath
from typing import Annotated

import numpy as np
from pycocotools import mask as coco_masks
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, FiniteFloat, NonNegativeInt, PositiveInt

from compogen.data.importers.formats.annotated_sets import matching, mentions, some
from compogen.data.importers.formats.folders import SPLIT_FOLDER
from compogen.data.importers.listing import SPLIT_WORDS, Listing, say_left_out
from compogen.data.importers.request import ImportRequest
from compogen.data.io.mask_folder import is_mask_folder
from compogen.data.io.masks import ImageCanvas, Marked, Shape, decode_mask, enclosing, marked
from compogen.data.io.tables import tidy
from compogen.data.io.text_files import read_fields
from compogen.data.store.annotations import Size, from_runs
from compogen.support.errors import CompogenError, counted
from compogen.support.progress import say

KIND = "images"
PATTERNS = ("annotations/instances*.json", "instances*.json", "_annotations.coco.json", "*/_annotations.coco.json")
OTHER_PATTERNS = ("*.json", "[aA]nnotations/*.json")  # such files are known by their content


class _Fields(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)  # an id may be 7 in one place and "7" in another


class _Image(_Fields):
    id: str
    file_name: str
    height: NonNegativeInt | None = None  # Label Studio writes null for a size that it does not know, and CVAT 0
    width: NonNegativeInt | None = None

    @property
    def size(self) -> Size | None:
        return (self.height, self.width) if self.height and self.width else None


class _Category(_Fields):
    id: str
    name: str
    supercategory: object = None


class _Runs(_Fields):
    size: tuple[PositiveInt, PositiveInt]
    counts: list[int] | str


class _Attributes(_Fields):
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


class _Instance(_Fields):
    image_id: str
    category_id: str = ""
    segmentation: Annotated[list[list[FiniteFloat]] | _Runs | None, BeforeValidator(_as_parts)] = None
    bbox: Annotated[list[FiniteFloat], Field(max_length=4)] | None = None
    iscrowd: bool = False
    attributes: _Attributes | object = Field(None, union_mode="left_to_right")  # other tools put anything here

    @property
    def cvat(self) -> _Attributes | None:
        own = self.attributes
        return own if isinstance(own, _Attributes) and own.occluded is not None else None

    def shape(self, name: str) -> Shape:
        outline, box = self.segmentation, None
        if self.bbox and len(self.bbox) == 4:
            left, top, width, height = self.bbox
            box = enclosing((left, top, left + width, top + height), self.cvat.rotation if self.cvat else 0)
        # pycocotools would take two points for a box.
        polygons = [points for points in outline if len(points) >= 6] if isinstance(outline, list) else []
        bitmaps = [partial(_pixels, outline)] if isinstance(outline, _Runs) else []
        return Shape(name, box, polygons, bitmaps, "crowd" if self.iscrowd else "object")


class _Instances(_Fields):
    images: list[_Image]
    annotations: list[_Instance] = []
    categories: list[_Category] = []


def _read_instances(path: Path) -> _Instances:
    remedy = "Give JSON with the lists images, annotations and categories."
    content = read_fields(path, _Instances, "a COCO instances file", remedy)
    # CVAT and supervision set `iscrowd` only to say that a mask is in run lengths. Each leaves its own mark.
    is_supervision = [one.supercategory for one in content.categories[:1]] == ["common-objects"]
    runs = (one for one in content.annotations if one.iscrowd and isinstance(one.segmentation, _Runs))
    if objects := [one for one in runs if is_supervision or one.cvat]:
        tool = "supervision marks masks with holes or several parts" if is_supervision else "CVAT marks every mask"
        say(f"{tool} as a crowd, so those of {path.name} are read as {counted(len(objects), 'object')}.")
    for one in objects:
        one.iscrowd = False
    return content


def _pixels(runs: _Runs, size: Size) -> np.ndarray:
    try:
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
    except ValueError as error:
        raise CompogenError(f"An annotation cannot be drawn: {error}. Export the file again.") from error


@dataclass(frozen=True)
class _Entry:
    origin: Path
    file: Path
    picture: _Image
    instances: list[_Instance]
    classes: dict[str, str]


def _files(path: Path) -> list[Path]:
    if path.is_file():
        return [path] if path.suffix.lower() == ".json" else []
    if files := matching(path, *PATTERNS):
        return files
    in_splits = [file for file in matching(path, "*/*.json") if _is_in_split_folder(file)]
    return _known_by_content(matching(path, *OTHER_PATTERNS)) or _known_by_content(in_splits)


def _known_by_content(files: Sequence[Path]) -> list[Path]:
    others = (file for file in some(files) if not is_mask_folder(file.parent))
    return [file for file in others if mentions(file, '"file_name"', '"annotations"', '"categories"')]


def _is_in_split_folder(file: Path) -> bool:
    return bool(SPLIT_FOLDER.fullmatch(file.absolute().parent.name.lower()))


def claims(request: ImportRequest) -> bool:
    return bool(_files(request.path))


def read(request: ImportRequest) -> Listing:
    path = request.path
    parts = _by_split(path, {file: entries for file in _files(path) if (entries := _entries(file))})
    placed: dict[Path, tuple[str, _Entry]] = {}
    for name in ("train", "val", "test"):  # test is last, so that it wins an image that two files name
        placed |= {entry.file.resolve(): (name, entry) for entry in parts.get(name, [])}
    if repeated := sum(map(len, parts.values())) - len(placed):
        say(f"{counted(repeated, 'image is', 'images are')} listed twice, and kept once, in the later split.")
    splits, entries = [name for name, _ in placed.values()], [entry for _, entry in placed.values()]

    def annotate(row: int, canvas: ImageCanvas) -> Marked:
        entry = entries[row]
        shapes = [instance.shape(entry.classes.get(instance.category_id, "")) for instance in entry.instances]
        return marked(shapes, entry.picture.size, canvas)

    instances = [instance for entry in entries for instance in entry.instances]
    if not (is_annotated := any(one.segmentation or one.bbox for one in instances)):
        say("Warning: these files hold no boxes or outlines, so the photographs are imported alone.")
    return Listing(
        path if path.is_dir() else _root(path),
        [entry.file for entry in entries],
        lambda row: f"{entries[row].origin}, image {entries[row].picture.id}",
        annotate=annotate if is_annotated else None,
        splits=None if list(parts) == ["train"] else splits,
        split_by="lists",
        keep_photos=True,
    )


def _root(file: Path) -> Path:
    folder = file.absolute().parent
    return folder.parent if folder.name.lower() == "annotations" else folder


def _part(file: Path) -> str:
    """`train2017` for `instances_train2017.json`. Roboflow and others give that name to the file's folder."""
    is_by_folder = file.name.startswith("_") or (_is_in_split_folder(file) and not _named_split(file.stem))
    return file.absolute().parent.name if is_by_folder else file.stem.removeprefix("instances_")


def _split(file: Path) -> str | None:
    return _named_split(_part(file))


def _named_split(name: str) -> str | None:
    return next((SPLIT_WORDS[word] for word in re.findall("[a-z]+", name.lower()) if word in SPLIT_WORDS), None)


def _entries(file: Path) -> list[_Entry]:
    """The images of one file that can be found."""
    content, root = _read_instances(file), _root(file)
    classes = {category.id: tidy(category.name) for category in content.categories}
    instances: dict[str, list[_Instance]] = {picture.id: [] for picture in content.images}
    if len(instances) < len(content.images):
        raise CompogenError(f"{file} gives two images one id. Give each its own.")
    if strays := [one.image_id for one in content.annotations if one.image_id not in instances]:
        say(f"Left out {counted(len(strays), 'annotation')} of images that {file.name} lacks, such as id {strays[0]}.")
    for instance in content.annotations:
        instances.get(instance.image_id, []).append(instance)

    folders = [root / _part(file), root / "images" / _part(file), root / "images", root / "data", root]
    uses = Counter(PureWindowsPath(picture.file_name).name for picture in content.images)
    entries, missing = [], []
    for picture in content.images:
        # Label Studio gives paths on its server, of which only the last name holds.
        last = PureWindowsPath(picture.file_name).name
        names = [picture.file_name.replace("\\", "/"), *[last] * (uses[last] == 1)]
        places = (folder / name for name in names for folder in folders)
        # Unlike `Path.is_file`, `os.path.isfile` takes an overlong name for a missing one.
        if found := next(filter(os.path.isfile, places), None):
            entries.append(_Entry(file, found, picture, instances[picture.id], classes))
        else:
            missing.append(picture.file_name)
    say_left_out(missing, f"of {file.name} that {folders[0]} and {root / 'images'} lack")
    return entries


def _by_split(path: Path, found: dict[Path, list[_Entry]]) -> dict[str, list[_Entry]]:
    """Data with no split of its own is all `train`."""
    if not found:
        raise CompogenError(
            f"None of the images that {path} lists was found. "
            "Put them beside the folder annotations, in images or in a folder named as the split, such as train2017."
        )
    if len(found) == 1 and (path.is_file() or _split(*found) != "test" or _part(*found) == path.absolute().name):
        ((file, entries),) = found.items()
        say(f"{file} is read as COCO, with {counted(len(entries), 'image')} and no split of its own.")
        if _split(file) in ("val", "test"):
            say(f"Warning: most of {_part(file)} goes to train. To hold it out, import a folder that has train too.")
        return {"train": entries}

    files: dict[str | None, list[Path]] = defaultdict(list)
    for file, entries in found.items():
        if _split(file) == "test" and not any(entry.instances for entry in entries):
            say(f"Left out {file.name}, which has no annotations.")
        else:
            files[_split(file)].append(file)
    if "train" not in files or None in files or any(len(alike) > 1 for alike in files.values()):
        raise CompogenError(
            f"{path} needs one COCO file for train, and at most one each for val and test. It has images for "
            f"{', '.join(map(_part, found))}. Add or move files, or import one of them by its path."
        )
    if "val" in files and "test" not in files:
        files["test"] = files.pop("val")
    chosen = {str(name): file for name, (file,) in files.items()}
    say(f"{path} is read as COCO: {', '.join(f'{_part(file)} is {name}' for name, file in chosen.items())}.")
    return {name: found[file] for name, file in chosen.items()}
