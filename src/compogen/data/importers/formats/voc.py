"""Reads PASCAL VOC (Everingham et al. 2010): boxes in an XML file for each picture, or masks of instances."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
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
from compogen.data.io.images import SUFFIXES, natural_key, open_image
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


def _pictures_in(request: Request, folder: str) -> list[Path]:
    names = folder, f"{folder}png"  # older LabelMe keeps arrays under the plain name
    found = (file for file in request.files if file.suffix.lower() in SUFFIXES and file.parent.name.lower() in names)
    return sorted(found, key=natural_key)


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
    say(f"{path} is read as VOC, with a box for each object. Difficult objects count, and parts do not.")
    pictures = _pictures_in(request, "jpegimages") or find_images(path)
    boxes = paired(path, pictures, documents)
    say_unpaired(pictures, documents, boxes, "XML file")
    return annotated_listing(
        path, _splits(path, list(boxes), "Main"), lambda picture, canvas: marked(*read_objects(boxes[picture]), canvas)
    )


def _with_masks(request: Request, files: Sequence[Path]) -> Listing:
    path, pictures, folder = request.path, _pictures_in(request, "jpegimages"), files[0].parent
    masks = paired(path, pictures, files)
    class_masks = paired(path, pictures, _pictures_in(request, "segmentationclass"))
    documents = paired(path, pictures, request.ending(".xml"))
    has_instances = folder.name.lower().startswith("segmentationobject")
    say(
        f"{path} is read as VOC, with the masks in {folder.name}, where 255 is void."
        + " All objects of a class count as one." * (not has_instances)
        + " For the boxes of its XML files instead, add --format voc-boxes." * bool(documents)
    )
    say_unpaired(pictures, files, masks, "mask")
    class_names = cache(_class_names)

    def annotate(picture: Path, canvas: Canvas) -> Marked:
        names = class_names(masks[picture].parent.parent) if picture in class_masks else {}
        numbers = _read_numbers(masks[picture], canvas, names)
        kinds = _read_numbers(class_masks[picture], canvas, names) if picture in class_masks else np.zeros_like(numbers)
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
        return Marked(replace(annotation, classes=tuple(classes)))

    listing = annotated_listing(path, _splits(path, list(masks), "Segmentation"), annotate)
    return replace(listing, properties={"protocol": "spot"})


def _read_numbers(file: Path, canvas: Canvas, names: Mapping[int, str]) -> np.ndarray:
    """Indices or grey levels as they are, and colours as negative numbers, so that blue is not 255."""
    mask = open_image(file)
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


def _splits(path: Path, pictures: Sequence[Path], task: str) -> dict[Path, str | None]:
    @cache
    def listed(folder: Path) -> Mapping[str, str]:
        files = {file.stem.lower(): file for file in (folder / "ImageSets" / task).glob("*.txt")}
        return {stem: split for name, split in LISTS.items() if name in files for stem in _lines(files[name])}

    return {file: listed(file.parent.parent).get(file.stem) or folder_split(path, file) for file in pictures}
