"""Other ways to refit a last layer, which a repair is reported beside. They see only real images."""

import numpy as np
import torch
from torch import Tensor

from compogen.auditing.classifiers.labelled import Labelled
from compogen.auditing.classifiers.viewer import by_class
from compogen.auditing.models.interface import Layer
from compogen.auditing.repair.choosing import Seen
from compogen.auditing.repair.refitting import Refitter, WeightedFeatures
from compogen.data.store.dataset import even_sample
from compogen.metrics.intervals import balancing

DECAYS = 100.0, 30.0, 10.0, 3.0, 1.0, 0.3, 0.1, 0.01
DECAY_FOLDS = 3


def _chances(refitter: Refitter, layer: Layer, features: Tensor) -> Tensor:
    return by_class(layer.logits(features), refitter.members).log_softmax(dim=1)


def _merit(chances: Tensor, classes: np.ndarray, groups: np.ndarray) -> tuple[float, float]:
    """The worst group's accuracy, and to break ties the likelihood."""
    hits, likelihoods = chances.argmax(dim=1).numpy() == classes, chances.numpy()[np.arange(len(classes)), classes]
    return min(hits[groups == group].mean() for group in np.unique(groups)), balancing(groups) @ likelihoods


def reweighted(refitter: Refitter, train: Seen, val: Seen) -> Layer:
    examples = WeightedFeatures(train.features, train.classes, balancing(train.classes))
    layers = (fit.layer for fit in refitter.fits(examples, DECAYS))
    return max(layers, key=lambda layer: _merit(_chances(refitter, layer, val.features), val.classes, val.classes))


def _groups(data: Labelled) -> np.ndarray:
    return data.classes * (data.backgrounds.max() + 1) + data.backgrounds


def with_every_group(data: Labelled, most: int) -> np.ndarray:
    """An even sample of the groups of `val`, or nothing if it lacks one."""
    train, val = (data.dataset.splits[split] for split in ("train", "val"))
    places = np.unique(data.backgrounds[np.r_[train, val]])
    has_all = len(np.unique(_groups(data)[val])) == len(data.names) * len(places)
    is_whole = places[0] >= 0 and len(places) > 1 and has_all
    return even_sample(val, _groups(data), most * is_whole)


def on_balanced_groups(refitter: Refitter, data: Labelled, train: Seen, val: Seen) -> Layer:
    """Deep feature reweighting (Kirichenko et al. 2023), with weights in the place of subsamples.

    As published it is fitted on `val`. Here `train` joins that, if it does better so in cross-validation on `val`.
    """
    images, features = np.r_[val.origins, train.origins], torch.cat([val.features, train.features])
    classes, groups, count = data.classes[images], _groups(data)[images], len(val.origins)
    folds = np.full(len(images), -1)
    folds[groups[:count].argsort(kind="stable")] = np.arange(count) % DECAY_FOLDS

    def layers(chosen: np.ndarray) -> list[Layer]:
        examples = WeightedFeatures(features[chosen], classes[chosen], balancing(groups[chosen]))
        return [fit.layer for fit in refitter.fits(examples, DECAYS)]

    candidates: list[tuple[tuple[float, float], Layer]] = []
    for pool in (folds >= 0, np.ones(len(images), dtype=bool)):
        held_out = torch.zeros(len(DECAYS), count, len(data.names))
        for fold in range(DECAY_FOLDS):
            left_out = np.flatnonzero(folds == fold)
            for place, layer in enumerate(layers(pool & (folds != fold))):
                held_out[place, left_out] = _chances(refitter, layer, features[left_out])
        merits = (_merit(chances, classes[:count], groups[:count]) for chances in held_out)
        candidates += zip(merits, layers(pool), strict=True)
    return max(candidates, key=lambda candidate: candidate[0])[1]
