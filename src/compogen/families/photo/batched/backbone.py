"""The backbone in half precision, on pictures of several shapes at once."""

import math
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils.rnn import pad_sequence

from compogen.families.photo.backbone import KEY_WEIGHT, Backbone, Grid, Patches, attention_weights
from compogen.families.photo.batched.layout import Layout
from compogen.support.errors import CompogenError
from compogen.training.devices import mixed_precision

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
        self._backbone, self._base, self._device = backbone, backbone.base, backbone.device

    def tiles(self, picture: Image.Image, grid: Grid, shown: Tensor | None = None) -> Tiles:
        """Of only the patches `shown` [row, column], which then count as one row."""
        pixels, places = self._backbone.tiles(picture, grid, shown)
        return Tiles(uploaded(pixels, self._device), places, grid if shown is None else (1, len(pixels)))

    def patches(self, tiles: list[Tiles], layout: Layout) -> Patches:
        """As `Backbone.patches`, with a first axis of pictures, and with the features listed [picture, patch, dim]."""
        weights, count = attention_weights(len(self._base.blocks)), layout.real.shape[1]
        final, seen = self._through(tiles, layout, set(weights))
        likeness = final.new_zeros(len(tiles), count, count)
        padding = torch.where(layout.real, 0, -torch.inf)[:, None, None]
        for index, (queries, keys) in seen.items():
            keys = keys[:, :, -count:]
            logits = queries / math.sqrt(keys.shape[3]) @ keys.mT + padding.to(keys.dtype)
            attention = logits.softmax(dim=3, dtype=torch.float32).mean(dim=1)
            roots = attention[:, -count:].sqrt()
            likeness.baddbmm_(roots, roots.mT, alpha=weights[index])
        keys = keys.transpose(1, 2).flatten(2).float()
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
        pixels = pad_sequence([one.pixels for one in tiles], batch_first=True)
        places = pad_sequence([one.places for one in tiles], batch_first=True)
        with mixed_precision(self._device, torch.float16), sdpa_kernel(KERNELS):
            final, seen = self._base(pixels, places, watched, layout.real)
        if not final.isfinite().all():
            raise CompogenError(f"{self._base.name} overflows in half precision. Set COMPOGEN_FLOAT32=1.")
        return final, seen
