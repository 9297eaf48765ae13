"""Judges a last layer on `val` and on replayed `val`, since a `val` without the rare groups ranks no repairs."""

from typing import NamedTuple

import numpy as np
import torch

from compogen.auditing.classifiers.labelled import Labelled, balancing
from compogen.auditing.classifiers.swaps import Swaps, usual_backgrounds
from compogen.auditing.classifiers.viewer import Viewer, by_class, real
from compogen.auditing.models.interface import Layer
from compogen.metrics.intervals import Estimate
from compogen.runs.classifier_record import TOLERANCE, UNSURE
from compogen.support.errors import CompogenError


class Judgement(NamedTuple):
    """Accuracies are means over the classes."""

    unedited: float
    moved: float  # to other classes' backgrounds
    gap: Estimate  # between those and their own class's
    loss: float

    def __str__(self) -> str:
        return f"{self.unedited:.1%} as photographed and {self.moved:.1%} on other classes' backgrounds"

    def why_keep(self, repaired: "Judgement") -> str | None:
        """A layer that was fitted on pasted scenes does better on them anyway, so a gain there is not enough."""
        if self.gap.low <= TOLERANCE:
            doubt = " A larger val could show more." if self.gap.high > UNSURE else ""
            return f"on val, other classes' backgrounds cost it {self.gap.points}, which is no clear leaning.{doubt}"
        if repaired.unedited + repaired.moved <= self.unedited + self.moved:
            return "it leans on the background, but on val no repair gained more than it cost."
        return None


class Judge:
    def __init__(self, viewer: Viewer, data: Labelled, val: np.ndarray) -> None:
        """Replayed val is the same for every seed, as val is."""
        hosts = usual_backgrounds(viewer.cutter, data.classes, val)
        if (swaps := Swaps.draw(viewer.cutter.cut(val), hosts, data.classes, seed=0)) is None:
            raise CompogenError(
                "Fewer than two classes have an object that was told from its background, in both train and val. Add "
                "pictures, or if you have masks, import them and add --masks own."
            )
        self._viewer, self._swaps, self._classes = viewer, swaps, data.classes[val]
        self.unedited = viewer.features("val", real(val))
        self._swapped = viewer.features("replayed val", swaps.scenes())

    def __call__(self, layer: Layer) -> Judgement:
        swaps = self._swaps
        unedited, swapped = (
            by_class(layer.logits(part), self._viewer.members) for part in (self.unedited, self._swapped)
        )
        answers, truth = swapped.argmax(dim=1).numpy(), swaps.classes.repeat(swaps.hosts[0].size)
        loss = sum(
            float(balancing(classes) @ -logits.log_softmax(dim=1)[torch.arange(len(classes)), classes].numpy())
            for logits, classes in ((unedited, self._classes), (swapped, truth))
        )
        right = float(balancing(self._classes) @ (unedited.argmax(dim=1).numpy() == self._classes))
        return Judgement(right, swaps.accuracy(swaps.hits(answers)[1]).value, swaps.gap(answers), loss)
