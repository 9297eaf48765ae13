"""Offsets to the classes' logits that even out held-out mistakes, which fall on classes with few examples."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

FEWEST_FOR_OFFSET = 10  # examples of a class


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
    logits: Callable[[Tensor, Tensor], Tensor],
    shares: Tensor,
    cost: float,
    evening: float | None = None,
    start: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """The scale and the offsets [class] that suit held-out examples, whose `logits` [example, class] depend on both.

    `shares` [class, example] holds each example's weight in the row of its class. The offsets minimise the
    cross-entropy, or with `evening` that norm of the classes' errors: 1 is their mean, and more is their worst.
    `cost` is of their squares, and `start` is the first logarithm of the scale.
    """
    log_scale, offsets = torch.tensor(start), torch.zeros(len(shares))
    classes, weights = shares.argmax(dim=0), shares.sum(dim=0) / shares.sum()

    def losses() -> Tensor:
        return functional.cross_entropy(logits(log_scale.clamp(max=5).exp(), offsets), classes, reduction="none")

    def unevenness() -> Tensor:
        errors = functional.normalize(shares, p=1) @ -torch.expm1(-losses())
        return (errors + 1e-3).norm(evening).log() + cost * offsets.square().sum()

    if evening is None:
        minimise(lambda: weights @ losses() + cost * offsets.square().sum(), log_scale, offsets)
    else:
        minimise(lambda: weights @ losses() + 1e-3 * log_scale.square(), log_scale)
        minimise(unevenness, offsets)
    return log_scale.clamp(max=5).exp(), offsets
