"""A Vision Transformer, trained from scratch."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from compogen.backbones.pretrained import PretrainedBackbone
from compogen.nn.mlp import PRE_NORM

FIRST_PLACES = 0.1  # the deviation at which position embeddings start


def _convolutional_stem(patch: int, width: int) -> nn.Module:
    """Overlapping patches, which cope with small shifts far sooner than the usual linear embedding."""
    last = 1 if patch % 2 else 2
    first = patch // last
    return nn.Sequential(nn.Conv2d(3, 16, first + 2, first, 1), nn.ReLU(), nn.Conv2d(16, width, last + 2, last, 1))


class Block(nn.TransformerEncoderLayer):
    """torch's pre-norm layer, less the copies around its attention, which take a quarter of a small model's step."""

    def forward(self, tokens: Tensor) -> Tensor:  # type: ignore[override]
        attention = self.self_attn
        packed = functional.linear(self.norm1(tokens), attention.in_proj_weight, attention.in_proj_bias)
        queries, keys, values = (
            part.transpose(1, 2) for part in packed.unflatten(-1, (3, attention.num_heads, -1)).unbind(2)
        )
        mixed = functional.scaled_dot_product_attention(queries, keys, values).transpose(1, 2).flatten(2)
        tokens = tokens + attention.out_proj(mixed)
        return tokens + self.linear2(functional.gelu(self.linear1(self.norm2(tokens))))


class ViT(nn.Module):
    """Maps images to a grid of tokens [batch, h, w, width]."""

    def __init__(
        self,
        resolution: tuple[int, int],
        patch: int,
        width: int,
        depth: int,
        heads: int,
        expansion: int = 4,
        stem: bool = False,
        places: float = FIRST_PLACES,
    ) -> None:
        super().__init__()
        self.width = width
        self.grid = resolution[0] // patch, resolution[1] // patch
        self.embed = _convolutional_stem(patch, width) if stem else nn.Conv2d(3, width, patch, stride=patch)
        self.places = nn.Parameter(places * torch.randn(self.grid[0] * self.grid[1], width))
        self.blocks = nn.Sequential(*(Block(width, heads, expansion * width, **PRE_NORM) for _ in range(depth)))
        self.norm = nn.LayerNorm(width)

    def forward(self, images: Tensor) -> Tensor:
        tokens = self.embed((4 * images - 2).contiguous(memory_format=torch.channels_last)).flatten(2).mT + self.places
        return self.norm(self.blocks(tokens)).unflatten(1, self.grid)


class PretrainedTokens(nn.Module):
    """A pretrained backbone in the place of a ViT. It takes images, or features that the backbone has already made."""

    def __init__(self, base: PretrainedBackbone, width: int, places: float = FIRST_PLACES) -> None:
        super().__init__()
        self.base, self.grid = base, base.grid
        self.project = nn.Linear(base.width, width)
        self.places = nn.Parameter(places * torch.randn(*base.grid, width))
        self.norm = nn.LayerNorm(width)

    def forward(self, inputs: Tensor) -> Tensor:
        features = self.base(inputs) if inputs.shape[1] == 3 else inputs
        return self.norm(self.project(features.permute(0, 2, 3, 1)) + self.places)
