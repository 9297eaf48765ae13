"""What slots looked like in training. Search without this drifts to latents that no readout has seen."""

from typing import Self

import torch
from torch import Tensor

from compogen.inversion.checks import check_latents
from compogen.inversion.decoding import layout_of
from compogen.inversion.roles import cluster
from compogen.nn.protocols import Decoder
from compogen.support.arguments import plain_arguments, require_between

MOST_CLUSTERED = 4000


class SlotPrior:
    """Typical training slots, which keep `PriorSearch` near latents that a readout has seen.

    Each slot is judged alone, so an unseen combination costs no more than a seen one. Make one with `fit`.

    Args:
        prototypes: The typical values of each slot [slot, prototype, dim].
        decoder: Its `layout`, if it has one, says which dimensions are position. Those are not judged.

    Example:
        >>> latents = torch.randn(100, 2, 3)  # of the training images
        >>> prior = SlotPrior.fit(latents, lambda z: z[:, None], prototypes=8)
        >>> list(prior.prototypes.shape), list(prior(latents[:5]).shape)
        ([2, 8, 3], [5])
    """

    def __init__(self, prototypes: Tensor, decoder: Decoder) -> None:
        self.prototypes = prototypes  # [slot, prototype, dim]
        self._content = _content(decoder, prototypes)

    @classmethod
    @plain_arguments
    def fit(cls, latents: Tensor, decoder: Decoder, prototypes: int = 256) -> Self:
        """Cluster the slots of training images, sharing clusters between the slots of one role.

        Args:
            latents: Their latents [image, slot, dim].
            decoder: Its `layout`, if it has one, gives the roles.
            prototypes: The most clusters for each role.
        """
        check_latents("`latents` must be", latents)
        require_between("prototypes", prototypes, 1)
        layout = layout_of(decoder)
        roles = layout.roles if layout else ("any",) * latents.shape[1]
        latents = latents.detach()[:: -(-len(latents) // MOST_CLUSTERED)] * _content(decoder, latents)
        centres = {}
        for role in set(roles):
            slots = latents[:, [index for index, other in enumerate(roles) if other == role]]
            centres[role] = cluster(slots.flatten(0, 1), min(prototypes, len(latents)))[0]
        return cls(torch.stack([centres[role] for role in roles]), decoder)

    def _distances(self, latents: Tensor) -> Tensor:
        """Squared, [slot, image, prototype], less a constant for each slot of each image."""
        return self.prototypes.square().sum(dim=-1)[:, None] - 2 * latents.transpose(0, 1) @ self.prototypes.mT

    def __call__(self, latents: Tensor) -> Tensor:
        """For each image, half the squared distance of its slots from their nearest prototypes."""
        nearest = self._distances(latents.detach()).argmin(dim=-1).T
        typical = self.prototypes[torch.arange(latents.shape[1], device=latents.device), nearest]
        return (latents * self._content - typical).square().sum(dim=(1, 2)) / 2

    def proposals(self, latents: Tensor, slot: int, count: int) -> Tensor:
        """The `count` prototypes [count, image, dim] nearest to one slot, moved to its position."""
        distances = self._distances(latents)[slot]
        nearest = distances.topk(min(count, distances.shape[1]), largest=False).indices.T
        return self.prototypes[slot, nearest] + latents[:, slot] * (1 - self._content)


def _content(decoder: Decoder, latents: Tensor) -> Tensor:
    """Ones for the dimensions that say what a slot is, zeros for those that say where."""
    content = latents.new_ones(latents.shape[-1])
    if layout := layout_of(decoder):
        content[list(layout.position)] = 0
    return content
