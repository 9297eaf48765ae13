"""Our two encoders for the slot VAE, which say where each object is.

The glimpse encoder suits any decoder: it locates objects, and reads each from a window around it. The groups encoder is
for a frozen base: it groups the base's features, and reads each group into a slot.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from compogen.backbones.pretrained import PretrainedBackbone
from compogen.families.slot_vae.grouping import FeatureGrouping
from compogen.nn.mlp import mlp
from compogen.nn.protocols import Layout, Posterior, background_first
from compogen.nn.slot_encoders import FIRST_LOG_VARIANCE
from compogen.nn.windows import HIDDEN, cut, pick_peaks, saliency_loss

# Two slots may not start closer than this share of a window.
EXCLUSION = 0.55
PEAK_WIDTH = 0.6  # of that distance: soft enough for a gradient to move a peak, and too narrow to mix two
GUIDANCE_WEIGHT = 0.05
# Positions are stored as this many units across the image, so that they vary about as much as appearances do.
POSITION_UNITS = 8.0
POSITION_LOG_VARIANCE = -12.0


def _posterior(background: Tensor, positions: Tensor, appearances: Tensor, saliency: Tensor | None = None) -> Posterior:
    """The two codes hold means and then log variances. Positions are all but exact."""
    (background, behind), (appearances, spread) = background.chunk(2, dim=-1), appearances.chunk(2, dim=-1)
    exact = torch.full_like(positions, POSITION_LOG_VARIANCE)
    log_variance = background_first(behind + FIRST_LOG_VARIANCE, exact, spread + FIRST_LOG_VARIANCE)
    return Posterior(background_first(background, positions, appearances), log_variance, saliency)


@dataclass(frozen=True)
class GlimpseShape:
    """Slot 0 is the background. Dimensions are [position, appearance, background], and zero outside a slot's role."""

    resolution: tuple[int, int]
    slots: int
    dim: int
    background_dim: int
    window: int

    @property
    def appearance_dim(self) -> int:
        return self.dim - self.background_dim - 2

    @property
    def pixels_per_unit(self) -> float:
        return max(self.resolution) / POSITION_UNITS

    @property
    def layout(self) -> Layout:
        return Layout.background_first(self.slots, position_dims=2)


def backdrop_painter(shape: GlimpseShape) -> nn.Module:
    """From a background code to an image, less 0.5. It is too narrow to paint objects as well."""
    size = 3 * shape.resolution[0] * shape.resolution[1]
    return nn.Sequential(mlp(shape.background_dim, 64, 64, size), nn.Unflatten(1, (3, *shape.resolution)))


class GlimpseEncoder(nn.Module):
    """Finds objects one after another on a saliency map, and reads each from a window around it.

    An object's code therefore does not depend on where it stands.
    """

    centres: Tensor

    def __init__(
        self, backbone: nn.Module, width: int, grid: tuple[int, int], shape: GlimpseShape, hidden: int
    ) -> None:
        super().__init__()
        self.backbone, self.shape, self.layout = backbone, shape, shape.layout
        axes = [((torch.arange(n) + 0.5) / n - 0.5) * size for n, size in zip(grid, shape.resolution, strict=True)]
        self.register_buffer("centres", torch.cartesian_prod(*axes), persistent=False)
        self.saliency = nn.Conv2d(width, 1, 3, padding=1)
        self.background = mlp(width, width, 2 * shape.background_dim)
        self.painter = backdrop_painter(shape)
        self.align = mlp(3 * shape.window**2, hidden // 2, hidden // 4, 2)
        self.appearance = mlp(3 * shape.window**2, hidden, hidden, 2 * shape.appearance_dim)

    def _locate(self, saliency: Tensor) -> Tensor:
        radius = EXCLUSION * self.shape.window
        return pick_peaks(
            lambda hidden: saliency - HIDDEN * hidden,
            self.centres,
            self.shape.slots - 1,
            radius,
            lambda distance: (distance / (PEAK_WIDTH * radius)) ** 4,
        ).position

    def posterior(self, images: Tensor) -> Posterior:
        shape = self.shape
        tokens = self.backbone(images)
        saliency = self.saliency(tokens.permute(0, 3, 1, 2)).squeeze(1)
        centred = 4 * images - 2
        rough = self._locate(saliency.flatten(1))
        positions = rough + shape.window / 4 * self.align(cut(centred, rough.detach(), shape.window).flatten(2)).tanh()
        glimpses = cut(centred, positions.detach(), shape.window).flatten(2)
        codes = self.appearance(glimpses)
        return _posterior(self.background(tokens.mean(dim=(1, 2))), positions / shape.pixels_per_unit, codes, saliency)

    def forward(self, images: Tensor) -> Tensor:
        return self.posterior(images).mean

    def backdrop(self, latent: Tensor) -> Tensor:
        """The encoder's own guess at the image without its objects. Only training uses it."""
        return self.painter(latent[:, 0, -self.shape.background_dim :]) + 0.5

    def guided(self, images: Tensor, masks: Tensor) -> tuple[Tensor, Tensor]:
        """The latent, and a loss for looking anywhere but at the objects in the decoder's `masks`."""
        mean, _, saliency = self.posterior(images)
        assert saliency is not None
        return mean, GUIDANCE_WEIGHT * saliency_loss(saliency, 1 - masks[:, 0], self.shape.window)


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
        positions = POSITION_UNITS * weights[:, 1:] @ self.grouping.centres
        return _posterior(self.background(pooled[:, 0]), positions, self.appearance(pooled[:, 1:]))

    def forward(self, inputs: Tensor) -> Tensor:
        return self.posterior(inputs).mean

    def mask_loss(self, inputs: Tensor, masks: Tensor, size: tuple[int, ...], pixels: Tensor | None = None) -> Tensor:
        """The cross-entropy of a decoder's `masks` against the groups, over `pixels` or a whole image of `size`."""
        groups = self.grouping(self.patches(inputs)).unflatten(2, self.base.grid)
        wanted = functional.interpolate(groups, size, mode="bilinear").flatten(2)
        wanted = wanted if pixels is None else wanted[..., pixels]
        return -(wanted * (masks.flatten(2) + 1e-6).log()).sum(dim=1).mean()
