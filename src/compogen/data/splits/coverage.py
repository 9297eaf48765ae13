"""Which combinations training shows, and which only the `ood` split does."""

from dataclasses import dataclass

import numpy as np

from compogen.data.splits.combinations import AXES, count_cells, grid_names, possible_axes, rare_cells
from compogen.data.store.dataset import Dataset, as_dataset
from compogen.support.files import PathLike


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
