"""Reads PASCAL VOC (Everingham et al. 2010): boxes in an XML file for each image, or masks of instances."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from compogen.data.importers.formats.annotated_sets import (
    annotated_listing,
    folder_split,
    mentions,
    paired,
    say_unpaired,
    some,
)
from compogen.data.importers.listing import Listing
from compogen.data.importers.request import ImportRequest
from compogen.data.io.images import SUFFIXES, open_image
from compogen.data.io.masks import MARGIN, MOST_OBJECTS, VOID, ImageCanvas, Marked, Shape, enclosing, marked, mask_codes
from compogen.data.io.pictures import find_images
from compogen.data.io.tables import tidy
from compogen.data.io.text_files import read_lines, read_text
from compogen.data.store.annotations import Annotation, Size
from compogen.support.errors import CompogenError
from compogen.support.progress import say

KIND = "images"
VOID_COLOUR = 0xE0E0C0  # index 255 of VOC's palette, for masks that were saved as RGB
GREY = 0x010101
# A later list wins an image that two of them name.
LISTS = {"trainval": "train", "train": "train", "val": "val", "validation": "val", "test": "test"}


def _images_in(request: ImportRequest, kind: str) -> list[Path]:
    home = cache(partial(_home, request.path, kind))
    return [file for file in request.ending(*SUFFIXES) if home(file.parent)]


def _home(root: Path, kind: str, folder: Path) -> Path | None:
    """The folder of this kind, such as `JPEGImages`, that `folder` is or lies under."""
    names = kind, f"{kind}png"  # older LabelMe keeps arrays under the plain name
    above = (folder, *folder.parents)[: len(folder.parts) - len(root.parts) + 1]
    return next((one for one in above if one.name.lower() in names), None)


def _masks(request: ImportRequest) -> list[Path]:
    if request.format == "voc-boxes" or not _images_in(request, "jpegimages"):
        return []
    return _images_in(request, "segmentationobject") or _images_in(request, "segmentationclass")


def claims(request: ImportRequest) -> bool:
    is_own = (mentions(file, r"<annotation[\s>]") for file in some(request.ending(".xml")))
    return request.path.is_dir() and (bool(_masks(request)) or any(is_own))


def read(request: ImportRequest) -> Listing:
    path, documents = request.path, request.ending(".xml")
    if masks := _masks(request):
        return _with_masks(request, masks)
    say(f"{path} is read as VOC, with a box or polygon for each object. Difficult objects count, and parts do not.")
    images = _images_in(request, "jpegimages") or find_images(path)
    boxes = paired(path, images, documents)
    say_unpaired(images, documents, boxes, "XML file")
    return annotated_listing(
        path,
        _splits(path, list(boxes), "Main", "Segmentation", ""),
        lambda image, canvas: marked(*_read_objects(boxes[image]), canvas),
    )


def _with_masks(request: ImportRequest, files: Sequence[Path]) -> Listing:
    path, images = request.path, _images_in(request, "jpegimages")
    has_instances = bool(_home(path, "segmentationobject", files[0].parent))
    kind = "SegmentationObject" if has_instances else "SegmentationClass"
    are_binary = all(map(_is_binary, files))
    masks = paired(path, images, files)
    class_masks = paired(path, images, _images_in(request, "segmentationclass"))
    documents = paired(path, images, request.ending(".xml"))
    say(
        f"{path} is read as VOC, with the masks in {kind}, where 255 is {'the object' if are_binary else 'void'}."
        + " All objects of a class count as one." * (not has_instances)
        + " For the boxes of its XML files instead, add --format voc-boxes." * bool(documents)
    )
    say_unpaired(images, files, masks, "mask")
    class_names = cache(_class_names)

    def annotate(image: Path, canvas: ImageCanvas) -> Marked:
        home = _home(path, kind.lower(), masks[image].parent)
        names = class_names(home.parent) if home and image in class_masks else {}
        numbers = _read_numbers(masks[image], canvas, names)
        kinds = _read_numbers(class_masks[image], canvas, names) if image in class_masks else np.zeros_like(numbers)
        if are_binary:
            numbers, kinds = (np.where(values == VOID, 1, values) for values in (numbers, kinds))
        void = (numbers == VOID) | (kinds == VOID)
        if len(values := np.setdiff1d(numbers[~void], [0])) > MOST_OBJECTS:
            raise CompogenError(f"{masks[image]} has {len(values):,} values. Save masks as PNG without smoothing.")
        annotation = Annotation.from_labels(numbers, void)
        objects = _read_objects(documents[image])[0] if has_instances and image in documents else []
        if not names and np.isin(values, range(1, len(objects) + 1)).all():  # instance n is the XML's nth
            classes = [objects[value - 1].name for value in values]
        else:
            commonest = (_commonest(kinds[instance]) for instance in annotation.instances)
            classes = [names.get(kind, str(kind)) if kind else "" for kind in commonest]
        return Marked.of(replace(annotation, classes=tuple(classes)))

    return annotated_listing(path, _splits(path, list(masks), "Segmentation", "Main", ""), annotate)


def _is_binary(file: Path) -> bool:
    """Whether it is black and white alone. VOC's own palette shows void in cream."""
    try:
        colours = open_image(file).convert("RGB").getcolors(2)
    except CompogenError:
        return True  # whoever reads it says so
    return colours is not None and {colour for _, colour in colours} <= {(0, 0, 0), (VOID,) * 3}


