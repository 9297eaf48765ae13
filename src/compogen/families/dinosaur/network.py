"""From patch features to slots, and back."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from compogen.families.dinosaur.config import DinosaurConfig
from compogen.nn.mlp import mlp
from compogen.nn.slot_encoders import SlotAttention


class Dinosaur(nn.Module):
    def __init__(self, width: int, config: DinosaurConfig) -> None:
        super().__init__()
        dim, hidden = config.dim, config.decoder.hidden
        self.encoder = nn.Sequential(
            nn.LayerNorm(width),
            mlp(width, width, dim, activation=nn.ReLU),
            SlotAttention(dim, config.slots, config.iterations),
        )
        self.places = nn.Parameter(0.02 * torch.randn(config.grid**2, dim))
        self.decoder = mlp(dim, *[hidden] * config.decoder.depth, width + 1, activation=nn.ReLU)

    def decode(self, slots: Tensor) -> tuple[Tensor, Tensor]:
        """Features [batch, patch, width] and masks [batch, slot, patch], from one MLP on each slot at each place.

        Its first and last layers are linear, so they run before the slots are spread and after they are mixed.
        """
        first, *middle, last = self.decoder
        hidden = first(slots)[:, :, None] + functional.linear(self.places, first.get_parameter("weight"))
        for layer in middle:
            hidden = layer(hidden)
        weight, bias = last.get_parameter("weight"), last.get_parameter("bias")
        masks = (hidden @ weight[-1] + bias[-1]).softmax(dim=1)
        return functional.linear((masks[..., None] * hidden).sum(dim=1), weight[:-1], bias[:-1]), masks
