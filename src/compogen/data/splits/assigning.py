"""Divides images into train, val, id and ood, and checks a user's own split.

A split tests composition if training shows every single value, and no held-out combination.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from compogen.data.splits.combinations import (
    AXES,
    KINDS,
    Axes,
    Combination,
    cells,
    count_cells,
    draw_held_out,
    grid_names,
    names_of,
    possible_axes,
    shows_any,
    shows_rare,
    values_of,
)
from compogen.data.splits.twins import Twins
from compogen.data.store.dataset import SPLITS, Dataset, Labels
from compogen.support.errors import CompogenError, counted
from compogen.support.progress import say

SHARES = {"id": 3 / 21, "val": 2 / 21}  # of the images with seen combinations, as in generated data
TRAIN_WORDS = dict.fromkeys(("train", "training"), "train")
VAL_WORDS = dict.fromkeys(("val", "valid", "validation"), "val")
ATTEMPTS = 20
SMALLEST_READY_TRAIN_SHARE = 0.1
Splits = Mapping[str, np.ndarray]
Where = Callable[[int], str]  # names an episode for the user


@dataclass(frozen=True)
class Split:
    parts: dict[str, np.ndarray]  # episode indices by split name
    rule: dict[str, Any]


def seeded(seed: int) -> np.random.Generator:
    if seed < 0:
        raise CompogenError(f"--seed must be 0 or more, not {seed}.")
    return np.random.default_rng(seed)


def own_test(dataset: Dataset) -> np.ndarray | None:
    """The episodes of the test split that the data came with, which no new split may train on."""
    return np.union1d(dataset.splits["id"], dataset.splits["ood"]) if dataset.has_test else None


@dataclass(frozen=True)
class _Cutter:
    """Cuts parts from some episodes. `train` keeps all of their values, and their cells in the grids `axes`."""

    labels: Labels | None
    axes: Sequence[Axes]
    rng: np.random.Generator
    twins: Twins

    def cut(self, episodes: np.ndarray, names: Iterable[str], tied: np.ndarray) -> dict[str, np.ndarray]:
        """The named parts come from `episodes` and `tied`, and the rest is `train`."""
        order = self.rng.permutation(episodes)
        order = order[np.argsort(self.twins.places[order], kind="stable")]  # keeps a video's start, not its end
        needed = np.arange(len(order)) == 0
        if (labels := self.labels) is not None:
            for shown in [values_of(labels, kind) for kind in KINDS] + [cells(labels, pair) for pair in self.axes]:
                values, firsts = np.unique(shown[order], return_index=True)
                needed[firsts[values >= 0] // shown.shape[1]] = True
        spare = np.r_[order[~needed], tied]
        wanted = {name: max(1, round(SHARES[name] * (len(order) + len(tied)))) for name in names}
        scale = min(1, len(spare) / max(1, sum(wanted.values())))
        parts = {}
        for name, count in wanted.items():
            part, spare = self.twins.take(spare, order[needed], max(1, int(count * scale)))
            parts[name] = np.sort(part)
        return {"train": np.sort(np.r_[order[needed], spare]), **parts}

    def as_far_as_possible(self, episodes: np.ndarray, names: Iterable[str]) -> dict[str, np.ndarray]:
        parts = self.cut(episodes, names, episodes[:0])
        sizes = np.bincount(self.twins.groups[episodes])
        if len(parts) > 1 and (grouped := int(sizes[sizes > 1].sum())):
            say(
                f"{grouped:,} images are copies, neighbouring frames or edits of one another. Such twins stay together."
            )
        if lost := len(episodes) - sum(map(len, parts.values())):
            say(f"{counted(lost, 'image is', 'images are')} in no split, to keep twins from falling into two of them.")
        for name in (name for name, part in parts.items() if not len(part)):
            cause = "each combination once" + ", and twins stay together" * bool(sizes.max() > 1)
            say(f"Warning: {name} is empty, as training needs every image to see {cause}. Add more images.")
        return parts


def _test_rule(labels: Labels | None, test: np.ndarray | None) -> dict[str, bool]:
    return {} if test is None else {"has_test": True, "rare_is_ood": bool(labels and labels.background_names)}


def split_by(
    labels: Labels, by: str, seed: int = 0, test: np.ndarray | None = None, twins: Twins | None = None
) -> Split:
    """A split of Brady et al., by `background`, `texture` or `object`. `test` is from `own_test`."""
    if by == "object" and AXES[by] not in possible_axes(labels):
        raise CompogenError(
            "A split by object needs images with two objects, and there are none. Choose another split."
        )
    rng = seeded(seed)
    remedy = "Add images of it in other combinations, or choose your own with --hold-out."
    attempts = ATTEMPTS
    while True:
        held = draw_held_out(by, labels, rng)
        try:
            ood = shows_any(labels, held.axes, held.grid)
            parts = _hold_out(labels, ood, test, _Cutter(labels, [held.axes], rng, twins or Twins(len(ood))), remedy)
            return Split(parts, {"by": by, **held.description, "seed": seed} | _test_rule(labels, test))
        except CompogenError:
            # Where the data lacks some combinations, one draw can fail and the next succeed.
            if not (attempts := attempts - 1):
                raise


def split_by_combinations(
    labels: Labels,
    combinations: Sequence[Combination],
    seed: int = 0,
    test: np.ndarray | None = None,
    twins: Twins | None = None,
) -> Split:
    """Hold out every image that shows one of the user's combinations."""
    ood = np.zeros(len(labels.objects), dtype=bool)
    for combination in combinations:
        ood |= combination.shown_in(labels)
    axes = list(dict.fromkeys(combination.axes for combination in combinations))
    cutter = _Cutter(labels, axes, seeded(seed), twins or Twins(len(ood)))
    parts = _hold_out(labels, ood, test, cutter, "Hold out fewer combinations.")
    held_out = [combination.names for combination in combinations]
    rule = {"by": "combinations", "axes": list(axes[0]), "held_out": held_out, "seed": seed}
    return Split(parts, rule | _test_rule(labels, test))


