"""What is read from codes: their class, and whether they are like those of training at all."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional

from compogen.families.photo.config import ReadoutConfig
from compogen.interfaces.model import Thing
from compogen.metrics.calibration import class_offsets


class Readout(NamedTuple):
    """Kernel ridge regression from codes to classes. A rare class counts as much as a common one."""

    centre: Tensor  # [dim]
    examples: Tensor  # [example, dim], centred and of length one
    weights: Tensor  # [example, class]
    sharpness: Tensor
    fewest: Tensor  # classes in one example
    most: Tensor

    @classmethod
    def fit(cls, codes: Tensor, classes: Tensor, config: ReadoutConfig, copied: Sequence[int] = ()) -> Self:
        """`classes` is bool [picture, class], and a picture may have several.

        `codes` has a row for each picture, and then one for each replayed scene, whose object is that of the picture
        that `copied` names.
        """
        origins = torch.tensor([*range(len(classes)), *copied])
        is_adjusted = (classes.sum(dim=0) >= config.fewest_for_offset) & (classes.sum(dim=1) == 1).all()
        classes = classes[origins]
        (centre, examples, inverse), shown = _solved(codes, classes, config), classes.float()
        targets = functional.pad(shown - 1 / shown.shape[1], (0, 1), value=1)
        offsets = torch.zeros(shown.shape[1])
        if is_adjusted.sum() > 1:
            offsets = _offsets(
                held_out(inverse, targets, origins), shown.argmax(dim=1), is_adjusted, config.offset_cost
            )
        weights = inverse @ (targets[:, :-1] + offsets)
        return cls(centre, examples, weights, torch.tensor(config.sharpness), *classes.sum(dim=1).aminmax())

    def __call__(self, code: Tensor) -> Tensor:
        """A score [class] for a code [dim]: near 1 for a class that is surely there, and near 0 for one that is not."""
        cosines = self.examples.float() @ functional.normalize(code - self.centre, dim=0)
        return (self.sharpness * (cosines - 1)).exp() @ self.weights + 1 / self.weights.shape[1]


def _solved(codes: Tensor, classes: Tensor, config: ReadoutConfig) -> tuple[Tensor, Tensor, Tensor]:
    """The codes' centre, the examples, and the inverse of their kernel with its ridge."""
    centre, shown = codes.mean(dim=0), classes.float()
    examples = functional.normalize(codes - centre).half()
    rarity = shown.sum() / shown.any(dim=0).sum() / shown.sum(dim=0).clamp(min=1)
    importance = torch.where(classes.any(dim=1), (shown * rarity).amax(dim=1), 1)
    system = (examples.float() @ examples.float().T).sub_(1).mul_(config.sharpness).exp_()
    system.diagonal().add_(config.ridge / importance)
    return centre, examples, torch.linalg.inv(system)


def held_out_hits(codes: Tensor, classes: Tensor, config: ReadoutConfig, copied: Sequence[int] = ()) -> Tensor:
    """Whether a readout that never saw its object names each picture and scene. See `Readout.fit`."""
    origins = torch.tensor([*range(len(classes)), *copied])
    targets = classes[origins].float() - 1 / classes.shape[1]
    answers = held_out(_solved(codes, classes[origins], config)[2], targets, origins).argmax(dim=1)
    return classes[origins].gather(1, answers[:, None])[:, 0]


def held_out(inverse: Tensor, targets: Tensor, origins: Tensor) -> Tensor:
    """What kernel ridge regression gives for each example when fitted without those of its origin, in closed form."""
    weights, predictions = inverse @ targets, targets.clone()
    for group in origins.argsort(stable=True).split(origins.bincount().tolist()):
        predictions[group] -= torch.linalg.solve(inverse[group[:, None], group], weights[group])
    return predictions


def _offsets(predictions: Tensor, labels: Tensor, is_adjusted: Tensor, cost: float) -> Tensor:
    """An offset [class] to the targets that evens out held-out mistakes, which fall on the class with fewer objects.

    The last column of `predictions` is that of a constant target, and so says how much of an offset arrives.
    """
    shares = functional.normalize(functional.one_hot(labels, len(is_adjusted)).T.float(), p=1) * is_adjusted[:, None]
    scores, reach = predictions[:, :-1], is_adjusted * predictions[:, -1:]
    return class_offsets(lambda scale, offsets: (scores + offsets * reach) * scale, shares, cost, start=2.0)[1]


def named(readout: Readout, code: Tensor, classes: tuple[str, ...], slot: int) -> list[Thing]:
    """The classes that are more likely there than not, and no fewer or more than any training picture had."""
    scores = readout(code).clamp(min=0)
    confidences = scores / scores.sum().clamp(min=1e-6) if readout.most <= 1 else scores.clamp(max=1)
    count = int((scores > 0.5).sum().clamp(readout.fewest, readout.most))
    return [Thing(classes[one], float(confidences[one]), slot) for one in scores.topk(count).indices.tolist()]


class Novelty(NamedTuple):
    """How far a picture's class token is from its nearest ones in training, as a cosine distance."""

    examples: Tensor  # [example, dim], of length one
    limit: Tensor
    neighbours: Tensor = torch.tensor(3)  # as in runs that did not store it

    @classmethod
    def fit(cls, train: Tensor, val: Tensor, flagged: float, config: ReadoutConfig) -> Self:
        """`val` is often too small for a high quantile, so each training picture is also judged by the others."""
        examples = functional.normalize(train)
        cosines = functional.normalize(torch.cat([train, val])) @ examples.T
        cosines[: len(train)].fill_diagonal_(-1)
        distances = _distance(cosines, config.neighbours)
        limit = distances.quantile(1 - flagged, interpolation="higher")
        # In a small set that quantile is the one stray picture, and would let every other stray through.
        lower, upper = distances.quantile(torch.tensor([0.25, 0.75]))
        limit = limit.clamp(max=upper + config.far_out * (upper - lower)) if flagged else limit
        return cls(examples, limit, torch.tensor(config.neighbours))

    def __call__(self, summary: Tensor) -> float:
        return float(_distance(self.examples @ functional.normalize(summary, dim=0), int(self.neighbours)))


def _distance(cosines: Tensor, neighbours: int) -> Tensor:
    others = max(1, cosines.shape[-1] - 1)
    return 1 - cosines.topk(min(neighbours, others)).values.mean(dim=-1)
