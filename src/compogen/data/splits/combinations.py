"""Combinations as cells of a grid, and those to hold out: half of them as Brady et al. do, or a user's own."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from compogen.data.io.tables import column_key, label_key, read_table
from compogen.data.store.dataset import ABSENT, Dataset, Labels, as_dataset
from compogen.support.errors import CompogenError, unknown_name
from compogen.support.files import PathLike

Axes = tuple[str, str]

KINDS = ("object", "texture", "background")
AXES: dict[str, Axes] = {
    "background": ("object", "background"),
    "texture": ("object", "texture"),
    "object": ("object", "object"),
}
ALONE = "(alone)"  # the partner of a scene's only object; `blank` in Brady et al.
PLAIN_TEXTURES = ("plain", "default")
MOST_SWAPS = 20_000
RARE_SHARE = 0.25  # of what a cell would hold if its object's images were spread evenly over the backgrounds
FIELDS = ("object", "object2", "texture", "background")
EXAMPLE = "object=cat,background=grass"


def names_of(labels: Labels, kind: str) -> tuple[str, ...]:
    return {"object": labels.object_names, "texture": labels.texture_names, "background": labels.background_names}[kind]


def values_of(labels: Labels, kind: str) -> np.ndarray:
    """Indices [episode, place]; the background has one place."""
    return {"object": labels.objects, "texture": labels.textures, "background": labels.background[:, None]}[kind]


def possible_axes(labels: Labels) -> list[Axes]:
    """The grids that these labels can fill, the most usual first."""
    has_pairs = bool(((labels.objects >= 0).sum(axis=1) > 1).any())
    return [
        axes
        for axes in (*AXES.values(), ("texture", "background"))
        if all(names_of(labels, kind) for kind in axes) and (has_pairs or axes != AXES["object"])
    ]


def grid_names(labels: Labels, axes: Axes) -> tuple[tuple[str, ...], tuple[str, ...]]:
    rows, columns = (names_of(labels, kind) for kind in axes)
    return rows, (*columns, ALONE) if axes == AXES["object"] else columns


def cells(labels: Labels, axes: Axes) -> np.ndarray:
    """The cells that each episode shows, [episode, any], as flat indices into the grid. `ABSENT` pads them."""
    rows, columns = (values_of(labels, kind).astype(np.int64) for kind in axes)
    if axes == AXES["object"]:
        rows, columns = _partners(rows, alone=len(labels.object_names))
    return np.where((rows >= 0) & (columns >= 0), rows * len(grid_names(labels, axes)[1]) + columns, ABSENT)


def _partners(objects: np.ndarray, alone: int) -> tuple[np.ndarray, np.ndarray]:
    """Every two objects of a scene in both orders, and a lone object with `alone`."""
    first, second = np.array(list(combinations(range(objects.shape[1]), 2)), dtype=np.int64).reshape(-1, 2).T
    lone = np.where((objects >= 0).sum(axis=1) == 1, objects.max(axis=1, initial=ABSENT), ABSENT)[:, None]
    return (
        np.hstack([objects[:, first], objects[:, second], lone]),
        np.hstack([objects[:, second], objects[:, first], np.full_like(lone, alone)]),
    )


def count_cells(labels: Labels, axes: Axes, episodes: np.ndarray | slice = slice(None)) -> np.ndarray:
    """How many of the episodes show each cell, [rows, columns]."""
    shown = np.sort(cells(labels, axes)[episodes], axis=1)
    shown[:, 1:][shown[:, 1:] == shown[:, :-1]] = ABSENT  # two cats on grass are one episode
    rows, columns = map(len, grid_names(labels, axes))
    return np.bincount(shown[shown >= 0], minlength=rows * columns).reshape(rows, columns)


def shows_any(labels: Labels, axes: Axes, grid: np.ndarray) -> np.ndarray:
    """For each episode, whether it shows a cell that is true in `grid`."""
    return np.append(grid.ravel(), False)[cells(labels, axes)].any(axis=1)  # ABSENT indexes the appended False


def rare_cells(labels: Labels, train: np.ndarray) -> np.ndarray:
    """Whether each object is rare on each background in `train`, or absent there: [object, background]."""
    counts = count_cells(labels, AXES["background"], train)
    return counts * counts.shape[1] < RARE_SHARE * counts.sum(axis=1, keepdims=True)


def shows_rare(labels: Labels, train: np.ndarray) -> np.ndarray:
    """For each episode, whether it shows one of `rare_cells`. Without background labels none does."""
    return shows_any(labels, AXES["background"], rare_cells(labels, train))


@dataclass(frozen=True)
class HeldOut:
    """The cells that training never sees."""

    axes: Axes
    grid: np.ndarray  # bool [rows, columns]
    description: dict[str, Any]  # the same by name, as `splits.json` keeps it


def draw_held_out(by: str, labels: Labels, rng: np.random.Generator) -> HeldOut:
    """Choose about half of the combinations in `labels` by one of the rules of Brady et al."""
    if by not in AXES:
        raise unknown_name("split", by, AXES)
    axes = AXES[by]
    for kind in axes:
        if (count := len(names_of(labels, kind))) < 2:
            raise CompogenError(
                f"A split by {by} needs at least two {kind} classes, and this data has {count}. "
                f"Add {kind}s, or choose another split with --by."
            )
    rows, columns = grid_names(labels, axes)
    if by == "object":
        # Of two groups, the first is the one that may stand alone.
        group = np.append(rng.permutation(len(rows)) % 2, 0)
        groups = [[name for name, own in zip(rows, group, strict=False) if own == index] for index in (0, 1)]
        return HeldOut(axes, group[:-1, None] != group, {"groups": groups})

    present = count_cells(labels, axes) > 0
    free = present & [by != "texture" or name.casefold() not in PLAIN_TEXTURES for name in columns]
    leader = _texture_leaders(labels, present, free) if by == "texture" else np.arange(len(columns))
    grid = _half_of_each_column(present, free & (leader == np.arange(len(columns))), rng)[:, leader]
    if not grid.any():
        raise CompogenError(
            f"A split by {by} has nothing to hold out, as too few objects appear with more than one {by}. "
            "Add such images, or choose another split with --by."
        )
    held = {name: [rows[row] for row in np.flatnonzero(grid[:, column])] for column, name in enumerate(columns)}
    return HeldOut(axes, grid, {"held_out": held})


def _texture_leaders(labels: Labels, present: np.ndarray, free: np.ndarray) -> np.ndarray:
    """For each texture, the one whose held-out objects it shares: itself, unless the two only appear together.

    Such a pair, as Blue and Red are in PUG: SPAR, is one configuration, which Brady et al. hold objects out of whole.
    """
    leader = np.arange(len(labels.texture_names))
    if labels.textures.shape[1] != 2:
        return leader
    pairs = np.unique(np.sort(labels.textures[(labels.textures >= 0).all(axis=1)], axis=1), axis=0)
    for first, second in pairs:
        is_alike = np.array_equal(free[:, first], free[:, second])
        stays_seen = (present & ~free).any(axis=1)[free[:, first]].all()  # each object, in a plain texture
        if np.isin(pairs, (first, second)).sum() == 2 and is_alike and stays_seen:
            leader[second] = first
    return leader


def _half_of_each_column(present: np.ndarray, free: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Hold out half of each column's `free` cells, evenly over the rows, and never the last cell of a row."""
    held = np.zeros_like(present)
    for column in rng.permutation(held.shape[1]):
        rows = rng.permutation(np.flatnonzero(free[:, column] & ((present & ~held).sum(axis=1) > 1)))
        share_held = held[rows].sum(axis=1) / present[rows].sum(axis=1)
        held[rows[np.argsort(share_held, kind="stable")][: free[:, column].sum() // 2], column] = True

    # The loop leaves columns in complementary pairs. Swaps on a checkerboard undo that and keep every count.
    swaps = min(20 * held.size, MOST_SWAPS)
    for a, b, x, y in rng.integers(0, np.repeat(held.shape, 2), (swaps, 4)).tolist():
        if held[a, x] and held[b, y] and not held[a, y] and not held[b, x] and free[a, y] and free[b, x]:
            held[a, x] = held[b, y] = False
            held[a, y] = held[b, x] = True
    return held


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


@dataclass(frozen=True)
class Coverage:
    """A grid of combinations, such as objects by backgrounds, with the number of images that show each.

    Attributes:
        row_title: What the rows are: `object` or `texture`.
        column_title: What the columns are: `object`, `texture` or `background`.
        train: int [row, column].
        ood: int [row, column]. It also counts the seen combinations that an `ood` image shows beside its unseen one.
        rare: bool [row, column], where the split takes combinations that are rare in `train` as held out.

    Example:
        >>> [(grid.row_names[row], grid.column_names[column]) for row, column in np.argwhere(grid.held_out)]
    """

    row_title: str
    column_title: str
    row_names: tuple[str, ...]
    column_names: tuple[str, ...]
    train: np.ndarray
    ood: np.ndarray
    rare: np.ndarray | None = None

    @property
    def held_out(self) -> np.ndarray:
        """bool [row, column]: shown in `ood`, and absent from `train` or rare there."""
        return (self.train == 0 if self.rare is None else self.rare) & (self.ood > 0)


def coverage(dataset: Dataset | PathLike) -> Coverage | None:
    """The grid that fits the dataset's split rule, or None where its labels make no combinations.

    Args:
        dataset: A dataset, or its folder.

    Example:
        >>> grid = compogen.data.coverage(data)
    """
    dataset = as_dataset(dataset)
    labels = dataset.labels
    if labels is None or not (possible := possible_axes(labels)):
        return None
    wanted = AXES.get(str(dataset.split_rule.get("by"))) or dataset.split_rule.get("axes") or ()
    axes = next((axes for axes in possible if list(axes) == list(wanted)), possible[0])
    train, ood = (count_cells(labels, axes, dataset.splits[name]) for name in ("train", "ood"))
    by_rarity = dataset.split_rule.get("rare_is_ood") and axes == AXES["background"]
    rare = rare_cells(labels, dataset.splits["train"]) | (train == 0) if by_rarity else None
    return Coverage(axes[0], axes[1], *grid_names(labels, axes), train, ood, rare)