def ready_split(labels: Labels | None, twins: Twins, seed: int = 0) -> Split:
    """A split by background where the labels allow one, and otherwise a random one. Says which."""
    rng, count = seeded(seed), len(twins.groups)
    reason = "there are no labels" if labels is None else "there are no background labels"
    if labels is not None and labels.background_names:
        reason = "these images are too few or too uneven for a split by background"
        try:
            split = split_by(labels, "background", seed, twins=twins)
        except CompogenError:
            pass
        else:
            if len(split.parts["train"]) >= SMALLEST_READY_TRAIN_SHARE * count:
                say("Split by background: each background is seen with half of the objects, and the rest is ood.")
                return split
    say(f"Split at random into train, val and id, with nothing held out, because {reason}.")
    axes = possible_axes(labels)[:1] if labels else []
    parts = _Cutter(labels, axes, rng, twins).as_far_as_possible(np.arange(count), SHARES)
    return Split(parts, {"by": "random", "seed": seed})


def own_split(
    labels: Labels | None, given: Splits, where: Where, seed: int = 0, by: str = "table"
) -> Callable[[Twins], Split]:
    """Check the user's own split before any image is read. The result cuts a missing `val` or `id` from `train`.

    `given` may have a `test`, which is divided into `id` and `ood`. No `id` is cut then.
    """
    parts = dict(given)
    test = parts.pop("test", np.empty(0, dtype=np.int64))
    if not len(parts["train"]):
        raise CompogenError("The split marks no image as train. Mark some, or import the images without a split.")
    rule: dict[str, Any] = {"by": by, "axes": None, "seed": seed} | _test_rule(labels, test if len(test) else None)
    axes = None
    if labels is not None:
        # Test images that go to ood by their rarity hold nothing out, so a val that shows the like may stay.
        marked = parts | {"id": np.union1d(parts["id"], test[~shows_rare(labels, parts["train"])[test]])}
        check_given_split(labels, marked, where)
        axes = fitting_axes(labels, marked)
        rule["axes"] = axes and list(axes)
        if len(familiar_ood(labels, marked)):
            rule["rare_is_ood"] = True
    needed = ["val"] if len(test) else list(SHARES)
    return partial(_completed, labels, Split(parts, rule), test, needed, [axes] if axes else [], seeded(seed))


