"""Fits a classifier's last layer again, by logistic regression on its frozen features."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from compogen.auditing.classifiers.viewer import by_class
from compogen.auditing.models.interface import Layer
from compogen.metrics.calibration import minimise

FOLDS = 4
WIDTH = 2048  # their total variance is divided by this and not by their number, so that a decay suits any width
FEWEST_TO_CALIBRATE = 10  # objects of a class


class WeightedFeatures(NamedTuple):
    features: Tensor  # [example, dim]
    classes: np.ndarray
    weights: np.ndarray  # which sum to 1
    origins: np.ndarray | None = None  # the image whose object each shows. With them, the layer is calibrated.


class Fit(NamedTuple):
    layer: Layer
    hits: np.ndarray  # whether each example is named by a fit that left its object out, where there are origins


class Refitter(NamedTuple):
    """It fits a row for each class. Outputs of one class keep their differences, and those of none keep their rows."""

    original: Layer
    members: Tensor  # bool [class, output]
    is_multi_label: bool = False  # then each class is fitted against the rest, as its sigmoid is read on its own

    def fits(
        self, examples: WeightedFeatures, decays: Sequence[float], nuisance: Tensor | None = None
    ) -> Iterator[Fit]:
        """One for each weight decay, strongest first. A decay is in units of the features' variance.

        `nuisance` [dim, dim] is the covariance of changes to the features that should not change the logits. The
        variance that it gives them is added to the loss.
        """
        weights, classes = torch.from_numpy(examples.weights).float(), torch.from_numpy(examples.classes)
        centre = weights @ examples.features
        centred = examples.features - centre
        variance = float(weights @ centred.square().sum(dim=1)) / WIDTH or 1.0
        spreads, axes = (torch.zeros(()), None) if nuisance is None else torch.linalg.eigh(nuisance)
        centred = centred if axes is None else centred @ axes
        rest = by_class(self._rest().logits(examples.features), self.members)
        folds = _folds(examples)
        fits = [Layer(torch.zeros(len(self.members), len(centre)), torch.zeros(len(self.members)))] * (1 + len(folds))

        def descend(start: Layer, share: Tensor, penalty: Tensor) -> Layer:
            share = share / share.sum()
            scale = (penalty + share @ centred.square() / 10).rsqrt()  # about the curvature, which speeds it up
            free, bias = start.weight / scale, start.bias.clone()

            def loss() -> Tensor:
                logits = ((free * scale) @ centred.T).T + bias + rest
                misfit = share @ misfits(logits, classes, self.is_multi_label)
                return misfit + (penalty * (free * scale).square()).sum() / 2

            minimise(loss, free, bias)
            return Layer(free * scale, bias)

        shares = [weights, *(weights * ~fold for fold in folds)]
        for decay in sorted(decays, reverse=True):
            penalty = decay * variance + spreads.clamp(min=0)
            fits = [descend(fit, share, penalty) for fit, share in zip(fits, shares, strict=True)]
            (rows, bias), held_out = fits[0], fits[0].logits(centred)
            for fit, fold in zip(fits[1:], folds, strict=True):
                held_out[fold] = fit.logits(centred[fold])
            if folds and not self.is_multi_label and _fewest_objects(examples) >= FEWEST_TO_CALIBRATE:
                sharpness = _sharpness(held_out, rest, classes, weights)
                rows, bias, held_out = sharpness * rows, sharpness * bias, sharpness * held_out
            rows = rows if axes is None else rows @ axes.T
            layer = self._joined(Layer(rows, bias - rows @ centre), examples.features, weights)
            yield Fit(layer, (held_out + rest).argmax(dim=1).numpy() == examples.classes)

    def _rest(self) -> Layer:
        """Each output less the mean of its class's."""
        spread, shares = self.members.float().T, functional.normalize(self.members.float(), p=1)
        return Layer(*(part - spread @ (shares @ part) for part in self.original))

    def _joined(self, fitted: Layer, features: Tensor, weights: Tensor) -> Layer:
        """Under a softmax, the classes keep their level, which is what outputs of no class are compared with."""
        spread, shares = self.members.float().T, functional.normalize(self.members.float(), p=1)
        if self.is_multi_label:
            return Layer(*(rest + spread @ new for rest, new in zip(self._rest(), fitted, strict=True)))
        parts = zip(self._rest(), fitted, self.original, strict=True)
        joined = Layer(*(rest + spread @ (new - new.mean(0) + (shares @ old).mean(0)) for rest, new, old in parts))
        used = self.members.any(dim=0)
        before, after = (weights @ one.logits(features)[:, used].logsumexp(dim=1) for one in (self.original, joined))
        return joined if used.all() else Layer(joined.weight, joined.bias + used * (before - after))


def misfits(logits: Tensor, classes: Tensor, is_multi_label: bool) -> Tensor:
    """Each example's cross-entropy, from its logits [example, class]."""
    if not is_multi_label:
        return functional.cross_entropy(logits, classes, reduction="none")
    targets = functional.one_hot(classes, logits.shape[1]).to(logits)
    return functional.binary_cross_entropy_with_logits(logits, targets, reduction="none").sum(dim=1)


def _fewest_objects(examples: WeightedFeatures) -> int:
    """In any class."""
    assert examples.origins is not None
    return int(np.bincount(examples.classes[np.unique(examples.origins, return_index=True)[1]]).min())


def _folds(examples: WeightedFeatures) -> list[Tensor]:
    """Bool [example] each. An object is in one fold with all its copies."""
    if examples.origins is None:
        return []
    _, firsts, places = np.unique(examples.origins, return_index=True, return_inverse=True)
    numbers = examples.classes[firsts].argsort(kind="stable").argsort() % FOLDS
    return [torch.from_numpy(numbers[places] == fold) for fold in range(FOLDS)]


def _sharpness(held_out: Tensor, rest: Tensor, classes: Tensor, weights: Tensor) -> Tensor:
    """Temperature scaling, since strong decay leaves a layer too unsure to be blended with the original."""
    log_scale = torch.zeros(())

    def loss() -> Tensor:
        logits = held_out * log_scale.clamp(max=5).exp() + rest
        return weights @ misfits(logits, classes, False) + 1e-3 * log_scale.square()

    minimise(loss, log_scale)
    return log_scale.clamp(max=5).exp()
