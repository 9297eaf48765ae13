"""What makes a split a test of composition: training shows every single value, and no held-out combination."""

from collections.abc import Callable, Mapping

import numpy as np

from compogen.data.splits.combinations import (
    AXES,
    KINDS,
    Axes,
    cells,
    count_cells,
    grid_names,
    names_of,
    possible_axes,
    shows_any,
    shows_rare,
    values_of,
)
from compogen.data.store.dataset import Labels
from compogen.support.errors import CompogenError, counted
from compogen.support.progress import say

Splits = Mapping[str, np.ndarray]
Where = Callable[[int], str]  # names an episode for the user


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
