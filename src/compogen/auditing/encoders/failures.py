"""The combinations whose object is missed most."""

import numpy as np

from compogen.data.splits.combinations import cells
from compogen.data.splits.coverage import coverage
from compogen.data.store.dataset import Dataset
from compogen.metrics.intervals import wilson
from compogen.runs.audit_record import Failure
from compogen.runs.exhibits import Strip

LISTED = 10
LARGEST_PICTURE = 128
JOINS = {"background": " on ", "texture": " in ", "object": " with "}


def worst_combinations(dataset: Dataset, indices: np.ndarray, named: np.ndarray) -> list[Failure]:
    """Among those held out, or all where none is. `named` [image, any] are the objects predicted at `indices`."""
    labels, grid = dataset.labels, coverage(dataset)
    if labels is None or grid is None:
        return []
    true, shown = labels.objects[indices], cells(labels, (grid.row_title, grid.column_title))[indices]
    classes = np.arange(len(labels.object_names))
    surplus = (named[..., None] == classes).sum(axis=1) - (true[..., None] == classes).sum(axis=1)
    # Of two objects, the row's is the one judged. Other grids have a cell for each place.
    subjects = shown // len(grid.column_names) if grid.row_title == "object" else true
    is_missed = np.take_along_axis(surplus, subjects.clip(0), axis=1) < 0

    judged = grid.held_out if grid.held_out.any() else np.ones_like(grid.held_out)
    failing = {
        int(cell): (np.flatnonzero(((shown == cell) & is_missed).any(axis=1)), int((shown == cell).any(axis=1).sum()))
        for cell in np.intersect1d(shown[is_missed], np.flatnonzero(judged))
    }
    # By the lower end of the interval, so that one miss in one image does not come before nine in ten.
    worst = sorted(failing, key=lambda cell: -wilson(len(failing[cell][0]) / failing[cell][1], failing[cell][1]).low)
    found = []
    for cell in worst[:LISTED]:
        (missed, images), (row, column) = failing[cell], divmod(cell, len(grid.column_names))
        extra = surplus[missed].clip(0).sum(axis=0)
        stride = -(-max(dataset.resolution) // LARGEST_PICTURE)
        found.append(
            Failure(
                combination=grid.row_names[row] + JOINS[grid.column_title] + grid.column_names[column],
                missed=len(missed),
                images=images,
                instead=labels.object_names[extra.argmax()] if extra.any() else None,
                png=Strip.of("", dataset.frames[indices[missed[:1]], ::stride, ::stride]).png,
            )
        )
    return found
