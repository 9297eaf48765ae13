"""The interaction degree of any decoder, from finite differences between the latents it is given.

A decoder has the form of equation 2.7 exactly when its cross-slot differences of order n + 1 vanish. Unlike
derivatives, differences see the interactions of a ReLU network, and weigh each at the scale of the data.
"""

import math
from collections import Counter
from collections.abc import Iterable
from itertools import combinations_with_replacement, product
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from compogen.support.errors import CompogenError, plain_arguments
from compogen.theory.derivatives import (
    Function,
    check_latent,
    differentiating,
    directional,
    precise,
    pull_back,
    trace,
    values_of,
)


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


# The cross-slot derivative penalty of equation 3.2, and its higher orders.
MOST_EXACT_TERMS = 20_000
ROWS = 256  # latents differentiated at once by the exact form


@plain_arguments
def cross_slot_penalty(
    decoder: Function,
    latent: Tensor,
    order: int = 2,
    *,
    probes: int | None = None,
    squared: bool = True,
    generator: torch.Generator | None = None,
) -> Tensor:
    """Equation 3.2 and its higher orders, as a measure or a loss.

    It sums the squared Frobenius norms of the blocks of D^order f that involve two slots or more, over ordered tuples
    of slots. It vanishes for a decoder of interaction degree `order` - 1 or less, so to encourage degree n, penalise
    order n + 1. It is differentiable unless gradients are off.

    - It sums over outputs and depends on the latent's units. An encoder can lower it by spreading its latents, so keep
      a KL term or another bound on their scale.
    - It acts only where it is evaluated. Include recombined latents to constrain unseen combinations.
    - It cannot see the interactions of a ReLU network, whose second derivatives are zero almost everywhere.
      `interaction` can.
    - Activation checkpointing has no effect inside it. To save memory, pass a subset of pixels with
      `lambda z: decoder(z, pixels)`.
    - In torch 2.13, layer and instance normalisation silently give wrong third derivatives, which the gradient of the
      order-2 penalty needs. Equivalent operations are swapped in while the decoder is called.

    Args:
        decoder: Maps latents to anything with a batch axis.
        latent: Latents [batch, slots, dim].
        order: The order of the derivative, 2 or more.
        probes: Average this many unbiased estimates from random signs, at a cost of `slots` + 1 backward passes each
            at order 2. The exact value takes a derivative for each cross-slot tuple of coordinates, up to 20,000.
        squared: If false, the norms are summed as they are, which at order 2 is equation 3.2. Both forms vanish on the
            same decoders. The root of an unbiased estimate is biased, so `probes` needs the squared form.
        generator: Draws the random signs.

    Returns:
        One value for each latent.

    Example:
        >>> def decoder(z):
        ...     return z.sin().sum(dim=1) + z[:, 0] * z[:, 1]
        >>> z = torch.randn(1, 2, 1)
        >>> cross_slot_penalty(decoder, z).tolist(), cross_slot_penalty(decoder, z, order=3).tolist()
        ([2.0], [0.0])
    """
    check_latent(latent)
    if order < 2:
        raise CompogenError(f"The order must be 2 or more, and is {order}. For degree 0, use `decoder_overlap`.")
    if probes is not None and probes < 1:
        raise CompogenError(f"`probes` must be 1 or more, and is {probes}. Leave it out for the exact penalty.")
    if probes is not None and not squared:
        raise CompogenError("Only the squared norms have an unbiased estimate. Leave out `probes` or `squared`.")
    as_loss = torch.is_grad_enabled()
    with differentiating():
        if latent.shape[1] == 1:
            penalty = precise(latent.clone().requires_grad_()).sum(dim=(1, 2)) * 0
        elif probes is None:
            penalty = _exact(decoder, latent, order, squared, as_loss)
        else:
            penalty = _estimate(decoder, latent, order, probes, generator, as_loss)
    return penalty if as_loss else penalty.detach()


def _orderings(indices: Iterable[int]) -> int:
    counts = Counter(indices).values()
    return math.factorial(sum(counts)) // math.prod(map(math.factorial, counts))


def _exact(decoder: Function, latent: Tensor, order: int, squared: bool, as_loss: bool) -> Tensor:
    """Derivatives commute, so each sorted tuple of coordinates is computed once and counted for all its orderings."""
    batch, slots, dim = latent.shape
    count = math.comb(slots * dim + order - 1, order) - slots * math.comb(dim + order - 1, order)
    if count > MOST_EXACT_TERMS:
        raise CompogenError(
            f"The exact penalty of order {order} on {slots} slots of {dim} dimensions takes {count:,} derivatives "
            f"for each latent, and the limit is {MOST_EXACT_TERMS:,}. Pass `probes=1` or more for an estimate."
        )
    terms = [
        term for term in combinations_with_replacement(range(slots * dim), order) if term[0] // dim != term[-1] // dim
    ]
    pieces = []
    for part in torch.tensor(terms, device=latent.device).split(max(1, ROWS // batch)):
        axes = functional.one_hot(part.repeat_interleave(batch, dim=0).T, slots * dim).unflatten(2, (slots, dim))
        derivative = directional(decoder, latent.repeat(len(part), 1, 1), axes.to(latent).unbind(), again=as_loss)
        pieces.append(precise(derivative).flatten(1).square().sum(dim=1).view(len(part), batch))
    squares = torch.cat(pieces)
    squares = squares * squares.new_tensor([_orderings(term) for term in terms])[:, None]
    if squared:
        return squares.sum(dim=0)

    blocks: dict[tuple[int, ...], list[int]] = {}
    for index, term in enumerate(terms):
        blocks.setdefault(tuple(coordinate // dim for coordinate in term), []).append(index)
    # c equal blocks whose squares sum to s have norms that sum to sqrt(c s).
    totals = torch.stack([_orderings(block) * squares[members].sum(dim=0) for block, members in blocks.items()])
    # The root's slope is infinite at zero, which is just where a decoder of the class stands.
    return (totals.masked_fill(totals == 0, 1).sqrt() * (totals != 0)).sum(dim=0)


def _estimate(
    decoder: Function, latent: Tensor, order: int, probes: int, generator: torch.Generator | None, as_loss: bool
) -> Tensor:
    """Contracting an index of a tensor with random signs keeps its expected squared norm (Hutchinson's estimator).

    The output index and all but the last latent index are contracted. A tuple of slots that are not all equal reads
    (k, ..., k, not k, any, ..., any) in exactly one way, so a probe covers every cross-slot block once, and no other.
    """
    points, values = trace(decoder, latent)

    def signs(like: Tensor) -> Tensor:
        device = like.device if generator is None else generator.device
        return torch.randint(2, like.shape, generator=generator, device=device).to(like) * 2 - 1

    def along(gradient: Tensor, mask: Tensor | int, last: bool) -> Tensor:
        return pull_back(gradient, points, signs(points) * mask, again=as_loss or not last)

    squares = []
    for _ in range(probes):
        first = pull_back(values, points, signs(values))
        for inside in torch.eye(latent.shape[1], dtype=latent.dtype, device=latent.device)[..., None]:
            within = first
            for taken in range(1, order):
                within = along(within, inside, last=taken == order - 1)
                if taken == order - 1:
                    across = within * (1 - inside)
                else:
                    across = within
                    for step in range(taken + 1, order):
                        across = along(across, 1 - inside if step == taken + 1 else 1, last=step == order - 1)
                squares.append(precise(across).square().sum(dim=(1, 2)))
    return torch.stack(squares).sum(dim=0) / probes
