"""Finds the pictures under a folder, and tells them from the masks that lie among them."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from compogen.data.importers.listing import say_left_out
from compogen.data.io.images import list_images, open_image, walk_files
from compogen.data.io.mask_folder import is_mask_folder
from compogen.support.errors import CompogenError, counted
from compogen.support.progress import say

MASK_WORD = re.compile(
    r"(?<![a-z])(?:masks?|seg(?:mentation)?s?|segmentation(?:class|object)\w*|annotations?|trimaps?|labels?|labelids"
    r"|instances?|instanceids|gt|gtfine|ground[ _-]?truth)(?![a-z])"
)
LOSSY_SUFFIXES = frozenset({".jpg", ".jpeg", ".jfif", ".heic", ".heif", ".avif"})
MOST_VALUES = 64
FILES_TRIED = 4


def find_images(folder: Path) -> list[Path]:
    """The pictures in and under a folder, in natural order. What is left out is said."""
    found = list_images(folder, recursive=True)
    indexed = {file.parent for file in walk_files(folder) if file.name == "index.csv"} - {folder}
    for masks in sorted(filter(is_mask_folder, indexed)):
        say(f"Left out {masks}, which holds masks.")
        found = [file for file in found if masks not in file.parents]
    if not found:
        raise CompogenError(f"{folder} holds no images. Give a folder of PNG, JPEG, HEIC, WebP or TIFF files.")
    return _without_masks(folder, found)


def say_unread_annotations(folder: Path, pictures: Sequence[Path]) -> None:
    """For an import that has read none. Text and arrays count only by a picture's name, or in a folder of labels."""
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
            f"{doubtful[0]}, with a few flat values. All are read as pictures."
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
