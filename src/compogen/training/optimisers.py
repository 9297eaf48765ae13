"""Adam, and Muon for the small coordinate networks that Adam fits slowly."""

from collections import defaultdict
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional

OptimiserName = Literal["adam", "muon"]
MOMENTUM = 0.9
# Thin matrices gain nothing from Muon, and orthogonalising large ones would cost more than the step itself.
THINNEST, LARGEST = 16, 2**15
VANISHED = 1e-30  # far too small to move a weight, and over a hundred steps of decay from a denormal float


def orthogonalise(matrices: Tensor) -> Tensor:
    """Push the singular values of wide matrices [n, rows, columns] towards one, by five Newton-Schulz steps."""
    matrices = matrices / (matrices.square().sum(dim=(1, 2), keepdim=True).sqrt() + 1e-12)
    for _ in range(5):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=3.4445)
    return matrices


class Muon(torch.optim.Optimizer):
    """Orthogonalised Nesterov momentum (Jordan et al. 2024), scaled to take Adam's learning rates.

    `torch.optim.Muon` works in bfloat16, which many CPUs emulate very slowly, and on one matrix at a time.
    """

    def __init__(self, weights: list[Tensor]) -> None:
        super().__init__(weights, {"lr": 1e-3})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        by_shape = defaultdict(list)
        for weight in self.param_groups[0]["params"]:
            if weight.grad is not None:
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                update = weight.grad.lerp(momentum.lerp_(weight.grad, 1 - MOMENTUM), MOMENTUM)
                wide = (weight, update) if weight.shape[0] <= weight.shape[1] else (weight.T, update.T)
                by_shape[wide[0].shape].append(wide)
        for (_, columns), pairs in by_shape.items():
            weights, updates = zip(*pairs, strict=True)
            moves = orthogonalise(torch.stack(updates)).mul_(0.2 * columns**0.5 * self.param_groups[0]["lr"])
            for weight, move in zip(weights, moves, strict=True):
                weight.sub_(move)


def zero_vanished_moments(optimiser: torch.optim.Optimizer) -> None:
    """A dead unit's momentum decays into denormal floats, where rounding holds it. They can double a CPU's step time.

    `torch.set_flush_denormal` would reach only the calling thread, and would change the arithmetic of a user's program.
    """
    for state in optimiser.state.values():
        for moment in state.values():
            moment.copy_(functional.hardshrink(moment, VANISHED))


def make_optimisers(weights: list[Tensor], name: OptimiserName) -> list[torch.optim.Optimizer]:
    """Muon takes the matrices that suit it, and Adam everything else."""
    matrices: list[Tensor] = []
    others: list[Tensor] = []
    for weight in weights:
        suits = name == "muon" and weight.ndim == 2 and min(weight.shape) >= THINNEST and weight.numel() <= LARGEST
        (matrices if suits else others).append(weight)
    return [*([torch.optim.Adam(others, fused=True)] if others else []), *([Muon(matrices)] if matrices else [])]
