"""Offsets to the classes' logits that even out held-out mistakes, which fall on classes with few examples."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional


@torch.enable_grad()
def minimise(loss: Callable[[], Tensor], *values: Tensor) -> None:
    """Changes the `values` in place, by L-BFGS."""
    optimiser = torch.optim.LBFGS(
        [value.requires_grad_() for value in values],
        max_iter=100,
        history_size=10,
        tolerance_change=1e-7,
        line_search_fn="strong_wolfe",
    )

    def step() -> Tensor:
        optimiser.zero_grad()
        (total := loss()).backward()
        return total.detach()

    optimiser.step(step)
    for value in values:
        value.requires_grad_(False)


def class_offsets(
    logits: Callable[[Tensor, Tensor], Tensor], shares: Tensor, cost: float, start: float = 0.0
) -> tuple[Tensor, Tensor]:
    """The scale and the offsets [class] that suit held-out examples, whose `logits` [example, class] depend on both.

    `shares` [class, example] holds each example's weight in the row of its class. `cost` is of the offsets' squares,
    and `start` is the first logarithm of the scale.
    """
    log_scale, offsets = torch.tensor(start), torch.zeros(len(shares))
    classes, weights = shares.argmax(dim=0), shares.sum(dim=0) / shares.sum()

    def loss() -> Tensor:
        losses = functional.cross_entropy(logits(log_scale.clamp(max=5).exp(), offsets), classes, reduction="none")
        return weights @ losses + cost * offsets.square().sum()

    minimise(loss, log_scale, offsets)
    return log_scale.clamp(max=5).exp(), offsets