def kept_split(labels: Labels | None, given: Splits, seed: int, by: str, needs_val: bool) -> Callable[[Twins], Split]:
    """The split of a model that is trained already, so it need not test composition, and any part may be empty."""
    parts = dict(given)
    test = parts.pop("test")
    rule: dict[str, Any] = {"by": by, "axes": None, "seed": seed} | _test_rule(labels, test if len(test) else None)
    return partial(_completed, labels, Split(parts, rule), test, ["val"] * needs_val, [], seeded(seed))


def _completed(
    labels: Labels | None,
    given: Split,
    test: np.ndarray,
    needed: Sequence[str],
    axes: Sequence[Axes],
    rng: np.random.Generator,
    twins: Twins,
) -> Split:
    parts = dict(given.parts)
    if missing := [name for name in needed if not len(parts[name])]:
        parts |= _Cutter(labels, axes, rng, twins).as_far_as_possible(parts["train"], missing)
    for name in missing:
        if len(parts[name]):
            say(f"No image is given as {name}, so {counted(len(parts[name]), 'is', 'are')} taken from train.")
    if len(test):
        rare = test[shows_rare(labels, parts["train"])[test]] if labels and len(parts["train"]) else test[:0]
        parts |= {"id": np.union1d(parts["id"], np.setdiff1d(test, rare)), "ood": np.union1d(parts["ood"], rare)}
        if len(rare):
            say(f"Test images are id, or ood ({len(rare):,}) where train seldom or never shows their combination.")
        else:
            say("The test images are taken as id, and never trained on.")
    if leaked := int((twins.among(np.concatenate([parts[name] for name in SPLITS[1:]]), parts["train"]) >= 0).sum()):
        say(f"{counted(leaked, 'held-out image has', 'held-out images have')} a twin in train, and will not be scored.")
    return Split(parts, given.rule | ({} if "val" in missing or not len(parts["val"]) else {"has_val": True}))


def _hold_out(
    labels: Labels, ood: np.ndarray, test: np.ndarray | None, cutter: _Cutter, remedy: str
) -> dict[str, np.ndarray]:
    """With a `test`, `id` and `ood` are those images alone, and others with a held-out combination are in no split."""
    if not (ood if test is None else ood[test]).any():
        kind = "image" if test is None else "test image"
        raise CompogenError(f"No {kind} shows a held-out combination. Add images, or choose another split.")
    seen = np.flatnonzero(~ood) if test is None else np.setdiff1d(np.flatnonzero(~ood), test)
    check_values_seen(labels, seen, remedy)
    held = np.flatnonzero(ood)
    # A held-out image whose twin has a seen combination is scored only if that twin is not trained on.
    tied = held[cutter.twins.among(held, seen) >= 0] if test is None else seen[:0]
    cut = cutter.cut(seen, SHARES if test is None else ["val"], tied)
    parts = {name: np.setdiff1d(part, tied) for name, part in cut.items()}
    if not all(map(len, parts.values())):
        raise CompogenError(
            f"Only {counted(len(seen), 'image shows', 'images show')} seen combinations, and what training needs "
            "leaves val or id empty. Add more images of each combination, or hold out fewer."
        )
    if test is None:
        if not len(held := held[cutter.twins.among(held, np.r_[parts["train"], parts["val"]]) < 0]):
            raise CompogenError("Every image with a held-out combination has a twin in train. Add other images.")
        return parts | {"ood": held}
    is_new = (ood | shows_rare(labels, parts["train"]))[test]
    return parts | {"id": test[~is_new], "ood": test[is_new]}


def check_values_seen(labels: Labels, train: np.ndarray, remedy: str) -> None:
    for kind in KINDS:
        values = values_of(labels, kind)
        unseen = [repr(names_of(labels, kind)[value]) for value in np.setdiff1d(values, values[train]) if value >= 0]
        if unseen:
            listed = ", ".join(unseen[:8]) + (f" and {len(unseen) - 8} more" if len(unseen) > 8 else "")
            raise CompogenError(
                f"This split leaves the {kind}{'s' * (len(unseen) > 1)} {listed} unseen in training, "
                f"where every single value must appear. {remedy}"
            )


