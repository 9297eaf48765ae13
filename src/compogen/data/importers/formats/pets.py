"""Reads Oxford-IIIT Pet (Parkhi et al. 2012): `images/BREED_N.jpg`, and a trimap for each."""

import re
from pathlib import Path

import numpy as np

from compogen.data.importers.formats.annotated_sets import paired
from compogen.data.importers.listing import Listing, counting, one_object_labels, say_left_out
from compogen.data.importers.request import ImportRequest
from compogen.data.io.images import is_junk, list_images, open_image
from compogen.data.io.masks import ImageCanvas, Marked
from compogen.data.io.text_files import read_lines
from compogen.data.store.annotations import Annotation
from compogen.support.errors import CompogenError
from compogen.support.progress import say

KIND = "images"
ANIMAL, BACKGROUND, VOID = 1, 2, 3
LISTS = {"trainval.txt": "train", "test.txt": "test"}  # test is last, so that it wins an image that both name


def _folders(path: Path) -> tuple[Path, Path] | None:
    """Those of the images and the trimaps. The set, or each of its archives, may have a folder of its own."""
    inner = (one for one in path.glob("*/annotations/trimaps") if not is_junk(one.parents[1].name))
    for trimaps in path / "annotations/trimaps", *sorted(inner):
        for images in path / "images/images", trimaps.parents[1] / "images":
            if trimaps.is_dir() and images.is_dir():
                return images, trimaps
    return None


def claims(request: ImportRequest) -> bool:
    return _folders(request.path) is not None


def read(request: ImportRequest) -> Listing:
    path = request.path
    say(f"{path} is read as Oxford Pets: the breed is the file's name, and the trimap's outline is void.")
    pictures, masks = _folders(path) or (path, path)
    found = list_images(pictures)
    if not (images := list(trimaps := paired(path, found, list_images(masks), by_name=True))):
        raise CompogenError(f"No image in {pictures} has a trimap of its name. Unpack both archives here.")
    say_left_out([file for file in found if file not in trimaps], "with no trimap")

    lists = [file for name in LISTS if (file := masks.parent / name).is_file()]
    split_of = {line.split()[0]: LISTS[file.name] for file in lists for line in read_lines(file) if line[0] != "#"}
    if "train" in split_of.values():
        say_left_out([file for file in images if file.stem not in split_of], f"that {' and '.join(LISTS)} do not name")
        images = [file for file in images if file.stem in split_of]
    breeds = [re.sub(r"_[0-9]+$", "", file.stem) for file in images]

    def annotate(row: int, canvas: ImageCanvas) -> Marked:
        trimap = canvas.fitted(_read_trimap(trimaps[images[row]]))
        animals, size = (trimap == ANIMAL)[None][: int(ANIMAL in trimap)], canvas.size
        if not len(animals):
            canvas.remarks.append("{images} had a trimap that marks no animal, and so no mask score, such as {file}.")
        return Marked.of(Annotation(animals, (breeds[row],) * len(animals), np.zeros(size, dtype=bool), trimap == VOID))

    splits = [split_of.get(file.stem, "train") for file in images] if split_of else None
    labels = one_object_labels(path, breeds)
    return Listing(path, images, counting(images), labels, annotate, splits, "lists", keep_photos=True)


def _read_trimap(file: Path) -> np.ndarray:
    image = open_image(file)
    trimap = np.array(image if image.mode == "P" else image.convert("L"))
    if trimap.min() < ANIMAL or trimap.max() > VOID:
        raise CompogenError(
            f"{file} has values from {trimap.min()} to {trimap.max()}. "
            f"A trimap has {ANIMAL} for the animal, {BACKGROUND} for the background and {VOID} for the outline."
        )
    return trimap
