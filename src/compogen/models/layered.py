"""Our layered model: a background, and objects that are each a position and an appearance."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from compogen.models.mlp import mlp
from compogen.models.protocols import Decoded, Layout, Posterior
from compogen.models.slot_encoders import FIRST_LOG_VARIANCE
from compogen.models.windows import cut, paste

# Positions are stored as this many units across the image, so that they vary about as much as appearances do.
POSITION_UNITS = 8.0
# Two slots may not start closer than this share of a window.
EXCLUSION = 0.55
GUIDANCE_WEIGHT = 0.05


@dataclass(frozen=True)
class LayeredShape:
    """Slot 0 is the background. Dimensions are [position, appearance, background], and zero outside a slot's role.

    Separate dimensions for the two roles let one linear readout serve all slots.
    """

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

    def join(self, background: Tensor, positions: Tensor, appearances: Tensor) -> Tensor:
        first = functional.pad(background[:, None], (self.dim - self.background_dim, 0))
        others = functional.pad(torch.cat([positions, appearances], dim=-1), (0, self.background_dim))
        return torch.cat([first, others], dim=1)

    def split(self, latent: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return latent[:, 0, -self.background_dim :], latent[:, 1:, :2], latent[:, 1:, 2 : -self.background_dim]


class LayeredDecoder(nn.Module):
    """Paints each object on a small RGBA canvas and lays it over the background. Its penalty is the area covered."""

    def __init__(self, shape: LayeredShape, hidden: int) -> None:
        super().__init__()
        self.shape = shape
        self.layout = Layout(roles=("background",) + ("object",) * (shape.slots - 1), position=(0, 1))
        self.backdrop = mlp(
            shape.background_dim, hidden // 4, hidden // 4, 3 * shape.resolution[0] * shape.resolution[1]
        )
        self.canvas = mlp(shape.appearance_dim, hidden, hidden, 4 * shape.window**2)

    def background(self, latent: Tensor) -> Tensor:
        return self.backdrop(self.shape.split(latent)[0]).unflatten(1, (3, *self.shape.resolution)) + 0.5

    def forward(self, latent: Tensor, pixels: Tensor | None = None) -> Decoded:
        shape = self.shape
        _, positions, appearances = shape.split(latent)
        colour, opacity = self.canvas(appearances).unflatten(2, (4, shape.window, shape.window)).split([3, 1], dim=2)
        alpha = opacity.sigmoid()
        canvases = torch.cat([(colour + 0.5) * alpha, alpha], dim=2)
        layers = paste(canvases, positions * shape.pixels_per_unit, shape.resolution)

        values = self.background(latent)
        clear = torch.ones_like(values[:, :1])
        painted = torch.zeros_like(values)
        masks = []
        for layer in layers.unbind(1):  # front to back
            paint, cover = layer.split([3, 1], dim=1)
            painted = torch.addcmul(painted, clear, paint)
            masks.append(clear * cover)
            clear = clear - masks[-1]
        values, all_masks = torch.addcmul(painted, clear, values), torch.cat([clear, *masks], dim=1)
        if pixels is not None:
            values, all_masks = values.flatten(2)[..., pixels], all_masks.flatten(2)[..., pixels]
        area = alpha.sum() / (len(latent) * shape.resolution[0] * shape.resolution[1])
        return Decoded(values, all_masks, area)


class GlimpseEncoder(nn.Module):
    """Finds objects one after another on a saliency map, and reads each from a window around it.

    An object's code therefore does not depend on where it stands.
    """

    centres: Tensor

    def __init__(
        self, backbone: nn.Module, width: int, grid: tuple[int, int], shape: LayeredShape, hidden: int
    ) -> None:
        super().__init__()
        self.backbone, self.shape = backbone, shape
        axes = [((torch.arange(n) + 0.5) / n - 0.5) * size for n, size in zip(grid, shape.resolution, strict=True)]
        self.register_buffer("centres", torch.cartesian_prod(*axes), persistent=False)
        self.saliency = nn.Conv2d(width, 1, 3, padding=1)
        self.background = mlp(width, width, 2 * shape.background_dim)
        self.align = mlp(3 * shape.window**2, hidden // 2, hidden // 4, 2)
        self.appearance = mlp(3 * shape.window**2, hidden, hidden, 2 * shape.appearance_dim)

    def _locate(self, saliency: Tensor) -> Tensor:
        """The centre of mass around each peak in turn. A peak that was taken hides its surroundings."""
        radius = EXCLUSION * self.shape.window
        positions = []
        for _ in range(self.shape.slots - 1):
            distance = (self.centres - self.centres[saliency.argmax(dim=1), None]).norm(dim=-1)
            position = (saliency - (distance / (0.6 * radius)) ** 4).softmax(dim=1) @ self.centres
            positions.append(position)
            saliency = saliency - 100 * ((self.centres - position[:, None]).norm(dim=-1) < radius)
        return torch.stack(positions, dim=1)

    def posterior(self, images: Tensor) -> Posterior:
        shape = self.shape
        tokens = self.backbone(images)
        saliency = self.saliency(tokens.permute(0, 3, 1, 2)).squeeze(1)
        centred = 4 * images - 2
        rough = self._locate(saliency.flatten(1))
        positions = rough + shape.window / 4 * self.align(cut(centred, rough.detach(), shape.window).flatten(2)).tanh()
        glimpses = cut(centred, positions.detach(), shape.window).flatten(2)
        appearances, appearance_spread = self.appearance(glimpses).chunk(2, dim=-1)
        background, background_spread = self.background(tokens.mean(dim=(1, 2))).chunk(2, dim=-1)

        mean = shape.join(background, positions / shape.pixels_per_unit, appearances)
        exact = torch.full_like(positions, -12.0)
        log_variance = shape.join(background_spread + FIRST_LOG_VARIANCE, exact, appearance_spread + FIRST_LOG_VARIANCE)
        return Posterior(mean, log_variance, saliency)

    def forward(self, images: Tensor) -> Tensor:
        return self.posterior(images).mean

    def guided(self, images: Tensor, masks: Tensor) -> tuple[Tensor, Tensor]:
        """The latent, and a loss for looking anywhere but at the objects in the decoder's `masks`."""
        mean, _, saliency = self.posterior(images)
        assert saliency is not None
        return mean, GUIDANCE_WEIGHT * saliency_loss(saliency, 1 - masks[:, 0], self.shape.window)


def saliency_loss(saliency: Tensor, foreground: Tensor, window: int) -> Tensor:
    """How far saliency logits [batch, h, w] are from peaks on the blobs of `foreground` [batch, H, W]."""
    blurs = []
    for cells, size in zip(saliency.shape[1:], foreground.shape[1:], strict=True):
        centres = (torch.arange(cells, device=saliency.device) + 0.5) * size / cells - 0.5
        offsets = centres[:, None] - torch.arange(size, device=saliency.device)
        blurs.append((-((offsets / (window / 6)) ** 2) / 2).exp())
    peaks = (blurs[0] @ foreground @ blurs[1].T).flatten(1) ** 4 + 1e-12
    target = peaks / peaks.sum(dim=1, keepdim=True)
    return functional.kl_div(saliency.flatten(1).log_softmax(dim=1), target, reduction="batchmean")
