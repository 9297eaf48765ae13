"""The interaction degree of any decoder, from finite differences between the latents it is given.

A decoder has the form of equation 2.7 exactly when its cross-slot differences of order n + 1 vanish. Unlike
derivatives, differences see the interactions of a ReLU network, and weigh each at the scale of the data.
"""

from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from compogen.support.errors import CompogenError
from compogen.theory.derivatives import Function, check_latent, precise, values_of


class Interaction(NamedTuple):
    strengths: dict[int, float]  # by order, from 0 (none) to 1
    degree: int | None  # None where even the highest order measured interacts: the degree is at least that order


@torch.no_grad()
def interaction(
    decoder: Function,
    latent: Tensor,
    max_order: int = 3,
    *,
    rounds: int = 2,
    tolerance: float | None = None,
    seed: int = 0,
) -> Interaction:
    """How strongly slots interact at each order, and the least degree n with no interaction above order n.

    `latent` holds two or more typical latents, whose slots are recombined `rounds` times. Order 1 is how far slots
    move the same outputs, and order 2 how far a slot's effect depends on the other slots. Strengths do not change when
    the output is rescaled or a slot is mapped affinely. One up to `tolerance` counts as none; by default that allows
    for rounding alone.
    """
    check_latent(latent)
    if max_order < 1 or rounds < 1:
        raise CompogenError(f"`max_order` and `rounds` must be 1 or more, and are {max_order} and {rounds}.")
    if (latent == latent[:1]).all():
        raise CompogenError("Interaction is measured between latents. Pass a batch with two or more different ones.")
    generator = torch.Generator().manual_seed(seed)
    inside = torch.eye(latent.shape[1]).to(latent)[..., None]

    def decode(points: Tensor) -> Tensor:
        values = precise(values_of(decoder, points))
        if not values.isfinite().all():
            raise CompogenError("The decoder gave non-finite values. Check its weights and the latents.")
        return values

    def step() -> Tensor:
        """From each latent to another of the batch."""
        shifts = torch.randint(1, len(latent), (len(latent),), generator=generator)
        return latent[(torch.arange(len(latent)) + shifts) % len(latent)] - latent

    def overlap() -> Tensor:
        start = decode(latent)
        effects = torch.stack([(decode(latent + step() * slot) - start).abs() for slot in inside])
        total = effects.sum(dim=0)
        return torch.stack([(effects * (total - effects)).sum(), total.square().sum() * (1 - 1 / len(inside))])

    def difference(order: int, slot: Tensor) -> Tensor:
        """The squared mixed difference, and its Cauchy-Schwarz bound from the slot's effect in each context."""
        # At most `order` - 1 steps move any one slot, so it stays within the hull of its values in the batch.
        own, *others = (
            step() * mask / (order - 1) for mask in (slot, 1 - slot, *[torch.ones_like(slot)] * (order - 2))
        )
        effects = []
        for taken in product((0, 1), repeat=order - 1):
            context = latent + sum(move for move, used in zip(others, taken, strict=True) if used)
            effects.append((-1) ** sum(taken) * (decode(context + own) - decode(context)))
        stacked = torch.stack(effects)
        return torch.stack([stacked.sum(dim=0).square().sum(), len(effects) * stacked.square().sum()])

    strengths = {}
    for order in range(1, max_order + 1):
        if order == 1:
            sums = [overlap() for _ in range(rounds)]
        else:
            sums = [difference(order, slot) for _ in range(rounds) for slot in inside]
        part, bound = torch.stack(sums).sum(dim=0).tolist()
        # The overlap is a product of two effects, so it is already in proportion to the weaker one.
        strengths[order] = (part / bound) ** (1 if order == 1 else 0.5) if bound else 0.0

    if tolerance is None:
        tolerance = torch.finfo(latent.dtype).eps ** 0.5
    degree = max((order for order, strength in strengths.items() if strength > tolerance), default=0)
    return Interaction(strengths, degree if degree < max_order else None)