def _read_numbers(file: Path, canvas: ImageCanvas, names: Mapping[int, str]) -> np.ndarray:
    """Indices or grey levels as they are, and colours as negative numbers, so that blue is not 255."""
    mask = canvas.open_mask(file)
    codes = mask_codes(mask)
    if mask.mode in ("RGB", "RGBA") and not np.array_equal(codes, np.asarray(mask)[..., 0]):
        codes = -codes
    elif mask.mode in ("RGB", "RGBA") and all(-GREY * level in names for level in np.unique(codes).tolist()):
        codes = -GREY * codes  # the image's only classes are grey or white
    return canvas.fitted(np.where(np.abs(codes) == VOID_COLOUR, VOID, codes).astype(np.int32))


def _commonest(values: np.ndarray) -> int:
    found, counts = np.unique(values, return_counts=True)
    return int(found[counts.argmax()])


def _lines(file: Path) -> list[str]:
    lines = map(tidy, read_lines(file)) if file.is_file() else []
    return [line for line in lines if line and not line.startswith("#")]


def _class_names(folder: Path) -> dict[int, str]:
    """By index and by colour. LabelMe writes `class_names.txt`, and CVAT `labelmap.txt` with `name:R,G,B::`."""
    names = {}
    for index, line in enumerate(_lines(folder / "class_names.txt") or _lines(folder / "labelmap.txt")):
        names[index] = line
        if coloured := re.match(r"(.*?):(\d+),(\d+),(\d+):", line):
            red, green, blue = map(int, coloured.groups()[1:])
            names[index] = names[-(red << 16 | green << 8 | blue)] = coloured[1]
    return names


def _splits(path: Path, images: Sequence[Path], *tasks: str) -> dict[Path, str | None]:
    """By the lists of the first task that has any. A line is a path from `JPEGImages`, with or without its suffix."""

    @cache
    def listed(folder: Path) -> Mapping[str, str]:
        found = ({file.stem.lower(): file for file in (folder / "ImageSets" / task).glob("*.txt")} for task in tasks)
        files = next((own for own in found if own.keys() & LISTS), {})
        lines = ((line, split) for name, split in LISTS.items() if name in files for line in _lines(files[name]))
        return {line.replace("\\", "/"): split for line, split in lines}

    def split_of(file: Path) -> str | None:
        home = _home(path, "jpegimages", file.parent) or file.parent
        lists, name = listed(home.parent), file.relative_to(home)
        keys = (tidy(key) for key in (name.with_suffix("").as_posix(), name.as_posix(), file.stem))
        return next(filter(None, map(lists.get, keys)), None) or folder_split(path, file)

    return {file: split_of(file) for file in images}


def _read_objects(file: Path) -> tuple[list[Shape], Size | None]:
    """Also the image's size, which some tools leave out or give as 0."""
    try:
        root = ElementTree.fromstring(read_text(file, "XML").strip())
        if root.tag != "annotation":
            raise ValueError("it does not start with <annotation>")
        height, width = (round(_number(root, f"size/{side}", 0)) for side in ("height", "width"))
        return list(map(_shape, root.findall("object"))), (height, width) if min(height, width) > 0 else None
    except (ElementTree.ParseError, ValueError) as error:
        raise CompogenError(f"{file} is not a VOC annotation ({error}). Export it again.") from error


def _shape(thing: ElementTree.Element) -> Shape:
    """VOC counts pixels from 1, and a box includes its last one. Polygons are other tools' addition."""
    name, polygons = tidy(thing.findtext("name", "")), list(map(_points, thing.findall("polygon")))
    if polygons := [points for points in polygons if len(points) >= 6]:
        return Shape(name, polygons=polygons)
    (left, right), (top, bottom) = (
        sorted(_number(thing, f"bndbox/{axis}{end}") for end in ("min", "max")) for axis in "xy"
    )
    first = int(max(right, bottom) > 1 + MARGIN)  # 0 for relative coordinates
    degrees = _number(thing, "attributes/attribute[name='rotation']/value", 0)
    return Shape(name, enclosing((left - first, top - first, right, bottom), degrees))


def _points(polygon: ElementTree.Element) -> list[float]:
    """Roboflow writes <x1>, <y1>, <x2> and so on, and LabelMe's web tool a <pt> with <x> and <y> for each."""
    xs, ys = ([_number(one, ".") for one in polygon.iter() if re.fullmatch(rf"{axis}\d*", one.tag)] for axis in "xy")
    return [value for point in zip(xs, ys, strict=True) for value in point]


def _number(element: ElementTree.Element, place: str, default: float | None = None) -> float:
    text = element.findtext(place, "").strip()
    if not text and default is not None:
        return default
    if not text or not math.isfinite(number := float(text)):
        raise ValueError(f"<{element.tag}> has no number at {place}")
    return number
