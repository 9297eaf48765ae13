"""Fits a classifier's last layer again, by logistic regression on its frozen features."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from compogen.auditing.classifiers.interface import Layer
from compogen.auditing.viewer import by_class

DECAYS = 30.0, 10.0, 3.0, 1.0, 0.3, 0.1, 0.03, 0.01  # of the weights, in units of the features' mean variance
ITERATIONS = 100


class Examples(NamedTuple):
    features: Tensor  # [example, dim]
    classes: np.ndarray
    weights: np.ndarray  # which sum to 1


class Refitter(NamedTuple):
    """It fits a row for each class. Outputs of one class keep their differences, and those of none keep their rows."""

    original: Layer
    members: Tensor  # bool [class, output]

    def layers(self, examples: Examples, decays: Sequence[float], nuisance: Tensor | None = None) -> Iterator[Layer]:
        """One for each weight decay, strongest first.

        `nuisance` [dim, dim] is the covariance of changes to the features that should not change the logits. The
        variance that it gives them is added to the loss.
        """
        weights, classes = torch.from_numpy(examples.weights).float(), torch.from_numpy(examples.classes)
        centre = weights @ examples.features
        centred = examples.features - centre
        variance = float(weights @ centred.square().mean(dim=1)) or 1.0  # so that a decay suits features of any scale
        spreads, axes = (0, None) if nuisance is None else torch.linalg.eigh(nuisance)
        centred = centred if axes is None else centred @ axes
        offsets = by_class(self._rest().logits(examples.features), self.members)
        rows, bias = torch.zeros(len(self.members), len(centre)), torch.zeros(len(self.members))
        for decay in sorted(decays, reverse=True):
            penalty = decay * variance + torch.as_tensor(spreads).clamp(min=0)
            rows, bias = _descend(centred, classes, weights, offsets, penalty, rows, bias)
            turned = rows if axes is None else rows @ axes.T
            yield self._joined(Layer(turned, bias - turned @ centre))

    def _rest(self) -> Layer:
        """Each output less the mean of its class's."""
        means = self.members.float().T @ functional.normalize(self.members.float(), p=1)
        return Layer(*(part - means @ part for part in self.original))

    def _joined(self, fitted: Layer) -> Layer:
        """The classes keep their mean level, which is what outputs of no class are compared with."""
        spread, shares = self.members.float().T, functional.normalize(self.members.float(), p=1)
        parts = zip(self._rest(), fitted, self.original, strict=True)
        return Layer(*(rest + spread @ (new - new.mean(0) + (shares @ old).mean(0)) for rest, new, old in parts))


@torch.enable_grad()
def _descend(
    features: Tensor, classes: Tensor, weights: Tensor, offsets: Tensor, penalty: Tensor, rows: Tensor, bias: Tensor
) -> tuple[Tensor, Tensor]:
    scale = (penalty + weights @ features.square() / 10).rsqrt()  # about the curvature, which speeds it up
    free, bias = (rows / scale).requires_grad_(), bias.clone().requires_grad_()
    optimiser = torch.optim.LBFGS(
        [free, bias], max_iter=ITERATIONS, history_size=10, tolerance_change=1e-7, line_search_fn="strong_wolfe"
    )

    def loss() -> Tensor:
        optimiser.zero_grad()
        logits = ((free * scale) @ features.T).T + bias + offsets
        total = weights @ functional.cross_entropy(logits, classes, reduction="none")
        total = total + (penalty * (free * scale).square()).sum() / 2
        total.backward()
        return total.detach()

    optimiser.step(loss)
    return free.detach() * scale, bias.detach()
