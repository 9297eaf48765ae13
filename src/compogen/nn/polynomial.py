"""The decoder class of Brady et al., equation 2.7: a function of each slot, plus a polynomial across slots."""

import math
from itertools import combinations_with_replacement, pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from compogen.nn.cross_attention import attention_overlap
from compogen.nn.layers import mlp
from compogen.nn.protocols import Decoded, Layout
from compogen.support.errors import CompogenError, plain_arguments

MOST_MONOMIALS = 2**18
MOST_COEFFICIENTS = 2**26
# Speeds up the ownership logits. Much more, and an output settles on a slot before the slots have learned anything.
OWNER_GAIN = 3.0
# A slot that adds nothing to a pixel has a contribution of this size, where the norm's derivative is still finite.
LEAST_CONTRIBUTION = 1e-4


def count_monomials(slots: int, dim: int, degree: int) -> int:
    """Monomials of at most `degree` that involve two slots or more."""
    return math.comb(slots * dim + degree, degree) - 1 - slots * (math.comb(dim + degree, degree) - 1)


class _CrossSlotPolynomial(nn.Module):
    """The second sum of equation 2.7, less the monomials of one slot, which the first sum already holds."""

    factors: Tensor

    def __init__(self, slots: int, dim: int, degree: int, outputs: int, rank: int | None) -> None:
        super().__init__()
        count = count_monomials(slots, dim, degree)
        sizes = (count, rank, outputs) if rank and rank < min(count, outputs) else (count, outputs)
        coefficients = sum(into * out for into, out in pairwise(sizes))
        if count > MOST_MONOMIALS or coefficients > MOST_COEFFICIENTS:
            raise CompogenError(
                f"Degree {degree} on {slots} slots of {dim} dimensions has {count:,} cross-slot monomials and "
                f"{coefficients:,} coefficients; the limits are {MOST_MONOMIALS:,} and {MOST_COEFFICIENTS:,}. "
                f"Lower {'' if count > MOST_MONOMIALS else 'the rank, '}the degree or the slot dimension."
            )
        one = slots * dim  # the index of a constant 1, which pads monomials of lower degree
        monomials = [
            indices + (one,) * (degree - order)
            for order in range(2, degree + 1)
            for indices in combinations_with_replacement(range(one), order)
            if indices[0] // dim != indices[-1] // dim
        ]
        self.register_buffer("factors", torch.tensor(monomials).T.contiguous(), persistent=False)
        self.coefficients = nn.Sequential(*(nn.Linear(into, out, bias=False) for into, out in pairwise(sizes)))

    def forward(self, latent: Tensor) -> Tensor:
        # Whole rows are selected, because their backward pass is far faster than that of columns.
        variables = functional.pad(latent.flatten(1), (0, 1), value=1.0).T.contiguous()
        # Adam moves every coefficient at one pace, so without the scale a step's effect would grow with their number.
        monomials = (variables / math.sqrt(self.factors.shape[1])).index_select(0, self.factors[0])
        for factor in self.factors[1:]:
            monomials = monomials * variables.index_select(0, factor)
        return self.coefficients(monomials.T)


class PolynomialDecoder(nn.Module):
    """Equation 2.7 as a trainable decoder. Whatever its weights, it has at most this interaction degree.

    It has an MLP for each slot, and a vector of coefficients for each monomial that involves two slots or more. More
    than 2^18 monomials or 2^26 coefficients is an error: 3 slots of 24 dimensions allow degree 3, and not 4. Its masks
    are each slot's share of the slot-wise terms, and its penalty is the overlap of those terms.

    At degree 0 each output value belongs to one slot. This is the whole class: if a(z1) + b(z2) has a'(z1) b'(z2) = 0
    for every combination, then a or b is constant, so an owner cannot change with the latent. In training mode the
    owners are drawn at each call from learned odds, and in evaluation mode they are the likeliest.

    Args:
        resolution: The height and width of its images.
        slots: The slots of a latent [batch, slots, dim].
        dim: The dimensions of each slot.
        degree: The interaction degree. 1 is additive.
        hidden: The width of each MLP.
        channels: The channels of its images.
        rank: Bounds the rank of the matrix of coefficients, which stays inside the class. None leaves it free.

    Example:
        >>> decoder = PolynomialDecoder((8, 8), slots=2, dim=3, degree=2, hidden=16)
        >>> values, masks, penalty = decoder(torch.randn(5, 2, 3))
        >>> list(values.shape), list(masks.shape)
        ([5, 3, 8, 8], [5, 2, 8, 8])
    """

    @plain_arguments
    def __init__(
        self,
        resolution: tuple[int, int],
        slots: int,
        dim: int,
        degree: int,
        hidden: int,
        channels: int = 3,
        *,
        rank: int | None = 64,
    ) -> None:
        super().__init__()
        if degree < 0 or min(*resolution, slots, dim, hidden, channels, 1 if rank is None else rank) < 1:
            raise CompogenError(
                f"A polynomial decoder needs a degree of 0 or more and sizes of 1 or more, and got degree {degree}, "
                f"{resolution=}, {slots=}, {dim=}, {hidden=}, {channels=} and {rank=}."
            )
        self.resolution, self.slots, self.dim, self.degree, self.channels = resolution, slots, dim, degree, channels
        # Each slot has its own function, so none can stand in for another.
        self.layout = Layout(roles=tuple(f"slot {slot}" for slot in range(slots)))
        outputs = channels * resolution[0] * resolution[1]
        self.slot_functions = nn.ModuleList(mlp(dim, hidden, hidden, outputs) for _ in range(slots))
        self.constant = nn.Parameter(torch.full((outputs,), 0.5))
        self.owner_logits = nn.Parameter(torch.randn(slots, outputs) * 1e-3) if degree == 0 else None
        self.polynomial = _CrossSlotPolynomial(slots, dim, degree, outputs, rank) if degree > 1 and slots > 1 else None

    def _ownership(self, logits: Tensor) -> Tensor:
        """Exactly one-hot over slots, with the gradient of a softmax."""
        logits = OWNER_GAIN * logits
        if self.training:
            # Drawing owners lets every slot practise on every output until one of them proves better.
            logits = logits - torch.empty_like(logits).exponential_().log()
        soft = logits.softmax(dim=0)
        return functional.one_hot(logits.argmax(dim=0), self.slots).T + (soft - soft.detach())

    def forward(self, latent: Tensor, pixels: Tensor | None = None) -> Decoded:
        if latent.shape[1:] != (self.slots, self.dim):
            raise CompogenError(
                f"This decoder takes latents [batch, {self.slots}, {self.dim}], and got {list(latent.shape)}. "
                "Build it with the encoder's number of slots and dimensions."
            )
        parts = torch.stack([function(latent[:, slot]) for slot, function in enumerate(self.slot_functions)], dim=1)
        if self.owner_logits is not None:
            parts = parts * self._ownership(self.owner_logits)
        values = parts.sum(dim=1) + self.constant
        if self.polynomial is not None:
            values = values + self.polynomial(latent)

        values, parts = (whole.unflatten(-1, (self.channels, -1)) for whole in (values, parts))
        if pixels is not None:
            values, parts = values[..., pixels], parts[..., pixels]
        sizes = (parts.square().sum(dim=2) + LEAST_CONTRIBUTION**2).sqrt()
        masks = sizes / sizes.sum(dim=1, keepdim=True)
        if pixels is None:
            values, masks = (flat.unflatten(2, self.resolution) for flat in (values, masks))
        return Decoded(values, masks, attention_overlap(sizes))
