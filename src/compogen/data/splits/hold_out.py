"""A user's own rule: the combinations to hold out, by name."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from compogen.data.io.tables import column_key, label_key, read_table
from compogen.data.splits.combinations import AXES, Axes, names_of, values_of
from compogen.data.store.dataset import Labels
from compogen.support.errors import CompogenError, unknown_name

FIELDS = ("object", "object2", "texture", "background")
EXAMPLE = "object=cat,background=grass"


@dataclass(frozen=True)
class Combination:
    """Two objects, or any two or three of an object, its texture and the background."""

    names: dict[str, str]  # by field
    origin: str  # where the user wrote it

    def __post_init__(self) -> None:
        if len(self.names) < 2:
            raise CompogenError(
                f"{self.origin} names a single value, and every single value must be seen in training. "
                f"Hold out a combination, such as {EXAMPLE}."
            )
        if "object2" in self.names and set(self.names) != {"object", "object2"}:
            raise CompogenError(f"{self.origin} has a second object, which goes only with a first. Remove the rest.")

    @property
    def axes(self) -> Axes:
        """The grid that shows this combination best."""
        if "object2" in self.names:
            return AXES["object"]
        first, *_, last = (field for field in FIELDS if field in self.names)
        return first, last

    def shown_in(self, labels: Labels) -> np.ndarray:
        """For each episode, whether it shows this combination."""
        index = {field: self._index(labels, field) for field in self.names}
        if "object2" in index:
            first, second = ((labels.objects == index[field]).sum(axis=1) for field in ("object", "object2"))
            shown = first >= 2 if index["object"] == index["object2"] else (first > 0) & (second > 0)
        else:
            places = np.ones(labels.objects.shape, dtype=bool)
            for field in index:
                places &= values_of(labels, field) == index[field]
            shown = places.any(axis=1)
        if not shown.any():
            raise CompogenError(f"{self.origin} matches no image. Remove it; `compogen data show` lists what there is.")
        return shown

    def _index(self, labels: Labels, field: str) -> int:
        kind, name = field.removesuffix("2"), self.names[field]
        names = names_of(labels, kind)
        if not names:
            raise CompogenError(f"{self.origin} names a {kind}, and this data has no {kind} labels. Remove that part.")
        keys = list(map(label_key, names))
        if label_key(name) not in keys:
            raise CompogenError(f"{self.origin}: {unknown_name(kind, name, names)}")
        return names.index(name) if name in names else keys.index(label_key(name))


def parse_combination(text: str) -> Combination:
    """Read `object=cat,background=grass`, or `object=cat,object=dog`."""
    origin = f"--hold-out {text!r}"
    pairs = [part.partition("=")[::2] for part in re.split(r",(?=[\w\s]+=)", text)]
    if not all(name.strip() for _, name in pairs):
        raise CompogenError(f"{origin} is not a list of FIELD=NAME. Write it like {EXAMPLE}.")
    return _combination(pairs, origin)


def read_combinations(path: Path) -> list[Combination]:
    """Read a table with a column for each field and a row for each combination. An empty cell matches anything."""
    table = read_table(path, (*FIELDS, "object1"))
    return [
        _combination([pair for pair in zip(table.headers, row, strict=True) if all(pair)], table.where(index))
        for index, row in enumerate(table.rows)
    ]


def _combination(pairs: Iterable[tuple[str, str]], origin: str) -> Combination:
    names: dict[str, str] = {}
    for header, name in pairs:
        field = column_key(header).removesuffix("1")
        if field not in FIELDS:
            raise CompogenError(f"{origin}: {unknown_name('field', header.strip(), FIELDS)}")
        if field == "object" and field in names:
            field = "object2"
        if field in names:
            raise CompogenError(f"{origin} gives {field} twice. Give each combination on its own.")
        names[field] = name.strip()
    return Combination(names, origin)
