"""The interaction degree of any decoder, from finite differences between the latents it is given.

A decoder has the form of equation 2.7 exactly when its cross-slot differences of order n + 1 vanish. Unlike
derivatives, differences see the interactions of a ReLU network, and weigh each at the scale of the data.
"""

from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from compogen.support.arguments import plain_arguments
from compogen.support.errors import CompogenError
from compogen.theory.derivatives import Function, check_latent, precise, values_of


class Interaction(NamedTuple):
    """What `interaction` returns.

    Attributes:
        strengths: For each order, from 0 (no interaction) to 1.
        degree: The highest order whose strength exceeds the tolerance. It is None where the highest order measured
            does, which means a degree of at least that order.

    Example:
        >>> strengths, degree = interaction(lambda z: z.sin().sum(dim=1), torch.randn(16, 2, 1).double())
        >>> round(strengths[2], 6), degree
        (0.0, 1)
    """

    strengths: dict[int, float]
    degree: int | None


@torch.no_grad()
@plain_arguments
def interaction(
    decoder: Function,
    latent: Tensor,
    max_order: int = 3,
    *,
    rounds: int = 2,
    tolerance: float | None = None,
    seed: int = 0,
) -> Interaction:
    """How strongly a decoder's slots interact at each order, and its interaction degree.

    It recombines the slots of typical latents and takes finite differences, which unlike derivatives see the
    interactions of a ReLU network. The result speaks only for the region that those slots span.

    | Order | Strength | Zero for degree |
    |---|---|---|
    | 1 | How far replacing different slots changes the same outputs | 0 |
    | 2 | ‖e - e'‖ / √(2‖e‖² + 2‖e'‖²), for the effects e and e' of replacing one slot in two contexts | 0 and 1 |
    | n | The same for the mixed difference of order n, over its Cauchy-Schwarz bound | Below n |

    Unrelated effects give 0.71 at order 2. Strengths do not change when the output is rescaled or a slot is mapped
    affinely. Higher orders take shorter steps, so compare decoders at one order, and not orders with each other.
    Expect a degree of None from a decoder that is not in the class by construction, and read its strengths.

    Args:
        decoder: Maps latents to anything with a batch axis.
        latent: Two or more typical latents [batch, slots, dim].
        max_order: The highest order measured.
        rounds: How often the slots are recombined.
        tolerance: A strength up to this counts as none. By default it is the root of the dtype's epsilon, which allows
            for rounding alone.
        seed: Draws the recombinations.

    Example:
        >>> def decoder(z):
        ...     return z.sin().sum(dim=1) + z[:, 0] * z[:, 1]
        >>> interaction(decoder, torch.randn(16, 2, 1)).degree
        2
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
