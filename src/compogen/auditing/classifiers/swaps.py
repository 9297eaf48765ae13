"""The test for background shortcuts, which needs no group labels.

The same objects are shown on their own class's backgrounds and on other classes'. Both are pasted, so what pasting
does to an image cancels. Clusters of the backgrounds' features then say which backgrounds matter.
"""

from typing import NamedTuple, Self

import numpy as np
from sklearn.cluster import KMeans
from sklearn.preprocessing import normalize

from compogen.auditing.classifiers.labelled import balancing
from compogen.compositing.scenes import Recipe
from compogen.data.store.dataset import even_sample
from compogen.metrics.intervals import Estimate, mean_interval, paired_difference
from compogen.runs.classifier_record import TOLERANCE, Measure, Shortcut
from compogen.segmentation.cutting import Cutter

BACKGROUNDS = 2  # of each sort, for each object


class Swaps(NamedTuple):
    objects: np.ndarray  # [object]
    classes: np.ndarray  # [object]
    backgrounds: np.ndarray  # [object, own class or other, BACKGROUNDS]

    @classmethod
    def draw(cls, objects: np.ndarray, backgrounds: np.ndarray, classes: np.ndarray, seed: int) -> Self | None:
        """Objects whose class has no other background are left out. None if that leaves fewer than two classes."""
        rng = np.random.default_rng(seed)
        pools = {kind: backgrounds[classes[backgrounds] == kind] for kind in np.unique(classes)}
        objects = objects[[(pools[classes[index]] != index).any() for index in objects]] if len(objects) else objects
        if len(np.unique(classes[objects])) < 2:
            return None
        drawn = []
        for index in objects:
            own, others = pools[classes[index]], np.setdiff1d(classes[backgrounds], classes[index])
            elsewhere = [rng.choice(pools[kind]) for kind in np.resize(rng.permutation(others), BACKGROUNDS)]
            drawn.append([rng.choice(own[own != index], BACKGROUNDS), elsewhere])
        return cls(objects, classes[objects], np.array(drawn))

    def scenes(self) -> list[Recipe]:
        pairs = zip(self.objects.tolist(), self.backgrounds.reshape(len(self.backgrounds), -1).tolist(), strict=True)
        return [Recipe("swapped", source, background) for source, backgrounds in pairs for background in backgrounds]

    def hits(self, answers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From the answers to `scenes`, each object's share of right ones on its class's backgrounds and on others."""
        own, other = (answers.reshape(self.backgrounds.shape) == self.classes[:, None, None]).mean(axis=2).T
        return own, other

    def accuracy(self, hits: np.ndarray) -> Estimate:
        """As a mean over the classes."""
        return mean_interval(hits, balancing(self.classes))

    def gap(self, answers: np.ndarray) -> Estimate:
        """Objects share backgrounds, so the variance is clustered by both."""
        weights, hits = balancing(self.classes), answers.reshape(self.backgrounds.shape) == self.classes[:, None, None]
        usual = np.zeros((self.classes.max() + 1, 2, 1))
        class_sizes = np.bincount(self.classes)[self.classes, None, None]
        np.add.at(usual, self.classes, hits.mean(axis=2, keepdims=True) / class_sizes)
        parts = (weights[:, None, None] * (hits - usual[self.classes]) * np.array([[1], [-1]]) / BACKGROUNDS).ravel()
        shared = np.square(np.bincount(self.backgrounds.ravel(), parts)).sum() - np.square(parts).sum()
        return paired_difference(*self.hits(answers), weights, max(0.0, shared))


def usual_backgrounds(cutter: Cutter, classes: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """Background images for those objects, from `train`, where each class has those that it was learned on."""
    train = cutter.dataset.splits["train"]
    of_their_classes = train[np.isin(classes[train], classes[objects])]
    return cutter.cut(even_sample(of_their_classes, classes, cutter.config.foreground.examples))


CLUSTERS_A_CLASS, MOST_CLUSTERS = 3, 12
BACKGROUNDS_A_CLUSTER = 8  # at least, on average
Clusters = list[np.ndarray]


def find_clusters(backgrounds: np.ndarray, features: np.ndarray, classes: int) -> Clusters:
    """The backgrounds of each cluster, the most typical first."""
    points = normalize(features - features.mean(axis=0))
    count = min(CLUSTERS_A_CLASS * classes, MOST_CLUSTERS, len(np.unique(points, axis=0)) // BACKGROUNDS_A_CLUSTER)
    distances = KMeans(max(1, count), n_init=5, random_state=0).fit_transform(points)
    order = distances.min(axis=1).argsort()
    nearest = distances.argmin(axis=1)[order]
    return [backgrounds[order][nearest == kind] for kind in np.unique(nearest)]


def find_shortcuts(swaps: Swaps, answers: np.ndarray, clusters: Clusters, names: tuple[str, ...]) -> list[Shortcut]:
    """At most one class for each cluster, the surest first. `answers` are to the scenes of `swaps`."""
    own, other = answers.reshape(swaps.backgrounds.shape).transpose(1, 0, 2)
    found, tests = [], len(clusters) * (len(names) - 1)
    for number, members in enumerate(clusters, start=1):
        there, candidates = np.isin(swaps.backgrounds[:, 1], members), []
        for kind in np.unique(other[there]):
            if not (tried := there.any(axis=1) & (swaps.classes != kind)).any():
                continue
            moved = ((other == kind) & there)[tried].sum(axis=1) / there[tried].sum(axis=1)
            rise = paired_difference(moved, (own[tried] == kind).mean(axis=1), np.ones(len(moved)), tests=tests)
            measure = Measure.of("classifier", "test", "rise", rise, len(moved))
            candidates.append(Shortcut(name=names[kind], kind=number, rise=measure))
        found += sorted(candidates, key=lambda one: one.rise.low)[-1:]
    return sorted((one for one in found if one.rise.low > TOLERANCE), key=lambda one: -one.rise.low)
