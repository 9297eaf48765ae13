"""What a reader finds: the images to import, with whatever is known about them."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import numpy as np

from compogen.data.io.images import natural_key, pages
from compogen.data.io.masks import ImageCanvas, Marked
from compogen.data.io.tables import label_key, tidy
from compogen.data.splits.assigning import TRAIN_WORDS, VAL_WORDS, Where
from compogen.data.store.dataset import ABSENT, Labels
from compogen.support.errors import CompogenError, counted
from compogen.support.progress import say

SPLIT_WORDS = TRAIN_WORDS | VAL_WORDS | dict.fromkeys(("test", "testing"), "test")
MOST_LISTED = 100  # in a refusal. More mean a mistake in the whole set, which should not cost a wait.
Item = TypeVar("Item")
Read = TypeVar("Read")
Annotate = Callable[[int, ImageCanvas], Marked]  # from a row


@dataclass(frozen=True)
class Listing:
    root: Path  # where the names in `sources.json` start
    images: list[Path]
    where: Where
    labels: Labels | None = None
    annotate: Annotate | None = None
    splits: Sequence[str] | None = None  # for each image: train, val, id, ood or test
    split_by: str = "table"  # what gave them
    origins: Sequence[Sequence[str]] = ()  # for each replayed scene, the files that it was composed from
    keep_photos: bool | None = None  # None leaves it to the images' size
    properties: dict[str, Any] = field(default_factory=dict)
    provenance: dict[str, Any] = field(default_factory=dict)  # beyond what every import records
    embedded: Mapping[Path, Callable[[], BinaryIO]] = field(default_factory=dict)  # for images inside other files

    def content(self, row: int) -> Path | BinaryIO:
        file = self.images[row]
        return self.embedded[file]() if file in self.embedded else file

    def paged(self) -> "Listing":
        """With a row for each page of a TIFF."""
        found = [(row, page) for row, file in enumerate(self.images) for page in pages(file)]
        if len(found) == len(self.images):
            return self
        say(f"Each page of a TIFF is an image of its own, which makes {counted(len(found), 'image')}.")
        return replace(self.only([row for row, _ in found]), images=[page for _, page in found])

    def only(self, rows: list[int]) -> "Listing":
        labels, annotate, splits = self.labels, self.annotate, self.splits
        arrays = {name: getattr(labels, name)[rows] for name in ("objects", "textures", "background") if labels}
        return replace(
            self,
            images=[self.images[row] for row in rows],
            where=lambda row: self.where(rows[row]),
            labels=labels and replace(labels, **arrays),
            annotate=None if annotate is None else lambda row, canvas: annotate(rows[row], canvas),
            splits=splits and [splits[row] for row in rows],
            origins=self.origins and [self.origins[row] for row in rows],
        )


def counting(images: Sequence[Path]) -> Where:
    return lambda row: f"Image {row + 1} of {len(images)}"


def say_left_out(files: Sequence[object], reason: str, noun: str = "image") -> None:
    if files:
        say(f"Left out {counted(len(files), noun)} {reason}, such as {files[0]}.")


def one_object_labels(origin: Path, classes: Sequence[str], backgrounds: Sequence[str] | None = None) -> Labels:
    """Labels for images that each show one object."""
    things, thing_names = number_names(origin, "object", classes)
    behind, behind_names = number_names(origin, "background", backgrounds or [""] * len(classes))
    if lone := [repr(thing_names[thing]) for thing, count in Counter(things).items() if count == 1]:
        say(
            f"Warning: {counted(len(lone), 'class has', 'classes have')} one image, which cannot be both learned from "
            f"and scored: {first_few(lone)}."
        )
    objects = np.array(things)[:, None]
    return Labels(objects, np.full_like(objects, ABSENT), np.array(behind), tuple(thing_names), (), tuple(behind_names))


def read_each(items: Sequence[Item], read: Callable[[Item], Read], noun: str, skip: bool) -> dict[int, Read]:
    """What can be read, by its place. The rest is left out, or refused together, so that one attempt names it all."""
    results, causes = {}, []
    for place, item in enumerate(items):
        try:
            results[place] = read(item)
        except CompogenError as error:
            causes.append(str(error))
        if len(causes) == MOST_LISTED and not skip:
            break
    if causes and not results and (skip or len(items) == 1):
        raise CompogenError(f"None of the {noun}s can be read. " * (len(items) > 1) + causes[0])
    if causes and not skip:
        count = f"{'At least ' * (len(causes) == MOST_LISTED)}{len(causes):,} of {counted(len(items), noun)}"
        remedy = "Mend or remove them, or add --skip-unreadable to leave them out."
        raise CompogenError("\n  ".join([f"{count} cannot be read. {remedy}", *causes]))
    if causes:
        say("\n  ".join([f"Left out {counted(len(causes), noun)} that cannot be read:", *causes]))
    return results


# Turns the names that people type into classes.
MOST_CLASSES = 5000


def number_names(origin: Path, kind: str, cells: Sequence[str]) -> tuple[list[int], list[str]]:
    """Each cell's index, or `ABSENT` if it is empty, and the sorted names. A class takes its commonest spelling."""
    spellings: dict[str, list[str]] = {}
    for spelling, _ in Counter(map(tidy, cells)).most_common():
        if spelling:
            spellings.setdefault(label_key(spelling), []).append(spelling)
    if len(spellings) > MOST_CLASSES:
        raise CompogenError(
            f"{origin} has {len(spellings):,} {kind} classes, and the limit is {MOST_CLASSES:,}. "
            "Check that the columns hold class names."
        )
    if merged := _listed([alike for alike in spellings.values() if len(alike) > 1]):
        say(f"These spellings are taken as one {kind}: {merged}.")
    by_letters: dict[str, list[str]] = {}
    for key, (name, *_) in spellings.items():
        by_letters.setdefault(re.sub(r"(?<=\w)[ _-]|[.,;]$", "", key), []).append(name)
    if close := _listed([alike for alike in by_letters.values() if len(alike) > 1]):
        say(f"Warning: these {kind} names differ only in punctuation, and are taken as different classes: {close}.")
    index = {key: number for number, key in enumerate(sorted(spellings, key=lambda key: (natural_key(key), key)))}
    numbers = {cell: index.get(label_key(cell), ABSENT) for cell in set(cells)}
    return [numbers[cell] for cell in cells], [spellings[key][0] for key in index]


def _listed(groups: list[list[str]]) -> str:
    return first_few(["/".join(map(repr, group)) for group in groups])


def first_few(names: Sequence[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + ", ..." * (len(names) > most)
