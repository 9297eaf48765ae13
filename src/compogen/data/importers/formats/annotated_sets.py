"""What the layouts with annotation files share: which file belongs to which image, and the data's own split."""

import filecmp
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from compogen.data.importers.formats.folders import SPLIT_FOLDER
from compogen.data.importers.listing import SPLIT_WORDS, Listing, counting, say_left_out
from compogen.data.io.images import is_junk
from compogen.data.io.masks import ImageCanvas, Marked
from compogen.data.io.tables import label_key
from compogen.data.io.text_files import MOST_JSON_BYTES, read_text
from compogen.support.errors import CompogenError
from compogen.support.progress import say

FILES_TRIED = 16
# Names of folders that say what kind of file they hold, and nothing about which image it belongs to.
KIND_FOLDER = re.compile(r"(?:jpeg)?(?:images?|imgs?)|jpe?gs?|ann(?:otation)?s?|labels?|xmls?|jsons?|segmentation\w+")


def some(files: Sequence[Path]) -> Sequence[Path]:
    """A few at even steps, which is enough to know a layout by."""
    return files[:: max(1, len(files) // FILES_TRIED)]


def mentions(file: Path, *patterns: str) -> bool:
    try:
        text = read_text(file, "text", MOST_JSON_BYTES)
    except CompogenError:
        return False
    return all(re.search(pattern, text) for pattern in patterns)


def paired(root: Path, images: Sequence[Path], files: Sequence[Path], by_name: bool = False) -> dict[Path, Path]:
    """For each image, the file of its name that lies beside it, or at its place in a folder of annotations."""

    def place(file: Path, name: str) -> tuple[str, ...]:
        folders = map(label_key, () if by_name else file.relative_to(root).parts[:-1])
        return *(name for name in folders if not KIND_FOLDER.fullmatch(name)), label_key(name)

    by_place, pairs = defaultdict(list), {}
    for file in files:
        by_place[place(file, file.stem)].append(file)
    for image in images:
        if found := by_place.get(place(image, image.name)) or by_place.get(place(image, image.stem)):  # a.jpg.xml first
            found = [file for file in found if file.stem == image.stem] or found
            if not _are_copies(found):
                raise CompogenError(f"{found[0]} and {found[-1]} both annotate {image}. Keep one of them.")
            pairs[image] = found[0]
    if not pairs:  # the folders have names of the user's own, so only the files' names are left, where they are unique
        uses, by_stem = Counter(file.stem for file in files), {file.stem: file for file in files}
        homes = Counter(stem for _, stem in {(image.parent, image.stem) for image in images})
        pairs = {image: by_stem[image.stem] for image in images if uses[image.stem] == homes[image.stem] == 1}
    return one_each(pairs)


def one_each(pairs: Mapping[Path, Path]) -> dict[Path, Path]:
    """Where `a.jpg` and `a.png` both take one annotation, it goes to the image that it names."""
    takers, kept = defaultdict(list), {}
    for image, file in pairs.items():
        takers[file].append(image)
    for file, images in takers.items():
        own = [image for image in images if image.stem == file.stem] or images
        if len(own) > 1:
            own = [image for image in own if mentions(file, rf'(?i){re.escape(image.suffix)}\s*["<]')] or own
        if not _are_copies(own):
            raise CompogenError(
                f"{file} fits both {own[0]} and {own[-1]}, and does not say which it annotates. "
                "Rename or remove the other image."
            )
        kept[own[0]] = file
    return kept


def _are_copies(files: Sequence[Path]) -> bool:
    return all(filecmp.cmp(files[0], other, shallow=False) for other in files[1:])


def say_unpaired(images: Iterable[Path], files: Iterable[Path], pairs: Mapping[Path, Path], kind: str) -> None:
    reason = f"with no {kind} (--format folders imports every image, without annotations)"
    say_left_out([image for image in images if image not in pairs], reason)
    say_left_out(sorted(set(files).difference(pairs.values())), "with no image", kind)


def folder_split(root: Path, file: Path) -> str | None:
    """The split that a folder between the two names. CVAT calls its folders `obj_train_data`."""
    folders = (name.lower().removeprefix("obj_") for name in file.relative_to(root).parts[:-1])
    named = {SPLIT_WORDS[match[1]] for name in folders if (match := SPLIT_FOLDER.fullmatch(name))}
    return next((split for split in ("test", "val", "train") if split in named), None)


def own_split(given: Mapping[Path, str | None]) -> tuple[list[Path], list[str] | None]:
    """The images to import, and the split of each. Such sets seldom publish a test split, and are scored on val."""
    named = set(given.values())
    if not named & {"val", "test"}:
        return list(given), None
    if not named & {"train", None}:
        say("Warning: the data has no train split, so most of its val or test images go to train.")
        return list(given), None
    if "train" in named:
        say_left_out([file for file, split in given.items() if split is None], "that no split names")
    kept = {file: split or "train" for file, split in given.items() if split or "train" not in named}
    counts = ", ".join(f"{count:,} {split}" for split, count in Counter(kept.values()).items())
    say(f"Its own split is kept: {counts}." + " With no annotated test, val is the test." * ("test" not in named))
    return list(kept), [split if split == "train" or "test" in named else "test" for split in kept.values()]


def annotated_listing(
    root: Path, given: Mapping[Path, str | None], annotate: Callable[[Path, ImageCanvas], Marked]
) -> Listing:
    """`given` has the split that the data gives each image, if any."""
    if not given:
        raise CompogenError(
            f"No image in {root} has an annotation file of its name. Import the folder that holds both, "
            "or add --format folders for the images alone."
        )
    images, splits = own_split(given)
    return Listing(
        root,
        images,
        counting(images),
        annotate=lambda row, canvas: annotate(images[row], canvas),
        splits=splits,
        split_by="lists",
        keep_photos=True,
    )


def matching(folder: Path, *patterns: str) -> list[Path]:
    files = (file for pattern in patterns for file in folder.glob(pattern))
    return sorted(file for file in files if not any(map(is_junk, file.relative_to(folder).parts)))
