"""Reads PASCAL VOC (Everingham et al. 2010): boxes in an XML file for each picture, or masks of instances."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from compogen.data.importers.canvas import Canvas
from compogen.data.importers.formats.annotated_sets import (
    annotated_listing,
    folder_split,
    mentions,
    paired,
    say_unpaired,
    some,
)
from compogen.data.importers.formats.shapes import marked
from compogen.data.importers.formats.voc_xml import read_objects
from compogen.data.importers.label_table import refuse_columns
from compogen.data.importers.listing import Listing, Marked
from compogen.data.importers.request import Request
from compogen.data.io.finding import find_images
from compogen.data.io.images import SUFFIXES, open_image
from compogen.data.io.masks import MOST_OBJECTS, VOID, mask_codes
from compogen.data.io.tables import MOST_BYTES, tidy
from compogen.data.io.text_files import read_text
from compogen.data.store.annotations import Annotation
from compogen.support.errors import CompogenError
from compogen.support.progress import say

KIND = "images"
VOID_COLOUR = 0xE0E0C0  # index 255 of VOC's palette, for masks that were saved as RGB
GREY = 0x010101
# A later list wins a picture that two of them name.
LISTS = {"trainval": "train", "train": "train", "val": "val", "validation": "val", "test": "test"}


def _pictures_in(request: Request, kind: str) -> list[Path]:
    home = cache(partial(_home, request.path, kind))
    return [file for file in request.ending(*SUFFIXES) if home(file.parent)]


def _home(root: Path, kind: str, folder: Path) -> Path | None:
    """The folder of this kind, such as `JPEGImages`, that `folder` is or lies under."""
    names = kind, f"{kind}png"  # older LabelMe keeps arrays under the plain name
    above = (folder, *folder.parents)[: len(folder.parts) - len(root.parts) + 1]
    return next((one for one in above if one.name.lower() in names), None)


def _masks(request: Request) -> list[Path]:
    if request.format == "voc-boxes" or not _pictures_in(request, "jpegimages"):
        return []
    return _pictures_in(request, "segmentationobject") or _pictures_in(request, "segmentationclass")


def claims(request: Request) -> bool:
    is_own = (mentions(file, r"<annotation[\s>]") for file in some(request.ending(".xml")))
    return request.path.is_dir() and (bool(_masks(request)) or any(is_own))


def read(request: Request) -> Listing:
    path, documents = request.path, request.ending(".xml")
    refuse_columns(path, request.columns)
    if masks := _masks(request):
        return _with_masks(request, masks)
    say(f"{path} is read as VOC, with a box or polygon for each object. Difficult objects count, and parts do not.")
    pictures = _pictures_in(request, "jpegimages") or find_images(path)
    boxes = paired(path, pictures, documents)
    say_unpaired(pictures, documents, boxes, "XML file")
    return annotated_listing(
        path,
        _splits(path, list(boxes), "Main", "Segmentation", ""),
        lambda picture, canvas: marked(*read_objects(boxes[picture]), canvas),
    )


def _with_masks(request: Request, files: Sequence[Path]) -> Listing:
    path, pictures = request.path, _pictures_in(request, "jpegimages")
    has_instances = bool(_home(path, "segmentationobject", files[0].parent))
    kind = "SegmentationObject" if has_instances else "SegmentationClass"
    are_binary = all(map(_is_binary, files))
    masks = paired(path, pictures, files)
    class_masks = paired(path, pictures, _pictures_in(request, "segmentationclass"))
    documents = paired(path, pictures, request.ending(".xml"))
    say(
        f"{path} is read as VOC, with the masks in {kind}, where 255 is {'the object' if are_binary else 'void'}."
        + " All objects of a class count as one." * (not has_instances)
        + " For the boxes of its XML files instead, add --format voc-boxes." * bool(documents)
    )
    say_unpaired(pictures, files, masks, "mask")
    class_names = cache(_class_names)

    def annotate(picture: Path, canvas: Canvas) -> Marked:
        home = _home(path, kind.lower(), masks[picture].parent)
        names = class_names(home.parent) if home and picture in class_masks else {}
        numbers = _read_numbers(masks[picture], canvas, names)
        kinds = _read_numbers(class_masks[picture], canvas, names) if picture in class_masks else np.zeros_like(numbers)
        if are_binary:
            numbers, kinds = (np.where(values == VOID, 1, values) for values in (numbers, kinds))
        void = (numbers == VOID) | (kinds == VOID)
        if len(values := np.setdiff1d(numbers[~void], [0])) > MOST_OBJECTS:
            raise CompogenError(f"{masks[picture]} has {len(values):,} values. Save masks as PNG without smoothing.")
        annotation = Annotation.from_labels(numbers, void)
        objects = read_objects(documents[picture])[0] if has_instances and picture in documents else []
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


def _read_numbers(file: Path, canvas: Canvas, names: Mapping[int, str]) -> np.ndarray:
    """Indices or grey levels as they are, and colours as negative numbers, so that blue is not 255."""
    mask = canvas.open_mask(file)
    codes = mask_codes(mask)
    if mask.mode in ("RGB", "RGBA") and not np.array_equal(codes, np.asarray(mask)[..., 0]):
        codes = -codes
    elif mask.mode in ("RGB", "RGBA") and all(-GREY * level in names for level in np.unique(codes).tolist()):
        codes = -GREY * codes  # the picture's only classes are grey or white
    return canvas.fitted(np.where(np.abs(codes) == VOID_COLOUR, VOID, codes).astype(np.int32))


def _commonest(values: np.ndarray) -> int:
    found, counts = np.unique(values, return_counts=True)
    return int(found[counts.argmax()])


def _lines(file: Path) -> list[str]:
    lines = map(tidy, read_text(file, "text", MOST_BYTES).splitlines()) if file.is_file() else []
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


def _splits(path: Path, pictures: Sequence[Path], *tasks: str) -> dict[Path, str | None]:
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

    return {file: split_of(file) for file in pictures}
