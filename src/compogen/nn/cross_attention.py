"""Brady et al.'s decoder (appendix B.2): pixels query slots, and a penalty keeps each pixel to one slot."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from compogen.nn.layers import mlp
from compogen.nn.protocols import Decoded, Layout

OCTAVES = 8
# Activations (images x pixels x width) in one tile on a CPU, few enough to stay in its cache.
CPU_TILE = 2**19
ACCELERATOR_TILE = 2**26
# Above this many, the backward pass recomputes each tile instead of storing them all. Each takes about 70 bytes, and
# a card may fill a third of its memory.
MOST_STORED = 2**25
# Folding the first feed-forward layer pays on a CPU where it shortens each of its sums by this many products.
LEAST_SAVED = 64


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


class _Folded(NamedTuple):
    keys: Tensor  # [batch, slots x heads, width]
    values: Tensor  # the same
    weight: Tensor | None = None  # of the feed-forward network's first layer, with its norm's gain
    widened: Tensor | None = None  # the values through that weight, and then the layer's bias


def _centred(vectors: Tensor) -> Tensor:
    return vectors - vectors.mean(dim=-1, keepdim=True)


class _Known(torch.autograd.Function):
    """A value whose gradients by its `sources` have already been computed."""

    @staticmethod
    def forward(context: Any, value: Tensor, gradients: list[Tensor], *sources: Tensor) -> Tensor:
        context.gradients = gradients
        return value.clone()

    @staticmethod
    @once_differentiable
    def backward(context: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *(gradient * scale for gradient in context.gradients)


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

    def fold(self, slots: Tensor, first: bool = False) -> _Folded:
        """Keys and values that have absorbed the query and output projections.

        There are far fewer slots than pixels, so projecting the slots instead is nearly free. In the `first` layer the
        values absorb the feed-forward network's input weights too.
        """
        keys, values = self.key_and_value(self.slot_norm(slots)).unflatten(-1, (2, self.heads, -1)).unbind(-3)
        keys = torch.einsum("bkhd,hdw->bkhw", keys * self.scale, self.query.weight.unflatten(0, (self.heads, -1)))
        values = torch.einsum("bkhd,whd->bkhw", values, self.output.weight.unflatten(1, (self.heads, -1)))
        # Each head's attention sums to one, so the bias can ride on the values.
        keys, values = keys.flatten(1, 2), (values + self.output.bias / self.heads).flatten(1, 2)
        if not first:
            return _Folded(keys, values)
        norm, (widen, *_) = cast(Any, self.feed_forward)
        weight, bias = widen.weight * norm.weight, widen(norm.bias)
        values = _centred(values)
        widened = torch.cat([values @ weight.T, bias.expand(len(values), 1, -1)], dim=1)
        return _Folded(keys, values, weight, widened)

    def forward(self, pixels: Tensor, folded: _Folded) -> tuple[Tensor, Tensor]:
        """New pixel states, and attention [batch, slots, pixel] summed over heads. `pixels` may lack a batch axis."""
        logits = folded.keys @ self.pixel_norm(pixels).mT
        attention = logits.unflatten(1, (-1, self.heads)).softmax(dim=1)
        shares = attention.flatten(1, 2).mT
        norm, (widen, activation, narrow) = cast(Any, self.feed_forward)
        if folded.weight is None or folded.widened is None:
            states = torch.baddbmm(pixels, shares, folded.values)
            hidden = widen(norm(states))
        else:
            # A state is a query that all images share plus a mix of a few values, and so is its widened form, up to
            # the norm's scale. Only norms ever read a state, so its mean can go.
            pixels = _centred(pixels)
            states = torch.baddbmm(pixels, shares, folded.values)
            scale = (states.norm(dim=-1, keepdim=True).square() / states.shape[-1] + norm.eps).rsqrt()
            hidden = functional.pad(shares * scale, (0, 1), value=1.0) @ folded.widened
            hidden = hidden.addcmul(pixels @ folded.weight.T, scale)
        return states + narrow(activation(hidden)), attention.sum(dim=2)


class CrossAttentionDecoder(nn.Module):
    """The folded, tiled form. `benchmarks.plain.decode` is the textbook form, on the same weights."""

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

    def _fold(self, latent: Tensor) -> list[_Folded]:
        slots, width = self.embed_slots(latent), self.shape.width
        saved = width - latent.shape[1] * self.shape.heads - width // len(latent)
        further = latent.device.type == "cpu" and saved >= LEAST_SAVED
        return [layer.fold(slots, further and not index) for index, layer in enumerate(self._layers)]

    def _tile_size(self, latent: Tensor) -> int:
        activations = CPU_TILE if latent.device.type == "cpu" else ACCELERATOR_TILE
        return max(64, activations // (len(latent) * self.shape.width))

    def _tile(self, coordinates: Tensor, folded: list[_Folded]) -> tuple[Tensor, Tensor]:
        states, attentions = self.embed_pixels(coordinates), []
        for layer, part in zip(self._layers, folded, strict=True):
            states, attention = layer(states, part)
            attentions.append(attention)
        return self.head(states).mT, torch.stack(attentions).mean(dim=0)

    def forward(self, latent: Tensor, pixels: Tensor | None = None) -> Decoded:
        coordinates, folded = self.coordinates if pixels is None else self.coordinates[pixels], self._fold(latent)
        most = torch.cuda.get_device_properties(latent.device).total_memory // 200 if latent.is_cuda else MOST_STORED
        recompute = torch.is_grad_enabled() and len(latent) * len(coordinates) * self.shape.width > most
        tile = (
            partial(checkpoint, self._tile, use_reentrant=False, preserve_rng_state=False) if recompute else self._tile
        )
        tiles = [tile(part, folded) for part in coordinates.split(self._tile_size(latent))]
        values, attention = (torch.cat(parts, dim=2) for parts in zip(*tiles, strict=True))
        masks = attention / self.shape.heads
        if pixels is None:
            values, masks = (part.unflatten(2, self.shape.resolution) for part in (values, masks))
        return Decoded(values, masks, attention_overlap(attention))

    def loss(
        self,
        latent: Tensor,
        images: Tensor,
        pixels: Tensor | None = None,
        penalty_weight: Tensor | float = 0.0,
        summed: bool = False,
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The squared error on `images` plus the weighted penalty, and the `mse` and `penalty` alone, to log.

        The error is a mean, or if `summed` an estimate of each image's sum. Both terms add up over pixels, so each
        tile's gradient is taken while the tile is in the cache, and nothing is stored or recomputed. The price is that
        the result has no second derivative.
        """
        coordinates, targets = self.coordinates, images.flatten(2)
        if pixels is not None:
            coordinates, targets = coordinates[pixels], targets[..., pixels]
        folded, size = self._fold(latent), self._tile_size(latent)

        def of_tile(first: int, parts: list[_Folded]) -> Tensor:
            values, attention = self._tile(coordinates[first : first + size], parts)
            mse = functional.mse_loss(values, targets[..., first : first + size])
            penalty = attention_overlap(attention)
            total = mse * (images[0].numel() if summed else 1) + penalty_weight * penalty
            return torch.stack([total, mse, penalty]) * (values.shape[2] / len(coordinates))

        firsts = range(0, len(coordinates), size)
        sources = [part for layer in folded for part in layer if part is not None] + list(self.parameters())
        sources = [source for source in sources if source.requires_grad]
        if len(firsts) == 1 or not torch.is_grad_enabled() or not sources:
            sums = torch.stack([of_tile(first, folded) for first in firsts]).sum(dim=0)
            return sums[0], {"mse": sums[1].detach(), "penalty": sums[2].detach()}

        # Cut off from what made them, the folded parts collect every tile's gradient before passing it back once.
        cut: dict[Any, Any] = {part: part.detach().requires_grad_() for part in sources if not part.is_leaf}
        parts = [_Folded._make(cut.get(part, part) for part in layer) for layer in folded]
        leaves = [cut.get(source, source) for source in sources]
        sums = images.new_zeros(3)
        gradients: dict[Tensor, Tensor] = {}
        for first in firsts:
            terms = of_tile(first, parts)
            sums += terms.detach()
            with torch.autocast("cuda", enabled=False):
                found = torch.autograd.grad(terms[0], leaves, allow_unused=True)
            for source, gradient in zip(sources, found, strict=True):
                if gradient is not None:
                    gradients[source] = gradients[source] + gradient if source in gradients else gradient
        return _Known.apply(sums[0], list(gradients.values()), *gradients), {"mse": sums[1], "penalty": sums[2]}


def attention_overlap(attention: Tensor) -> Tensor:
    """The mean over pixels of the sum over slot pairs j < k of A[j] A[k], for A shaped [batch, slots, pixel]."""
    return (attention.sum(dim=1).square() - attention.square().sum(dim=1)).mean() / 2
