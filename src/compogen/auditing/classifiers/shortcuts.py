"""Which classes lean on which kinds of background. The kinds are clusters of features, and use no labels."""

from typing import NamedTuple, Self

import numpy as np
from sklearn.cluster import KMeans
from sklearn.preprocessing import normalize

from compogen.auditing.classifiers.swaps import Swaps
from compogen.metrics.intervals import paired_difference
from compogen.runs.classifier_record import TOLERANCE, Leaning, Measure

KINDS_A_CLASS, MOST_KINDS = 3, 12
HOSTS_A_KIND = 8  # at least, on average


class Kinds(NamedTuple):
    """The hosts of each kind, the most typical first."""

    members: list[np.ndarray]

    @classmethod
    def find(cls, hosts: np.ndarray, features: np.ndarray, classes: int) -> Self:
        points = normalize(features - features.mean(axis=0))
        count = min(KINDS_A_CLASS * classes, MOST_KINDS, len(np.unique(points, axis=0)) // HOSTS_A_KIND)
        distances = KMeans(max(1, count), n_init=5, random_state=0).fit_transform(points)
        order = distances.min(axis=1).argsort()
        nearest = distances.argmin(axis=1)[order]
        return cls([hosts[order][nearest == kind] for kind in np.unique(nearest)])


def find_leanings(swaps: Swaps, answers: np.ndarray, kinds: Kinds, names: tuple[str, ...]) -> list[Leaning]:
    """At most one class for each kind, the surest first. `answers` are to the scenes of `swaps`."""
    own, other = answers.reshape(swaps.hosts.shape).transpose(1, 0, 2)
    found, tests = [], len(kinds.members) * (len(names) - 1)
    for number, members in enumerate(kinds.members, start=1):
        there, candidates = np.isin(swaps.hosts[:, 1], members), []
        for kind in np.unique(other[there]):
            if not (tried := there.any(axis=1) & (swaps.classes != kind)).any():
                continue
            moved = ((other == kind) & there)[tried].sum(axis=1) / there[tried].sum(axis=1)
            rise = paired_difference(moved, (own[tried] == kind).mean(axis=1), np.ones(len(moved)), tests=tests)
            measure = Measure.of("classifier", "test", "rise", rise, len(moved))
            candidates.append(Leaning(name=names[kind], kind=number, rise=measure))
        found += sorted(candidates, key=lambda one: one.rise.low)[-1:]
    return sorted((one for one in found if one.rise.low > TOLERANCE), key=lambda one: -one.rise.low)
