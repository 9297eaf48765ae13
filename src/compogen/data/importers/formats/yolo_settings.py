"""A YOLO set's classes and splits, from `data.yaml`, or from Darknet's `obj.data` and `obj.names`."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

from compogen.data.importers.formats.annotated_sets import mentions
from compogen.data.importers.listing import SPLIT_WORDS, say_left_out
from compogen.data.io.images import SUFFIXES, is_junk, list_images
from compogen.data.io.tables import MOST_BYTES, tidy
from compogen.data.io.text_files import read_text
from compogen.data.io.yaml_files import read_yaml
from compogen.support.errors import CompogenError
from compogen.support.progress import say

YAML_SUFFIXES = ".yaml", ".yml"
SETTINGS_SUFFIXES = *YAML_SUFFIXES, ".data"
NAME_FILES = "*.names", "classes.txt", "labels.txt", "*/*.names", "*/classes.txt", "*/*/classes.txt", "*/*.labels"


@dataclass(frozen=True)
class Settings:
    folder: Path
    file: Path | None  # that names the classes
    names: dict[int, str]
    fields: dict[str, Any]

    @property
    def has_keypoints(self) -> bool:
        return "kpt_shape" in self.fields


def read_settings(path: Path) -> Settings:
    file = path if path.is_file() else _settings_file(path)
    folder = file.parent if file else path
    if file and file.suffix.lower() in YAML_SUFFIXES:
        fields = {key.lower(): value for key, value in read_yaml(file).items()}
        return Settings(folder, file, _names(file, fields.get("names") or []), fields)
    fields = {own.stem.lower(): own.name for own in folder.glob("*.txt") if own.stem.lower() in SPLIT_WORDS}
    if file:
        fields = {key.strip().lower(): value.strip() for key, _, value in (one.partition("=") for one in _lines(file))}
    named = _find(Settings(folder, None, {}, {}), fields["names"], folder) if fields.get("names") else None
    named = named or next((own for pattern in NAME_FILES for own in _files(folder, pattern)), None)
    return Settings(folder, named, _names(named, _lines(named)) if named else {}, fields)


def _files(folder: Path, pattern: str) -> list[Path]:
    return sorted(file for file in folder.glob(pattern) if not any(map(is_junk, file.relative_to(folder).parts)))


def _lines(file: Path) -> list[str]:
    return [line.strip() for line in read_text(file, "text", MOST_BYTES).splitlines() if line.strip()]


def _settings_file(folder: Path) -> Path | None:
    files = [file for suffix in SETTINGS_SUFFIXES for file in _files(folder, f"*{suffix}")]
    own = [file for file in files if file.name == "data.yaml"] or [file for file in files if mentions(file, "names")]
    own = own or _files(folder, "*/data.yaml")  # an archive unpacks into a folder of its own
    if len(own) > 1:
        raise CompogenError(f"{folder} holds {own[0]} and {own[1]}. Give the path of the one to use.")
    return own[0] if own else None


def _names(file: Path, names: object) -> dict[int, str]:
    numbered = dict(enumerate(names)) if isinstance(names, list) else names
    if not isinstance(numbered, dict) or not all(str(number).isdecimal() for number in numbered):
        raise CompogenError(f"{file} must give names as a list, or as lines such as `0: person`.")
    return {int(number): tidy(str(name)) for number, name in numbered.items()}


def listed_pictures(settings: Settings) -> dict[Path, str]:
    """Each picture's split. A later split wins a picture that two name, unless it only repeats train."""
    parts: dict[str, list[Path]] = {"train": [], "val": [], "test": []}
    for key, value in settings.fields.items():
        for entry in (value if isinstance(value, list) else [value]) if key in SPLIT_WORDS and value else ():
            parts[SPLIT_WORDS[key]] += _pictures(settings, key, str(entry))
    if not parts["train"]:
        return {}
    held_out = {split: files for split, files in parts.items() if split == "train" or set(files) != set(parts["train"])}
    return {file: split for split, files in held_out.items() for file in files}


def _pictures(settings: Settings, split: str, entry: str) -> list[Path]:
    """An entry is a folder of pictures, or a text file that lists them."""
    if (place := _find(settings, entry, settings.folder)) is None:
        say(f"The split {split} is given as {entry}, which is not in {settings.folder}.")
        return []
    if place.is_dir():
        return list_images(place, recursive=True)
    if place.suffix.lower() in SUFFIXES:
        return [place]
    found = {line: _find(settings, line, place.parent, settings.folder) for line in _lines(place)}
    pictures = {line: file for line, file in found.items() if file and file.suffix.lower() in SUFFIXES}
    say_left_out([line for line in found if line not in pictures], f"that {place.name} names and {place.parent} lacks")
    return list(pictures.values())


def _find(settings: Settings, entry: str, *folders: Path) -> Path | None:
    places = (place for folder in folders for place in _places(settings, entry, folder))
    return next(filter(os.path.exists, places), None)


def _places(settings: Settings, entry: str, folder: Path) -> Iterator[Path]:
    """Paths are often from another machine or folder, as is Roboflow's `../train/images`, so their ends are tried."""
    parts = PureWindowsPath(entry).parts
    written = Path(entry.replace("\\", "/"))
    if ".." not in parts and (base := settings.fields.get("path")):
        yield folder / str(base) / written
    inside = [part for part in parts if part != ".." and part != PureWindowsPath(entry).anchor]
    yield from (folder.joinpath(*inside[start:]) for start in range(len(inside)))
    yield Path(os.path.normpath(folder / str(settings.fields.get("path") or "") / written))
