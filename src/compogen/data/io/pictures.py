"""Images as users give them: paths, PIL images, arrays, tensors, and folders where masks may lie among them."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, Union

import numpy as np
from PIL import Image

from compogen.data.importers.listing import say_left_out
from compogen.data.io.images import (
    LOSSY_SUFFIXES,
    list_images,
    longer_side,
    open_image,
    pages,
    read_image,
    say_unread_images,
    upright_rgb,
    walk_files,
)
from compogen.data.io.mask_folder import is_mask_folder
from compogen.data.io.pixels import as_pixels
from compogen.data.store.photos import stored_size
from compogen.support.errors import CompogenError, counted
from compogen.support.files import PathLike
from compogen.support.progress import say

if TYPE_CHECKING:
    from torch import Tensor

Picture: TypeAlias = Union[PathLike, Image.Image, np.ndarray, "Tensor"]
MASK_WORD = re.compile(
    r"(?<![a-z])(?:masks?|seg(?:mentation)?s?|segmentation(?:class|object)\w*|annotations?|trimaps?|labels?|labelids"
    r"|instances?|instanceids|gt|gtfine|ground[ _-]?truth)(?![a-z])"
)
MOST_VALUES = 64
FILES_TRIED = 4


def image_files(paths: Sequence[Path]) -> list[Path]:
    """Each file, and the images in and under each folder. All are opened, so that a wrong one costs no waiting."""
    if not paths:
        raise CompogenError("No images were given.")
    files: list[Path] = []
    for path in paths:
        if path.is_dir():
            say_unread_images(walk_files(path))
        files += (page for file in (find_images(path) if path.is_dir() else [path]) for page in pages(file))
    for file in files:
        longer_side(file)
    return files


def each(pictures: Picture | Iterable[Picture]) -> Iterator[Picture]:
    """One image or several."""
    is_one = isinstance(pictures, str | os.PathLike | Image.Image) or getattr(pictures, "ndim", 4) < 4
    count = 0
    for picture in pictures if isinstance(pictures, Iterable) and not is_one else [pictures]:
        count += 1
        yield picture  # type: ignore[misc]
    if not count:
        raise CompogenError("No images were given.")


def listed(pictures: Picture | Iterable[Picture]) -> Iterator[Picture]:
    """With each folder's images in its place."""
    for picture in each(pictures):
        yield from image_files([Path(picture)]) if isinstance(picture, str | os.PathLike) else [picture]


def as_images(pictures: Picture | Iterable[Picture]) -> Iterator[Image.Image]:
    return map(as_image, listed(pictures))


def as_image(picture: Picture) -> Image.Image:
    """An upright RGB image."""
    if isinstance(picture, str | os.PathLike):
        return read_image(picture)
    if isinstance(picture, Image.Image) and 0 in picture.size:
        raise CompogenError(f"An image has no pixels: its size is {picture.width} x {picture.height}.")
    return upright_rgb(picture if isinstance(picture, Image.Image) else Image.fromarray(as_pixels(picture)))


def reduced(picture: Image.Image) -> Image.Image:
    """At no more than a dataset would store."""
    size = stored_size(picture)[::-1]
    return picture if size == picture.size else picture.resize(size, Image.Resampling.LANCZOS, reducing_gap=3)


def find_images(folder: Path) -> list[Path]:
    """The images in and under a folder, in natural order. What is left out is said."""
    found = list_images(folder, recursive=True)
    indexed = {file.parent for file in walk_files(folder) if file.name == "index.csv"} - {folder}
    for masks in sorted(filter(is_mask_folder, indexed)):
        say(f"Left out {masks}, which holds masks.")
        found = [file for file in found if masks not in file.parents]
    if not found:
        raise CompogenError(f"{folder} holds no images. Give a folder of PNG, JPEG, HEIC, WebP or TIFF files.")
    return _without_masks(folder, found)


def say_unread_annotations(folder: Path, pictures: Sequence[Path]) -> None:
    """For an import that has read none. Text and arrays count only by an image's name, or in a folder of labels."""
    stems = {picture.stem for picture in pictures}

    def is_suspect(file: Path) -> bool:
        if file.stem in ("_annotations", "_classes"):  # Roboflow's tables
            return True
        if file.suffix.lower() in (".txt", ".mat", ".npy", ".npz"):
            return file.stem in stems or bool(MASK_WORD.search(file.parent.relative_to(folder).as_posix().lower()))
        return file.suffix.lower() in (".json", ".jsonl", ".xml") and not is_mask_folder(file.parent)

    if folder.is_dir() and (unread := sorted(filter(is_suspect, walk_files(folder)))):
        say(f"Warning: {counted(len(unread), 'file')} that may hold annotations went unread, such as {unread[0]}.")


def _without_masks(folder: Path, files: list[Path]) -> list[Path]:
    """Drawings have few values too, and a class may be called `mask`. So it takes two signs to leave files out."""
    groups: dict[tuple[Path, str, bool], list[Path]] = defaultdict(list)
    for file in files:
        if file.suffix.lower() not in LOSSY_SUFFIXES:
            is_named = bool(MASK_WORD.search(file.relative_to(folder).as_posix().lower()))
            groups[file.parent, file.suffix, is_named].append(file)
    is_all_named = bool(MASK_WORD.search(folder.resolve().name.lower()))
    alike = {key: group for key, group in groups.items() if _have_few_values(group, key[2] or is_all_named)}
    suspects = {file for group in alike.values() for file in group}
    stems = {file.stem for file in files if file not in suspects}
    masks = {
        file
        for (*_, is_named), group in alike.items()
        if stems and (is_named or stems.issuperset(file.stem for file in group))
        for file in group
    }
    say_left_out(sorted(masks), "taken for masks (to score against them, list them in a labels.csv)")
    if doubtful := sorted(suspects - masks):
        say(
            f"Warning: {counted(len(doubtful), 'image looks like a mask', 'images look like masks')}, such as "
            f"{doubtful[0]}, with a few flat values. All are read as images."
        )
    return [file for file in files if file not in masks]


def _have_few_values(files: list[Path], in_colour: bool) -> bool:
    counts = []
    for file in files[:: -(-len(files) // FILES_TRIED)]:
        try:
            image = open_image(file)
        except CompogenError:
            continue  # whoever reads it says so
        if image.mode in ("RGB", "RGBA") and not in_colour:
            return False
        values = (image.convert("I") if image.mode.startswith("I") else image).getcolors(MOST_VALUES)
        if values is None:
            return False
        counts.append(len(values))
    return max(counts, default=0) > 1
