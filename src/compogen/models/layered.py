"""Our layered decoder: a background, and objects that are each a position and an appearance."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from compogen.models.mlp import mlp
from compogen.models.protocols import Decoded, Layout
from compogen.models.windows import paste

# Positions are stored as this many units across the image, so that they vary about as much as appearances do.
POSITION_UNITS = 8.0
GAIN = 3.0  # makes up for the sigmoid's shallow slope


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

    @property
    def layout(self) -> Layout:
        return Layout(roles=("background",) + ("object",) * (self.slots - 1), position=(0, 1))

    def join(self, background: Tensor, positions: Tensor, appearances: Tensor) -> Tensor:
        first = functional.pad(background[:, None], (self.dim - self.background_dim, 0))
        others = functional.pad(torch.cat([positions, appearances], dim=-1), (0, self.background_dim))
        return torch.cat([first, others], dim=1)

    def split(self, latent: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return latent[:, 0, -self.background_dim :], latent[:, 1:, :2], latent[:, 1:, 2 : -self.background_dim]


def backdrop_painter(shape: LayeredShape) -> nn.Module:
    """From a background code to an image, less 0.5. It is too narrow to paint objects as well."""
    size = 3 * shape.resolution[0] * shape.resolution[1]
    return nn.Sequential(mlp(shape.background_dim, 64, 64, size), nn.Unflatten(1, (3, *shape.resolution)))


class LayeredDecoder(nn.Module):
    """Paints each object on a small RGBA canvas and lays it over the background. Its penalty is the area covered."""

    def __init__(self, shape: LayeredShape, hidden: int) -> None:
        super().__init__()
        self.shape = shape
        self.layout = shape.layout
        self.backdrop = backdrop_painter(shape)
        self.canvas = mlp(shape.appearance_dim, hidden, hidden, 4 * shape.window**2)

    def forward(self, latent: Tensor, pixels: Tensor | None = None) -> Decoded:
        shape = self.shape
        background, positions, appearances = shape.split(latent)
        # Colours are bounded. Otherwise a faint layer of an impossible colour could fake an object on one background.
        rgba = (GAIN * self.canvas(appearances)).sigmoid().unflatten(2, (4, shape.window, shape.window))
        colour, alpha = rgba.split([3, 1], dim=2)
        canvases = torch.cat([colour * alpha, alpha], dim=2)
        layers = paste(canvases, positions * shape.pixels_per_unit, shape.resolution)

        values = self.backdrop(background) + 0.5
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
