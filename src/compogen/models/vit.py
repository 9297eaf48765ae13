"""A Vision Transformer, trained from scratch."""

import torch
from torch import Tensor, nn


class ViT(nn.Module):
    """Maps images to a grid of tokens [batch, h, w, width]."""

    def __init__(
        self, resolution: tuple[int, int], patch: int, width: int, depth: int, heads: int, expansion: int = 4
    ) -> None:
        super().__init__()
        self.width = width
        self.grid = resolution[0] // patch, resolution[1] // patch
        self.embed = nn.Conv2d(3, width, patch, stride=patch)
        self.places = nn.Parameter(0.1 * torch.randn(self.grid[0] * self.grid[1], width))
        self.blocks = nn.Sequential(
            *(
                nn.TransformerEncoderLayer(
                    width, heads, expansion * width, dropout=0.0, activation="gelu", batch_first=True, norm_first=True
                )
                for _ in range(depth)
            )
        )
        self.norm = nn.LayerNorm(width)

    def forward(self, images: Tensor) -> Tensor:
        tokens = self.embed(4 * images - 2).flatten(2).mT + self.places
        return self.norm(self.blocks(tokens)).unflatten(1, self.grid)
