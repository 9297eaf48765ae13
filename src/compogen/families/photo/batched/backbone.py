"""The backbone in half precision. transformers' own layers cannot mask padding in all of its versions."""

import math
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils.rnn import pad_sequence

from compogen.families.photo.backbone import KEY_WEIGHT, Backbone, Grid, Patches, attention_weights, projection
from compogen.families.photo.batched.layout import Layout
from compogen.support.errors import CompogenError
from compogen.training.devices import mixed_precision

KEPT_GRIDS = 256
# cuDNN's attention would compile a kernel for each new shape.
KERNELS = [SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class Tiles(NamedTuple):
    """A picture, cut into patches, on the device."""

    pixels: Tensor  # uint8 [patch, value]
    places: Tensor  # [token, dim]: the tokens, less what the pixels add
    grid: Grid


def uploaded(values: np.ndarray, device: torch.device) -> Tensor:
    """Without waiting for the batch that the device is working on."""
    staged = torch.empty(values.shape, dtype=torch.uint8, pin_memory=device.type == "cuda")
    staged.numpy()[:] = values
    return staged.to(device, non_blocking=True)


class BatchedBackbone:
    def __init__(self, backbone: Backbone) -> None:
        self._base, self._model, self._device = backbone.base, backbone.base.model, backbone.device
        self._places = lru_cache(KEPT_GRIDS)(partial(_places, self._model.embeddings, self._base.patch))
        names = ("q_proj", "query"), ("k_proj", "key"), ("v_proj", "value"), ("o_proj", "dense")
        self._projections = [[projection(layer, *pair) for pair in names] for layer in self._model.encoder.layer]

    def tiles(self, picture: Image.Image, grid: Grid, shown: Tensor | None = None) -> Tiles:
        """Of only the patches `shown` [row, column], which then count as one row."""
        side, places = self._base.patch, self._places(grid)
        pixels = np.asarray(picture.resize((grid[1] * side, grid[0] * side), Image.Resampling.BICUBIC))
        pixels = pixels.reshape(grid[0], side, grid[1], -1).swapaxes(1, 2).reshape(grid[0] * grid[1], -1)
        if shown is not None:
            kept = np.pad(shown.numpy().ravel(), (len(places) - len(pixels), 0), constant_values=True)
            pixels = pixels[shown.numpy().ravel()]
            places, grid = places[torch.from_numpy(np.flatnonzero(kept))], (1, len(pixels))
        return Tiles(uploaded(pixels, self._device), places, grid)

    def patches(self, tiles: list[Tiles], layout: Layout) -> Patches:
        """As `Backbone.patches`, with a first axis of pictures, and with the features listed [picture, patch, dim]."""
        weights, count = attention_weights(len(self._projections)), layout.real.shape[1]
        final, seen = self._through(tiles, layout, set(weights))
        likeness = final.new_zeros(len(tiles), count, count)
        padding = torch.where(layout.real, 0, -torch.inf)[:, None, None]
        for index, (queries, keys) in seen.items():
            queries, keys = self._by_head(queries), self._by_head(keys[:, -count:])
            logits = queries / math.sqrt(keys.shape[3]) @ keys.mT + padding.to(keys.dtype)
            attention = logits.softmax(dim=3, dtype=torch.float32).mean(dim=1)
            roots = attention[:, -count:].sqrt()
            likeness.baddbmm_(roots, roots.mT, alpha=weights[index])
        keys = seen[max(seen)][1][:, -count:].float()
        keys = functional.normalize(keys - layout.mean(keys), dim=2)
        distances = (1 - likeness + KEY_WEIGHT * (1 - keys @ keys.mT)).clamp(min=0)
        distances.diagonal(dim1=1, dim2=2).zero_()
        parts = final[:, 0], final[:, -count:], distances, (layout.counts * attention[:, 0] + 1e-6).log()
        return Patches(*(part.half() for part in parts))

    def encode(self, tiles: list[Tiles], layout: Layout) -> tuple[Tensor, Tensor]:
        final = self._through(tiles, layout, set())[0].half()
        return final[:, 0], final[:, final.shape[1] - layout.real.shape[1] :]

    def _through(
        self, tiles: list[Tiles], layout: Layout, watched: set[int]
    ) -> tuple[Tensor, dict[int, tuple[Tensor, Tensor]]]:
        """The final tokens, and the queries and keys of the `watched` layers."""
        tokens, seen = pad_sequence([one.places for one in tiles], batch_first=True), {}
        pixels = pad_sequence([one.pixels for one in tiles], batch_first=True).unflatten(2, (-1, 3))
        pixels = (pixels / 255 - self._base.mean.flatten()) / self._base.deviation.flatten()
        special, first = tokens.shape[1] - pixels.shape[1], self._model.embeddings.patch_embeddings.projection
        real = functional.pad(layout.real, (special, 0), value=True)[:, None, None]
        with mixed_precision(self._device, torch.float16), sdpa_kernel(KERNELS):
            weight = first.weight.permute(0, 2, 3, 1).flatten(1)
            tokens[:, special:] += functional.linear(pixels.flatten(2), weight, first.bias)
            for index, (layer, (*inward, outward)) in enumerate(
                zip(self._model.encoder.layer, self._projections, strict=True)
            ):
                normed = layer.norm1(tokens)
                queries, keys, values = (part(normed) for part in inward)
                if index in watched:
                    seen[index] = queries, keys
                mixed = functional.scaled_dot_product_attention(
                    self._by_head(queries), self._by_head(keys), self._by_head(values), real
                )
                tokens.addcmul_(outward(mixed.transpose(1, 2).flatten(2)), layer.layer_scale1.lambda1)
                tokens.addcmul_(layer.mlp(layer.norm2(tokens)), layer.layer_scale2.lambda1)
        if not tokens.isfinite().all():
            raise CompogenError(f"{self._base.name} overflows in half precision. Set COMPOGEN_FLOAT32=1.")
        return self._model.layernorm(tokens), seen

    def _by_head(self, tokens: Tensor) -> Tensor:
        return tokens.unflatten(2, (self._model.config.num_attention_heads, -1)).transpose(1, 2)


def _places(embeddings: Any, side: int, grid: Grid) -> Tensor:
    like = torch.empty(1, 1 + grid[0] * grid[1], embeddings.cls_token.shape[2], device="meta")
    places = embeddings.interpolate_pos_encoding(like, grid[0] * side, grid[1] * side)[0]
    registers = getattr(embeddings, "register_tokens", places[None, :0])[0]
    return torch.cat([embeddings.cls_token[0] + places[:1], registers, places[1:]])
