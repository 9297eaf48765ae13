"""Reads COCO (Lin et al. 2014): a folder with `annotations/instances_SPLIT.json`, or one such file."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from compogen.data.importers.canvas import Canvas
from compogen.data.importers.formats.annotated_sets import mentions, some
from compogen.data.importers.formats.coco_json import Instance, Picture, read_instances
from compogen.data.importers.formats.folders import SPLIT_FOLDER
from compogen.data.importers.formats.shapes import marked
from compogen.data.importers.label_table import refuse_columns
from compogen.data.importers.listing import SPLIT_WORDS, Listing, Marked, say_left_out
from compogen.data.importers.request import Request
from compogen.data.io.images import is_junk
from compogen.data.io.mask_folder import is_mask_folder
from compogen.data.io.tables import tidy
from compogen.support.errors import CompogenError, counted
from compogen.support.progress import say

KIND = "images"
PATTERNS = ("annotations/instances*.json", "instances*.json", "_annotations.coco.json", "*/_annotations.coco.json")
OTHER_PATTERNS = ("*.json", "[aA]nnotations/*.json")  # such files are known by their content


@dataclass(frozen=True)
class _Entry:
    origin: Path
    file: Path
    picture: Picture
    instances: list[Instance]
    classes: dict[str, str]


def _files(path: Path) -> list[Path]:
    if path.is_file():
        return [path] if path.suffix.lower() == ".json" else []
    if files := _matching(path, PATTERNS):
        return files
    in_splits = [file for file in _matching(path, ["*/*.json"]) if _is_in_split_folder(file)]
    return _known_by_content(_matching(path, OTHER_PATTERNS)) or _known_by_content(in_splits)


def _known_by_content(files: Sequence[Path]) -> list[Path]:
    others = (file for file in some(files) if not is_mask_folder(file.parent))
    return [file for file in others if mentions(file, '"file_name"', '"annotations"', '"categories"')]


def _is_in_split_folder(file: Path) -> bool:
    return bool(SPLIT_FOLDER.fullmatch(file.absolute().parent.name.lower()))


def _matching(path: Path, patterns: Sequence[str]) -> list[Path]:
    files = (file for pattern in patterns for file in path.glob(pattern))
    return sorted(file for file in files if not any(map(is_junk, file.relative_to(path).parts)))


def claims(request: Request) -> bool:
    return bool(_files(request.path))


def read(request: Request) -> Listing:
    path = request.path
    refuse_columns(path, request.columns)
    parts = _by_split(path, {file: entries for file in _files(path) if (entries := _entries(file))})
    placed: dict[Path, tuple[str, _Entry]] = {}
    for name in ("train", "val", "test"):  # test is last, so that it wins an image that two files name
        placed |= {entry.file.resolve(): (name, entry) for entry in parts.get(name, [])}
    if repeated := sum(map(len, parts.values())) - len(placed):
        say(f"{counted(repeated, 'image is', 'images are')} listed twice, and kept once, in the later split.")
    splits, entries = [name for name, _ in placed.values()], [entry for _, entry in placed.values()]

    def annotate(row: int, canvas: Canvas) -> Marked:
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
    """The pictures of one file that can be found."""
    content, root = read_instances(file), _root(file)
    classes = {category.id: tidy(category.name) for category in content.categories}
    instances: dict[str, list[Instance]] = {picture.id: [] for picture in content.images}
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
