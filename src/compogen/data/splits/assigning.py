"""Divides labelled images into train, val, id and ood."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from compogen.data.splits.combinations import (
    AXES,
    KINDS,
    Axes,
    cells,
    draw_held_out,
    possible_axes,
    shows_any,
    shows_rare,
    values_of,
)
from compogen.data.splits.hold_out import Combination
from compogen.data.splits.split_checks import (
    Splits,
    Where,
    check_given_split,
    check_values_seen,
    familiar_ood,
    fitting_axes,
)
from compogen.data.store.dataset import Dataset, Labels
from compogen.support.errors import CompogenError, counted
from compogen.support.progress import say

SHARES = {"id": 3 / 21, "val": 2 / 21}  # of the images with seen combinations, as in generated data
ATTEMPTS = 20
SMALLEST_READY_TRAIN_SHARE = 0.1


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


def _test_rule(labels: Labels | None, test: np.ndarray | None) -> dict[str, bool]:
    return {} if test is None else {"has_test": True, "rare_is_ood": bool(labels and labels.background_names)}


def split_by(labels: Labels, by: str, seed: int = 0, test: np.ndarray | None = None) -> Split:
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
            parts = _hold_out(labels, shows_any(labels, held.axes, held.grid), [held.axes], rng, remedy, test)
            return Split(parts, {"by": by, **held.description, "seed": seed} | _test_rule(labels, test))
        except CompogenError:
            # Where the data lacks some combinations, one draw can fail and the next succeed.
            if not (attempts := attempts - 1):
                raise


def split_by_combinations(
    labels: Labels, combinations: Sequence[Combination], seed: int = 0, test: np.ndarray | None = None
) -> Split:
    """Hold out every image that shows one of the user's combinations."""
    ood = np.zeros(len(labels.objects), dtype=bool)
    for combination in combinations:
        ood |= combination.shown_in(labels)
    axes = list(dict.fromkeys(combination.axes for combination in combinations))
    parts = _hold_out(labels, ood, axes, seeded(seed), "Hold out fewer combinations.", test)
    held_out = [combination.names for combination in combinations]
    rule = {"by": "combinations", "axes": list(axes[0]), "held_out": held_out, "seed": seed}
    return Split(parts, rule | _test_rule(labels, test))


def ready_split(labels: Labels | None, count: int, seed: int = 0) -> Split:
    """A split by background where the labels allow one, and otherwise a random one. Says which."""
    rng = seeded(seed)
    reason = "there are no labels" if labels is None else "there are no background labels"
    if labels is not None and labels.background_names:
        reason = "these images are too few or too uneven for a split by background"
        try:
            split = split_by(labels, "background", seed)
        except CompogenError:
            pass
        else:
            if len(split.parts["train"]) >= SMALLEST_READY_TRAIN_SHARE * count:
                say("Split by background: each background is seen with half of the objects, and the rest is ood.")
                return split
    say(f"Split at random into train, val and id, with nothing held out, because {reason}.")
    parts = _cut_as_far_as_possible(labels, np.arange(count), SHARES, possible_axes(labels)[:1] if labels else [], rng)
    return Split(parts, {"by": "random", "seed": seed})


def complete_split(labels: Labels | None, given: Splits, where: Where, seed: int = 0, by: str = "table") -> Split:
    """Check the user's own split, and cut from `train` whichever of `val` and `id` it lacks.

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
    missing = [name for name in (["val"] if len(test) else SHARES) if not len(parts[name])]
    parts |= _cut_as_far_as_possible(labels, parts["train"], missing, [axes] if axes else [], seeded(seed))
    for name in missing:
        if len(parts[name]):
            say(f"No image is given as {name}, so {counted(len(parts[name]), 'is', 'are')} taken from train.")
    if len(test):
        rare = test[shows_rare(labels, parts["train"])[test]] if labels else test[:0]
        parts |= {"id": np.union1d(parts["id"], np.setdiff1d(test, rare)), "ood": np.union1d(parts["ood"], rare)}
        if len(rare):
            say(f"Test images are id, or ood ({len(rare):,}) where train seldom or never shows their combination.")
        else:
            say("The test images are taken as id, and never trained on.")
    return Split(parts, rule)


def _hold_out(
    labels: Labels,
    ood: np.ndarray,
    axes: Sequence[Axes],
    rng: np.random.Generator,
    remedy: str,
    test: np.ndarray | None,
) -> dict[str, np.ndarray]:
    """With a `test`, `id` and `ood` are those images alone, and others with a held-out combination are in no split."""
    if not (ood if test is None else ood[test]).any():
        kind = "image" if test is None else "test image"
        raise CompogenError(f"No {kind} shows a held-out combination. Add images, or choose another split.")
    seen = np.flatnonzero(~ood) if test is None else np.setdiff1d(np.flatnonzero(~ood), test)
    check_values_seen(labels, seen, remedy)
    parts = _cut(labels, seen, SHARES if test is None else ["val"], axes, rng)
    if not all(map(len, parts.values())):
        raise CompogenError(
            f"Only {counted(len(seen), 'image shows', 'images show')} seen combinations, and what training needs "
            "leaves val or id empty. Add more images of each combination, or hold out fewer."
        )
    if test is None:
        return parts | {"ood": np.flatnonzero(ood)}
    is_new = (ood | shows_rare(labels, parts["train"]))[test]
    return parts | {"id": test[~is_new], "ood": test[is_new]}


def _cut_as_far_as_possible(
    labels: Labels | None, episodes: np.ndarray, names: Iterable[str], axes: Sequence[Axes], rng: np.random.Generator
) -> dict[str, np.ndarray]:
    parts = _cut(labels, episodes, names, axes, rng)
    for name in (name for name, part in parts.items() if not len(part)):
        say(f"Warning: {name} is empty, as training needs every image to see each combination once. Add more images.")
    return parts


def _cut(
    labels: Labels | None, episodes: np.ndarray, names: Iterable[str], axes: Sequence[Axes], rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Cut the named parts from `episodes`. The rest is `train`, and shows every value and cell that they do."""
    order = rng.permutation(episodes)
    needed = np.arange(len(order)) == 0
    if labels is not None:
        for shown in [values_of(labels, kind) for kind in KINDS] + [cells(labels, pair) for pair in axes]:
            values, firsts = np.unique(shown[order], return_index=True)
            needed[firsts[values >= 0] // shown.shape[1]] = True
    spare = order[~needed]
    wanted = {name: max(1, round(SHARES[name] * len(order))) for name in names}
    scale = min(1, len(spare) / max(1, sum(wanted.values())))
    parts = {}
    for name, count in wanted.items():
        count = max(1, int(count * scale))
        parts[name], spare = np.sort(spare[:count]), spare[count:]
    return {"train": np.sort(np.concatenate([order[needed], spare])), **parts}
