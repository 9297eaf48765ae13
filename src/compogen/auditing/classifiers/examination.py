"""Proves or clears each candidate shortcut on held-out images, and keeps the evidence."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from compogen.auditing.classifiers.labelled import Labelled
from compogen.auditing.classifiers.trials import Editor, Trials, effect
from compogen.auditing.classifiers.viewer import Viewer, look
from compogen.auditing.models.interface import Layer
from compogen.auditing.shortcuts.background import Background
from compogen.auditing.shortcuts.interface import Candidate, levelling
from compogen.compositing.scenes import Recipe
from compogen.data.store.dataset import even_sample
from compogen.metrics.intervals import Estimate, balancing, mean_interval
from compogen.runs import classifier_record as record
from compogen.runs.classifier_record import Measure

FIRST = 160  # images. A candidate that these clear is tried on no more.
TRIES, MOST_TURNS = 300, 4  # fewer images are each edited several times, to come near that many tries
SHOWN_APART = 96  # images whose object and background are also shown alone


class Outcome(NamedTuple):
    editor: Editor
    trials: Trials
    chances: np.ndarray  # [try, unedited or edited or control, class]
    effect: Estimate | None
    classes: tuple[int, ...]  # that have the pattern

    @property
    def answers(self) -> np.ndarray:
        return self.chances.argmax(axis=2)

    @property
    def truth(self) -> np.ndarray:
        return np.asarray(self.editor.classes[self.trials.images])

    @property
    def hits(self) -> np.ndarray:
        return np.asarray(self.answers == self.truth[:, None])

    @property
    def edited_images(self) -> int:
        return len(np.unique(self.trials.images[self.trials.has[:, 0]]))

    def effect_within(self, chosen: np.ndarray, classes: tuple[int, ...], tests: int) -> Estimate | None:
        truth, is_pasted = self.truth[chosen], self.editor.candidate.is_pasted
        return effect(self.trials.within(chosen), self.hits[chosen], truth, np.isin(truth, classes), is_pasted, tests)


class Examination:
    def __init__(
        self,
        viewer: Viewer,
        data: Labelled,
        candidates: dict[str, Candidate],
        images: np.ndarray,
        threshold: float,
        seed: int,
        also: Layer | None = None,
    ) -> None:
        """It tries as many images as are needed to judge the model, and `also` the model with that last layer."""
        self._layers = [None, also][: 1 + (also is not None)]
        self.viewer, self.data, self.images, self.threshold = viewer, data, np.sort(images), threshold
        self.names = list(candidates)
        self._tests = max(1, len(candidates)) * (1 + (len(images) > FIRST))
        self.unedited = look(viewer.classifier, "unedited images", data.dataset.picture, self.images)
        self._tried: dict[str, tuple[Editor, Trials]] = {}
        used: list[Candidate] = []  # those that the model probably leans on, if only a little
        for name, candidate in candidates.items():
            # A stamp would move with the background, and take the blame with it.
            pictures = levelling(data.dataset.picture, used if candidate.is_pasted else ())
            editor = Editor(candidate, pictures, data.classes, seed)
            self._tried[name] = editor, (trials := self._try(name, editor))
            found = self._judge(editor, trials, None).effect
            if found and found.value > threshold / 2 and found.low > 0:
                used.append(candidate)

    def outcomes(self, layer: Layer | None = None) -> dict[str, Outcome]:
        """Of the model, or of the model with another last layer."""
        return {name: self._judge(*tried, layer) for name, tried in self._tried.items()}

    def _try(self, name: str, editor: Editor) -> Trials:
        def run(tries: list[tuple[int, int]]) -> Trials:
            return Trials.run(self.viewer.classifier, f"trying {name}", editor, tries, self.unedited.shape[1])

        first = even_sample(self.images, self.data.classes, FIRST)
        trials = run([(index, 0) for index in first.tolist()])
        turns = np.clip(round(TRIES / len(self.images)), 1, MOST_TURNS) if editor.candidate.is_random else 1
        rest = [(index, 0) for index in np.setdiff1d(self.images, first).tolist()]
        rest += [(index, turn) for turn in range(1, turns) for index in self.images.tolist()]
        effects = (self._judge(editor, trials, layer).effect for layer in self._layers)
        is_clear = all(one and one.high < self.threshold and one.value < self.threshold / 4 for one in effects)
        return trials if is_clear or not rest else trials.joined(run(rest))

    def _judge(self, editor: Editor, trials: Trials, layer: Layer | None) -> Outcome:
        unedited: Tensor = self.unedited[np.searchsorted(self.images, trials.images)]
        chances = np.stack([self.viewer.chances(one, layer) for one in (unedited, *trials.features.unbind(1))], axis=1)
        outcome = Outcome(editor, trials, chances, None, editor.candidate.classes)
        found = outcome.effect_within(np.ones(len(chances), dtype=bool), outcome.classes, self._tests)
        outcome = outcome._replace(effect=found)
        kinds = np.unique(outcome.truth)
        if outcome.classes or not found or found.low > self.threshold or len(kinds) < 3:
            return outcome
        # One class among many may have a background of its own, which the mean over all would hide.
        donors = np.where(trials.donors >= 0, self.data.classes[trials.donors.clip(min=0)], -1)
        for kind in kinds.tolist():
            chosen = (outcome.truth == kind) | (donors == kind)
            own = outcome.effect_within(chosen, (kind,), self._tests * len(kinds))
            if own and outcome.effect and own.low > max(self.threshold, outcome.effect.low):
                outcome = outcome._replace(effect=own, classes=(kind,))
        return outcome

    def context_scores(self, outcome: Outcome) -> list[Measure]:
        """The accuracy of objects in each setting, from the `outcome` of swapping backgrounds."""
        swapped, candidate = outcome.trials.has[:, 0], outcome.editor.candidate
        objects, places, turns = np.unique(outcome.trials.images[swapped], return_inverse=True, return_counts=True)
        gap = outcome.effect_within(swapped, (), 1)
        if not gap or not isinstance(candidate, Background):
            return []
        shares = (np.bincount(places, column) / turns for column in outcome.hits[swapped].T)
        hits = {metric: (objects, part) for metric, part in zip(record.PASTED, shares, strict=True)}
        few, render = (
            even_sample(objects, self.data.classes, SHOWN_APART),
            candidate.compositor(outcome.editor.pictures),
        )
        for metric, recipes in {
            record.OBJECT_ALONE: [Recipe("object", index) for index in few.tolist()],
            record.BACKGROUND_ALONE: [Recipe("background", index) for index in few.tolist()],
        }.items():
            features = look(self.viewer.classifier, metric.partition("/")[2], lambda one: render(one).image, recipes)
            hits[metric] = few, self.viewer.chances(features).argmax(axis=1) == self.data.classes[few]
        scores, guess = (
            [Measure.of("classifier", "test", record.CONTEXT_GAP, gap, len(objects))],
            self.data.commonest()[0],
        )
        for metric, (images, part) in hits.items():
            classes = self.data.classes[images]
            for method, right in ("classifier", part), ("majority", classes == guess):
                scores.append(Measure.of(method, "test", metric, mean_interval(right, balancing(classes)), len(images)))
        return scores
