"""A dataset as a run or an audit uses it: checked for damage, and with no twin of a training image in its scores."""

from pathlib import Path

import numpy as np

from compogen.data.io.tables import write_table
from compogen.data.splits.twins import twins_of
from compogen.data.store.dataset import SPLITS, Dataset, Labels, as_dataset, refuse_damage
from compogen.support.errors import CompogenError, counted
from compogen.support.files import PathLike
from compogen.support.processes import by_first
from compogen.support.progress import say

LEFT_OUT = "twins.csv"
KINDS_OF_TWIN = "a copy, a neighbouring frame, or another edit of the same original"


class Scorable(Dataset):
    """Its `val`, `id` and `ood` lack the episodes with a twin in `train`. Its hash is that of the stored dataset."""

    def __init__(self, dataset: Dataset) -> None:
        by_first(refuse_damage, dataset)
        vars(self).update(vars(dataset))
        self._hash, self.protocol = dataset.hash, "whole"  # by which masks are scored
        twins, train, names = by_first(twins_of, dataset), dataset.splits["train"], dataset.sources or []
        found = {split: twins.among(dataset.splits[split], train) for split in SPLITS[1:]}
        self.splits = {"train": train} | {split: dataset.splits[split][twin < 0] for split, twin in found.items()}
        self.left_out = [
            (names[episode], split, names[twin])
            for split in found
            for episode, twin in zip(dataset.splits[split], found[split], strict=True)
            if twin >= 0
        ]
        self.note = ""
        if self.left_out:
            kind, (name, _, twin) = "episode" if self.is_video else "image", self.left_out[-1]
            self.note = (
                f"Left out of the scores: {counted(len(self.left_out), f'held-out {kind}')} with a twin in train "
                f"({KINDS_OF_TWIN}). For example, {name} is a twin of {twin}."
            )
        self.why_no_score = ""
        if any(row[1] != "val" for row in self.left_out) and not len(self.splits["id"]) + len(self.splits["ood"]):
            self.why_no_score = f"Every test {kind} has a twin in train, so there is no score. Add new test {kind}s."

    @property
    def hash(self) -> str:
        return self._hash

    def list_left_out(self, run: Path) -> None:
        if self.left_out:
            write_table(run / LEFT_OUT, ["filename", "split", "twin_in_train"], self.left_out)
            say(f"{self.note} {run / LEFT_OUT} lists them.")


def scorable(data: Dataset | PathLike) -> Scorable:
    return data if isinstance(data, Scorable) else Scorable(as_dataset(data))


def for_audit(data: Dataset | PathLike) -> Scorable:
    """An audit is nothing without its scores."""
    if (dataset := scorable(data)).why_no_score:
        raise CompogenError(f"{dataset.path} cannot be audited. {dataset.why_no_score} {dataset.note}")
    dataset.labels = dataset.labels or _annotated_classes(dataset)
    return dataset


def _annotated_classes(dataset: Dataset) -> Labels | None:
    """Where all the boxes or outlines of each image are of one class, that is its label."""
    classes = []
    for annotation in dataset.annotations or ():
        if len(set(annotation.classes)) != 1 or not annotation.classes[0]:
            return None
        classes.append(annotation.classes[0])
    if not classes or dataset.is_video:
        return None
    names, objects = np.unique(classes, return_inverse=True)
    none = np.full(len(classes), -1, np.int32)
    return Labels(objects[:, None].astype(np.int32), none[:, None], none, tuple(names.tolist()), (), ())
