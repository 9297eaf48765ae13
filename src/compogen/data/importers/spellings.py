"""Turns the names that people type into classes."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from compogen.data.io.images import natural_key
from compogen.data.io.tables import label_key, tidy
from compogen.data.store.dataset import ABSENT
from compogen.support.errors import CompogenError
from compogen.support.progress import say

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
