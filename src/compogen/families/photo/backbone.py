"""What a frozen DINOv2 sees in a picture of any shape. Nothing is padded or cropped."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from compogen.families.photo.config import BACKBONE, PatchesConfig
from compogen.nn.kernels import EXACT, Kernel, accelerate, fastest
from compogen.nn.pretrained import PretrainedBackbone
from compogen.support.errors import CompogenError

Grid = tuple[int, int]
# By layer, counted from the last. Patches of one object attend to the same places in these, even beside its twin.
ATTENTION_WEIGHTS = {1: 0.5, 2: 0.25, 4: 0.25}
KEY_WEIGHT = 0.15  # attention spills over an object's edge, and the last keys do less


class Patches(NamedTuple):
    """In half precision, so that they are the same from the cache as from the backbone."""

    summary: Tensor  # [dim], the class token
    features: Tensor  # [row, column, dim]
    distances: Tensor  # [patch, patch], near 0 within an object
    attention: Tensor  # [patch], the log of the class token's attention over an even share

    @property
    def grid(self) -> Grid:
        return self.features.shape[0], self.features.shape[1]


def grid_of(picture: Image.Image, patches: float) -> Grid:
    """About that many patches, as nearly square as they can be."""
    scale = math.sqrt(patches / (picture.width * picture.height))
    rows, columns = (max(2, min(round(patches / 2), round(side * scale))) for side in picture.size[::-1])
    return rows, columns


def scene_grid(picture: Image.Image, config: PatchesConfig) -> Grid:
    return grid_of(picture, min(config.most, max(config.fewest, picture.width * picture.height / config.side**2)))


class Backbone:
    """Several threads may call it at once. Its results are on the CPU."""

    def __init__(self, name: str, device: torch.device, kernels: tuple[Kernel, ...] = EXACT) -> None:
        try:
            self.base = PretrainedBackbone(name, (1, 1)).to(device)
        except CompogenError as error:
            raise CompogenError(
                f"{error} Without a network, run `hf download {BACKBONE} --local-dir DIR` on another machine, "
                "copy that folder here, and give it with --backbone DIR, or as `backbone` in a run's config.yaml."
            ) from error
        self._model, self.device = self.base.model, device
        if not (kind := self._model.config.model_type).startswith("dinov2"):
            raise CompogenError(f"{name} is a {kind} model, and photographs need a DINOv2. Give another --backbone.")
        self.width, self.fingerprint = self.base.width, bytes(self.base.digest.tolist())
        self._arguments, kernel = (name, device, kernels), fastest(kernels) if device.type == "cpu" else EXACT[0]
        self.precision = "float32" if kernel in EXACT else kernel.__name__
        accelerate(self._model.encoder, kernels)

    def __reduce__(self) -> tuple[Any, ...]:
        """Its kernels belong to this processor, and cannot be pickled."""
        return Backbone, self._arguments

    def require_weights(self, stored: Tensor) -> None:
        """`stored` is the `base.digest` that a run kept."""
        if bytes(stored.tolist()) != self.fingerprint:
            raise CompogenError(
                f"The weights of {self.base.name} are not those that this run was trained on. Restore them."
            )

    @torch.no_grad()
    def patches(self, picture: Image.Image, grid: Grid) -> Patches:
        tokens, count, layers = self._embed(picture, grid), grid[0] * grid[1], self._model.encoder.layer
        likeness = tokens.new_zeros(count, count)
        weights = attention_weights(len(layers))
        for index, layer in enumerate(layers):
            if weight := weights.get(index):
                normed = layer.norm1(tokens[0])
                keys = projection(layer, "k_proj", "key")(normed[-count:])
                attention = self._attention(projection(layer, "q_proj", "query")(normed), keys)
                roots = attention[-count:].sqrt()
                likeness += weight * roots @ roots.T  # Bhattacharyya's coefficient
            tokens = _through(layer, tokens)
        keys = functional.normalize(keys - keys.mean(dim=0), dim=1)
        distances = (1 - likeness + KEY_WEIGHT * (1 - keys @ keys.T)).clamp(min=0).fill_diagonal_(0)
        final = self._model.layernorm(tokens[0])
        parts = final[0], final[-count:].unflatten(0, grid), distances, (count * attention[0] + 1e-6).log()
        return Patches(*(part.half().cpu() for part in parts))

    @torch.no_grad()
    def encode(self, picture: Image.Image, grid: Grid, shown: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The class token [dim] and the patches' features [patch, dim], of only the patches `shown` [row, column]."""
        tokens = self._embed(picture, grid)
        special = tokens.shape[1] - grid[0] * grid[1]
        if shown is not None:
            tokens = tokens[:, functional.pad(shown.flatten(), (special, 0), value=True).to(self.device)]
        for layer in self._model.encoder.layer:
            tokens = _through(layer, tokens)
        final = self._model.layernorm(tokens[0]).half().float().cpu()
        return final[0], final[special:]

    def _embed(self, picture: Image.Image, grid: Grid) -> Tensor:
        size = grid[1] * self.base.patch, grid[0] * self.base.patch
        pixels = torch.from_numpy(np.array(picture.resize(size, Image.Resampling.BICUBIC))).to(self.device)
        return self._model.embeddings(((pixels.permute(2, 0, 1) / 255 - self.base.mean) / self.base.deviation)[None])

    def _attention(self, queries: Tensor, keys: Tensor) -> Tensor:
        """[token, patch], as a mean over the heads."""
        heads = self._model.config.num_attention_heads
        queries, keys = (part.unflatten(1, (heads, -1)).transpose(0, 1) for part in (queries, keys))
        return (queries @ keys.mT / math.sqrt(keys.shape[2])).softmax(dim=2).mean(dim=0)


def attention_weights(depth: int) -> dict[int, float]:
    """By the layer's index, with a sum of one."""
    weights = {depth - back: weight for back, weight in ATTENTION_WEIGHTS.items() if back <= depth}
    return {index: weight / sum(weights.values()) for index, weight in weights.items()}


def projection(layer: nn.Module, *names: str) -> nn.Module:
    """Its name differs between versions of transformers."""
    return next(module for name, module in layer.named_modules() if name.rpartition(".")[2] in names)


def _through(layer: nn.Module, tokens: Tensor) -> Tensor:
    result = layer(tokens)
    return result[0] if isinstance(result, tuple) else result
