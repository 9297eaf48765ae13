"""Paper G's decoder (appendix B.2): pixels query slots, and a penalty keeps each pixel to one slot."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from compogen.models.mlp import mlp
from compogen.models.protocols import Decoded, Layout

OCTAVES = 8
# Activations (images x pixels x width) in one tile on a CPU, few enough to stay in its cache.
CPU_TILE = 2**19
ACCELERATOR_TILE = 2**26
# Above this many, the backward pass recomputes each tile instead of storing them all.
MOST_STORED = 2**25


@dataclass(frozen=True)
class CrossAttentionShape:
    """The defaults are the published sizes."""

    resolution: tuple[int, int]
    dim: int
    width: int = 180
    heads: int = 12
    head_dim: int = 43
    slot_hidden: int = 2064
    depth: int = 2
    channels: int = 3


class _Layer(nn.Module):
    def __init__(self, shape: CrossAttentionShape) -> None:
        super().__init__()
        inner = shape.heads * shape.head_dim
        self.heads, self.scale = shape.heads, shape.width**-0.5
        self.pixel_norm, self.slot_norm = nn.LayerNorm(shape.width), nn.LayerNorm(inner)
        self.query = nn.Linear(shape.width, inner, bias=False)
        self.key_and_value = nn.Linear(inner, 2 * inner, bias=False)
        self.output = nn.Linear(inner, shape.width)
        self.feed_forward = nn.Sequential(nn.LayerNorm(shape.width), mlp(shape.width, 2 * shape.width, shape.width))

    def _keys_and_values(self, slots: Tensor) -> tuple[Tensor, ...]:
        return self.key_and_value(self.slot_norm(slots)).unflatten(-1, (2, self.heads, -1)).unbind(-3)

    def fold(self, slots: Tensor) -> tuple[Tensor, Tensor]:
        """Keys and values [batch, slots x heads, width] that have absorbed the query and output projections.

        There are far fewer slots than pixels, so projecting the slots instead is nearly free.
        """
        keys, values = self._keys_and_values(slots)
        keys = torch.einsum("bkhd,hdw->bkhw", keys * self.scale, self.query.weight.unflatten(0, (self.heads, -1)))
        values = torch.einsum("bkhd,whd->bkhw", values, self.output.weight.unflatten(1, (self.heads, -1)))
        # Each head's attention sums to one, so the bias can ride on the values.
        return keys.flatten(1, 2), (values + self.output.bias / self.heads).flatten(1, 2)

    def forward(self, pixels: Tensor, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """New pixel states, and attention [batch, slots, pixel] summed over heads. `pixels` may lack a batch axis."""
        attention = (keys @ self.pixel_norm(pixels).mT).unflatten(1, (-1, self.heads)).softmax(dim=1)
        pixels = torch.baddbmm(pixels, attention.flatten(1, 2).mT, values)
        return pixels + self.feed_forward(pixels), attention.sum(dim=2)

    def plain(self, pixels: Tensor, slots: Tensor) -> tuple[Tensor, Tensor]:
        keys, values = self._keys_and_values(slots)
        queries = self.query(self.pixel_norm(pixels)).unflatten(-1, (self.heads, -1))
        attention = (torch.einsum("bphd,bkhd->bhpk", queries, keys) * self.scale).softmax(dim=-1)
        pixels = pixels + self.output(torch.einsum("bhpk,bkhd->bphd", attention, values).flatten(2))
        return pixels + self.feed_forward(pixels), attention.sum(dim=1).mT


class CrossAttentionDecoder(nn.Module):
    """Calling it runs the folded, tiled form. `plain` is the textbook form with the same weights."""

    coordinates: Tensor

    def __init__(self, shape: CrossAttentionShape, layout: Layout | None = None) -> None:
        """It treats all slots alike, so it has a `layout` only if its encoder gives the latent one."""
        super().__init__()
        self.shape, self.layout = shape, layout
        grid = torch.cartesian_prod(*(torch.linspace(0, 1, size) for size in shape.resolution))
        angles = (grid[..., None] * torch.pi * 2 ** torch.arange(OCTAVES)).flatten(1)
        self.register_buffer("coordinates", torch.cat([angles.sin(), angles.cos()], dim=1), persistent=False)
        self.embed_pixels = mlp(4 * OCTAVES, 2 * shape.width, shape.width)
        self.embed_slots = mlp(shape.dim, shape.slot_hidden, shape.heads * shape.head_dim)
        self._layers = [_Layer(shape) for _ in range(shape.depth)]
        self.layers = nn.ModuleList(self._layers)
        self.head = nn.Sequential(nn.LayerNorm(shape.width), mlp(*[shape.width] * 3, shape.channels))

    def _tile(self, states: Tensor, folded: list[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
        attentions = []
        for layer, (keys, values) in zip(self._layers, folded, strict=True):
            states, attention = layer(states, keys, values)
            attentions.append(attention)
        return self.head(states).mT, torch.stack(attentions).mean(dim=0)

    def forward(self, latent: Tensor, pixels: Tensor | None = None) -> Decoded:
        queries = self.embed_pixels(self.coordinates if pixels is None else self.coordinates[pixels])
        slots = self.embed_slots(latent)
        folded = [layer.fold(slots) for layer in self._layers]
        per_pixel = len(latent) * self.shape.width
        tile = max(64, (CPU_TILE if latent.device.type == "cpu" else ACCELERATOR_TILE) // per_pixel)
        recompute = torch.is_grad_enabled() and per_pixel * len(queries) > MOST_STORED
        tiles = [
            checkpoint(self._tile, part, folded, use_reentrant=False) if recompute else self._tile(part, folded)
            for part in queries.split(tile)
        ]
        values, attention = (torch.cat(parts, dim=2) for parts in zip(*tiles, strict=True))
        return self._result(values, attention, whole=pixels is None)

    def plain(self, latent: Tensor) -> Decoded:
        states = self.embed_pixels(self.coordinates.expand(len(latent), -1, -1))
        slots = self.embed_slots(latent)
        attentions = []
        for layer in self._layers:
            states, attention = layer.plain(states, slots)
            attentions.append(attention)
        return self._result(self.head(states).mT, torch.stack(attentions).mean(dim=0), whole=True)

    def _result(self, values: Tensor, attention: Tensor, whole: bool) -> Decoded:
        masks = attention / self.shape.heads
        if whole:
            values, masks = (part.unflatten(2, self.shape.resolution) for part in (values, masks))
        return Decoded(values, masks, attention_overlap(attention))


def attention_overlap(attention: Tensor) -> Tensor:
    """The mean over pixels of the sum over slot pairs j < k of A[j] A[k], for A shaped [batch, slots, pixel]."""
    return (attention.sum(dim=1).square() - attention.square().sum(dim=1)).mean() / 2
