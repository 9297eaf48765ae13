"""The test of leaning that needs no group labels: the same objects on their own class's backgrounds, and on others'.

Both are pasted, so what pasting does to a picture cancels.
"""

from typing import NamedTuple, Self

import numpy as np

from compogen.auditing.classifiers.labelled import balancing
from compogen.compositing.scenes import Recipe
from compogen.data.store.sampling import even_sample
from compogen.metrics.intervals import Estimate, mean_interval, paired_difference
from compogen.segmentation.cutting import Cutter

HOSTS = 2  # of each sort, for each object


class Swaps(NamedTuple):
    objects: np.ndarray  # [object]
    classes: np.ndarray  # [object]
    hosts: np.ndarray  # [object, own class or other, HOSTS]

    @classmethod
    def draw(cls, objects: np.ndarray, hosts: np.ndarray, classes: np.ndarray, seed: int) -> Self | None:
        """Objects whose class has no other host are left out. None if that leaves fewer than two classes."""
        rng, pools = np.random.default_rng(seed), {kind: hosts[classes[hosts] == kind] for kind in np.unique(classes)}
        objects = objects[[(pools[classes[index]] != index).any() for index in objects]] if len(objects) else objects
        if len(np.unique(classes[objects])) < 2:
            return None
        drawn = []
        for index in objects:
            own, others = pools[classes[index]], np.setdiff1d(classes[hosts], classes[index])
            elsewhere = [rng.choice(pools[kind]) for kind in np.resize(rng.permutation(others), HOSTS)]
            drawn.append([rng.choice(own[own != index], HOSTS), elsewhere])
        return cls(objects, classes[objects], np.array(drawn))

    def scenes(self) -> list[Recipe]:
        pairs = zip(self.objects.tolist(), self.hosts.reshape(len(self.hosts), -1).tolist(), strict=True)
        return [Recipe("swapped", source, host) for source, hosts in pairs for host in hosts]

    def hits(self, answers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From the answers to `scenes`, each object's share of right ones on its own class's hosts, and on others'."""
        own, other = (answers.reshape(self.hosts.shape) == self.classes[:, None, None]).mean(axis=2).T
        return own, other

    def accuracy(self, hits: np.ndarray) -> Estimate:
        """As a mean over the classes."""
        return mean_interval(hits, balancing(self.classes))

    def gap(self, answers: np.ndarray) -> Estimate:
        """Objects share hosts, so the variance is clustered by both."""
        weights, hits = balancing(self.classes), answers.reshape(self.hosts.shape) == self.classes[:, None, None]
        usual = np.zeros((self.classes.max() + 1, 2, 1))
        np.add.at(
            usual, self.classes, hits.mean(axis=2, keepdims=True) / np.bincount(self.classes)[self.classes, None, None]
        )
        parts = (weights[:, None, None] * (hits - usual[self.classes]) * np.array([[1], [-1]]) / HOSTS).ravel()
        shared = np.square(np.bincount(self.hosts.ravel(), parts)).sum() - np.square(parts).sum()
        return paired_difference(*self.hits(answers), weights, max(0.0, shared))


def usual_backgrounds(cutter: Cutter, classes: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """Hosts for those objects. They come from `train`, where each class has the backgrounds that it was learned on."""
    train = cutter.dataset.splits["train"]
    return cutter.cut(
        even_sample(train[np.isin(classes[train], classes[objects])], classes, cutter.config.foreground.examples)
    )
