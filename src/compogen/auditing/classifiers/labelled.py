"""Data with one class an image, and how a classifier's answers on it are scored."""

import numpy as np
from torch import Tensor

from compogen.auditing.classifiers.inputs import held_out_val
from compogen.data.store.dataset import Dataset, Labels, kinds_of, sample, unpadded
from compogen.metrics.accuracy import background_groups, majority_answers
from compogen.metrics.intervals import Estimate, mean_interval, widest_gap, wilson
from compogen.pipeline.scoring.measures import scored_images
from compogen.runs.classifier_record import BALANCED, CLASS, GROUP, GROUP_GAP, TOLERANCE, TOP_1, WORST_GROUP, Measure
from compogen.support.errors import CompogenError


class Labelled:
    def __init__(self, dataset: Dataset, most_scored: int, needs_test: bool = False) -> None:
        """Where it `needs_test` images and has none, any val serves, even one that an import cut from train."""
        labels = dataset.labels
        if dataset.is_video or labels is None:
            cause = "holds videos" if dataset.is_video else "has no labels"
            raise CompogenError(f"{dataset.path} {cause}. Import images in class folders, or with a labels.csv.")
        if others := int(((labels.objects >= 0).sum(axis=1) != 1).sum()):
            raise CompogenError(
                f"{others:,} images of {dataset.path} have several objects or none, and a classifier gives each one "
                "class. Import them with one label each."
            )
        self.dataset, self.names, self.classes = unpadded(dataset), labels.object_names, kinds_of(dataset)
        self.labels, self.backgrounds = labels, np.asarray(labels.background)
        self.files = dataset.sources or [f"image {index}" for index in range(len(dataset))]
        if len(shown := np.unique(self.classes)) < 2:
            raise CompogenError(
                f"{dataset.path} has one class alone, {self.names[shown[0]]!r}, so there is nothing to tell apart and "
                "no other class's background to try. Import two classes or more."
            )
        self.scored, val = scored_images(dataset, most_scored), held_out_val(dataset)
        val = dataset.splits["val"] if needs_test and not self.scored else val
        self.test = np.concatenate(list(self.scored.values()) or [sample(val, most_scored)])
        self.held_out = np.union1d(self.test, val).astype(int)  # all that the model was not trained on
        # A split that was sampled counts by its whole size.
        whole = [len(part) for split in ("id", "ood") if len(part := dataset.splits[split])]
        sizes = [len(part) for part in self.scored.values()]
        self._weights = np.repeat(np.divide(whole, sizes), sizes) if sizes else np.ones(len(self.test))

    def commonest(self) -> np.ndarray:
        """The answers to `test` of a model that ignores the image."""
        train = self.dataset.splits["train"]
        return majority_answers(self.labels.objects[train], self.backgrounds[train], len(self.test))[0][:, 0]

    def top_1(self, method: str, logits: Tensor, members: Tensor) -> list[Measure]:
        """How often the highest of all outputs is of the right class, where there are more outputs than classes."""
        hits = members.numpy()[self.classes[self.test], logits.argmax(dim=1).numpy()]
        found = Measure.of(method, "test", TOP_1, mean_interval(hits, self._weights), len(hits))
        return [found] * (members.shape[1] > len(members))

    def scores(self, method: str, answers: np.ndarray) -> list[Measure]:
        """Of the classes given to `test`."""
        classes, weights = self.classes[self.test], self._weights
        hits, found = answers == classes, []

        def add(metric: str, chosen: np.ndarray, split: str = "test", weights: np.ndarray = weights) -> None:
            estimate = mean_interval(hits[chosen], weights[chosen])
            found.append(Measure.of(method, split, metric, estimate, int(chosen.sum())))

        for split, part in ({"test": self.test} | self.scored).items():
            add("accuracy", np.isin(self.test, part), split)
        add(BALANCED, np.ones_like(hits), weights=weights / np.bincount(classes, weights)[classes])
        for kind in np.unique(classes):
            add(CLASS + self.names[kind], classes == kind)
        return found + group_scores(method, self.labels, self.test, hits)


def group_scores(method: str, labels: Labels, indices: np.ndarray, hits: np.ndarray) -> list[Measure]:
    """Of each class on each labelled background, from the `hits` on images with one object each."""
    by_class = background_groups(labels, indices, hits)
    groups = {name: part for named in by_class for name, part in named.items()}

    def measure(metric: str, estimate: Estimate, *about: str) -> Measure:
        return Measure.of(method, "test", metric, estimate, sum(len(groups[name]) for name in about), *about)

    found = [measure(GROUP + name, wilson(float(part.mean()), len(part)), name) for name, part in groups.items()]
    if found:
        found.append(min(found, key=lambda one: one.value).model_copy(update={"metric": WORST_GROUP}))
    if gap := widest_gap(by_class, TOLERANCE):
        found.append(measure(GROUP_GAP, *gap))
    return found
