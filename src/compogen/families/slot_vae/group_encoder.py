"""Our encoder for a frozen base: it groups the base's features, and reads each group into a slot."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from compogen.backbones.pretrained import PretrainedBackbone
from compogen.families.slot_vae.grouping import FeatureGrouping
from compogen.nn.mlp import mlp
from compogen.nn.protocols import Layout, Posterior
from compogen.nn.slot_encoders import FIRST_LOG_VARIANCE

# Positions are stored as this many units across the image, so that they vary about as much as appearances do.
UNITS_ACROSS = 8.0
POSITION_LOG_VARIANCE = -12.0


class GroupEncoder(nn.Module):
    """Takes images, or features that the base has already made. Fit its `grouping` before training it.

    Slot 0 is the background. Dimensions are [position, appearance, background], and zero outside a slot's role.
    """

    def __init__(
        self, base: PretrainedBackbone, slots: int, dim: int, background_dim: int, window: float, hidden: int
    ) -> None:
        super().__init__()
        self.base, self.layout = base, Layout.background_first(slots, position_dims=2)
        self.grouping = FeatureGrouping(base.width, base.grid, slots, window)
        self.background = mlp(base.width, hidden, 2 * background_dim)
        self.appearance = mlp(base.width, hidden, 2 * (dim - background_dim - 2))

    def patches(self, inputs: Tensor) -> Tensor:
        """Features [batch, patch, width]."""
        return (self.base(inputs) if inputs.shape[1] == 3 else inputs).flatten(2).mT.contiguous()

    def posterior(self, inputs: Tensor) -> Posterior:
        patches = self.patches(inputs)
        groups = self.grouping(patches)
        # A group smaller than a patch fades to zero, which is how a slot comes to be empty.
        weights = groups / groups.sum(dim=2, keepdim=True).clamp_min(1)
        pooled = weights @ patches
        positions = UNITS_ACROSS * weights[:, 1:] @ self.grouping.centres
        background, background_spread = self.background(pooled[:, :1]).chunk(2, dim=-1)
        appearances, appearance_spread = self.appearance(pooled[:, 1:]).chunk(2, dim=-1)
        exact = torch.full_like(positions, POSITION_LOG_VARIANCE)
        return Posterior(
            _join(background, positions, appearances),
            _join(background_spread + FIRST_LOG_VARIANCE, exact, appearance_spread + FIRST_LOG_VARIANCE),
        )

    def forward(self, inputs: Tensor) -> Tensor:
        return self.posterior(inputs).mean

    def mask_loss(self, inputs: Tensor, masks: Tensor, size: tuple[int, ...], pixels: Tensor | None = None) -> Tensor:
        """The cross-entropy of a decoder's `masks` against the groups, over `pixels` or a whole image of `size`."""
        groups = self.grouping(self.patches(inputs)).unflatten(2, self.base.grid)
        wanted = functional.interpolate(groups, size, mode="bilinear").flatten(2)
        wanted = wanted if pixels is None else wanted[..., pixels]
        return -(wanted * (masks.flatten(2) + 1e-6).log()).sum(dim=1).mean()


def _join(background: Tensor, positions: Tensor, appearances: Tensor) -> Tensor:
    objects = torch.cat([positions, appearances], dim=2)
    parts = functional.pad(background, (objects.shape[2], 0)), functional.pad(objects, (0, background.shape[2]))
    return torch.cat(parts, dim=1)