def fitting_axes(labels: Labels, splits: Splits) -> Axes | None:
    """The grid in which the most `ood` images show a cell that training does not."""
    return max(
        possible_axes(labels),
        key=lambda axes: shows_any(labels, axes, _unseen(labels, axes, splits))[splits["ood"]].sum(),
        default=None,
    )


def check_given_split(labels: Labels, splits: Splits, where: Where) -> None:
    """Check a split that came with no rule. What it holds out is what `ood` shows and `train` does not."""
    check_values_seen(labels, splits["train"], "Put some of those images in train, or remove them.")
    axes = fitting_axes(labels, splits)
    _check_ood_is_new(labels, splits, axes or AXES["background"], where)
    if axes is None:
        return
    unseen, shown = _unseen(labels, axes, splits), cells(labels, axes)
    new = np.where(np.append(unseen.ravel(), False)[shown], shown, -1)
    # A cell is surely held out if it is all that is new about some `ood` image. Others may be missing by chance.
    in_ood = new[splits["ood"]]
    highest = in_ood.max(axis=1)
    explains_ood = (highest >= 0).all()
    held = highest[((in_ood == highest[:, None]) | (in_ood < 0)).all(axis=1) & explains_ood]
    for name in ("val", "id"):
        for row, place in np.argwhere(np.isin(new[splits[name]], held))[:1]:
            episode = splits[name][row]
            raise CompogenError(
                f"{where(episode)} is marked {name} and shows {_describe(labels, axes, new[episode, place])}, "
                "which is held out: ood has it, and train does not. Mark that image as ood."
            )
        if len(odd := splits[name][(new[splits[name]] >= 0).any(axis=1)]):
            say(
                f"Warning: {name} has {counted(len(odd), 'image')} with a combination that train lacks, such as "
                f"{_describe(labels, axes, new[odd[0]].max())} ({where(odd[0])}). Such images belong in ood."
            )


def _unseen(labels: Labels, axes: Axes, splits: Splits) -> np.ndarray:
    return count_cells(labels, axes, splits["train"]) == 0


def familiar_ood(labels: Labels, splits: Splits) -> np.ndarray:
    """The `ood` episodes that show nothing which `train` lacks altogether."""
    textures, backgrounds = len(labels.texture_names) + 1, len(labels.background_names) + 1
    triples = (labels.objects.astype(np.int64) * textures + labels.textures + 1) * backgrounds
    triples += labels.background[:, None] + 1
    new = (~np.isin(triples, triples[splits["train"]]) & (labels.objects >= 0)).any(axis=1)
    new |= shows_any(labels, AXES["object"], _unseen(labels, AXES["object"], splits))
    return splits["ood"][~new[splits["ood"]]]


def _check_ood_is_new(labels: Labels, splits: Splits, axes: Axes, where: Where) -> None:
    familiar = familiar_ood(labels, splits)
    is_rare = shows_rare(labels, splits["train"])[familiar]
    for episode in familiar[~is_rare][:1]:
        shown = cells(labels, axes)
        if not len(own := shown[episode][shown[episode] >= 0]):
            raise CompogenError(f"{where(episode)} is marked ood and shows nothing that train does not. Mark it as id.")
        # A leak is rare in training, so the image's rarest combination is the one to name.
        cell = own[count_cells(labels, axes, splits["train"]).ravel()[own].argmin()]
        leak = splits["train"][(shown[splits["train"]] == cell).any(axis=1)][0]
        raise CompogenError(
            f"{where(episode)} is marked ood, but train shows each of its combinations: "
            f"{_describe(labels, axes, cell)} is also in {where(leak)}. "
            "Mark every image of a held-out combination as ood, or this one as id."
        )
    if len(familiar):
        say(
            f"{counted(len(familiar), 'ood image shows', 'ood images show')} a combination that is rare in train, "
            f"though not absent, such as {where(familiar[0])}."
        )


def _describe(labels: Labels, axes: Axes, cell: int) -> str:
    rows, columns = grid_names(labels, axes)
    row, column = divmod(int(cell), len(columns))
    return f"{axes[0]} {rows[row]!r} with {axes[1]} {columns[column]!r}"
