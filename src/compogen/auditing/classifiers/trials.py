"""Tries a candidate shortcut on a model: each image as it is, edited, and with the control edit."""

import math
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from compogen.auditing.classifiers.viewer import in_batches, see
from compogen.auditing.models.interface import Classifier
from compogen.auditing.shortcuts.interface import Candidate, Edit, Pictures
from compogen.metrics.intervals import Estimate, bonferroni

Try = tuple[int, int]  # an image, and which of its edits


class Editor(NamedTuple):
    candidate: Candidate
    pictures: Pictures
    classes: np.ndarray
    seed: int

    def __call__(self, index: int, turn: int) -> Edit | None:
        rng = np.random.default_rng([self.seed, index, turn])
        return self.candidate.edit(index, int(self.classes[index]), self.pictures, rng)


class Trials(NamedTuple):
    """A row for each try. It holds features, so that any last layer can be judged without another pass."""

    images: np.ndarray
    turns: np.ndarray
    donors: np.ndarray
    is_against: np.ndarray
    has: np.ndarray  # bool [try, edited or control]
    features: Tensor  # [try, edited or control, dim]

    @classmethod
    def run(cls, classifier: Classifier, title: str, editor: Editor, tries: list[Try], width: int) -> Self:
        def work(batch: list[Try]) -> tuple[list[tuple[int, ...]], Tensor]:
            edits = [editor(*one) or Edit(None) for one in batch]
            has = torch.tensor([[image is not None for image in edit[:2]] for edit in edits])
            features = torch.zeros(len(batch), 2, width)
            for column in 0, 1:
                if shown := [image for edit in edits if (image := edit[:2][column]) is not None]:
                    features[has[:, column], column] = see(classifier, shown)
            return [
                (*one, *edit[2:], *row) for one, edit, row in zip(batch, edits, has.tolist(), strict=True)
            ], features

        rows, features = zip(*in_batches(classifier, title, work, tries), strict=True)
        table = np.concatenate(rows)
        return cls(table[:, 0], table[:, 1], table[:, 2], table[:, 3] > 0, table[:, 4:] > 0, torch.cat(features))

    def joined(self, more: Self) -> Self:
        arrays = [np.concatenate(pair) for pair in zip(self[:-1], more[:-1], strict=True)]
        return type(self)(*arrays, torch.cat([self.features, more.features]))  # type: ignore[arg-type, call-arg]

    def within(self, chosen: np.ndarray) -> Self:
        return type(self)(*(part[chosen] for part in self))  # type: ignore[arg-type]


def _shares(classes: np.ndarray, sides: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Both sides count alike, and the classes within a side. The shares of the `chosen` tries sum to 1."""
    weights = np.zeros(len(classes))
    for side in np.unique(sides):
        _, places, counts = np.unique(classes[sides == side], return_inverse=True, return_counts=True)
        weights[sides == side] = 1 / (len(counts) * counts[places])
    return np.asarray(weights * chosen / ((weights * chosen).sum() or 1))


def effect(
    trials: Trials, hits: np.ndarray, classes: np.ndarray, sides: np.ndarray, is_pasted: bool, tests: int
) -> Estimate | None:
    """The accuracy that the edit costs, less what its control costs. None where no image could be edited.

    Args:
        hits: Bool [try, unedited or edited or control].
        classes: Of each try's image.
        sides: Whether that class is among those with the pattern.
        tests: How many intervals must all hold.
    """
    is_edited, is_controlled = trials.has.T
    if not is_edited.any():
        return None
    costs = hits[:, :1].astype(float) - hits[:, 1:]
    costs[:, 0] *= np.where(trials.is_against, 1, -1)  # an edit towards an image's class shows the effect as a gain
    edited = _shares(classes, sides, is_edited)
    against = edited * trials.is_against
    control = against * is_controlled + against.sum() * _shares(classes, sides, is_controlled & ~is_edited)
    control *= is_pasted or control @ costs[:, 1] > 0  # a control that helps must not count against the model
    parts = np.zeros(len(classes))
    for weights, cost in (edited, costs[:, 0]), (-control, costs[:, 1]):
        for side in (side for side in (sides, ~sides) if weights[side].any()):
            parts[side] += weights[side] * (cost[side] - np.average(cost[side], weights=weights[side]))
    # Tries of one image go together, as do those of one donor. One imagined flip each way keeps a width.
    by_image, given = np.square(np.bincount(trials.images, parts)).sum(), trials.donors != -1
    by_donor = np.bincount(np.unique(trials.donors[given], return_inverse=True)[1], parts[given])
    shared = max(0.0, np.square(by_donor).sum() - np.square(parts[given]).sum())
    floor = 2 * np.square(np.bincount(trials.images, edited)).sum() ** 2
    value = float(np.clip(edited @ costs[:, 0] - control @ costs[:, 1], -1, 1))
    half = bonferroni(tests) * math.sqrt(by_image + shared + floor)
    return Estimate(value, max(-1.0, value - half), min(1.0, value + half))
