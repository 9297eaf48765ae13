"""What a frozen DINOv2 sees in a picture of any shape. Nothing is padded or cropped."""

import math
from collections.abc import Container
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from compogen.backbones.dinov2 import Dinov2
from compogen.backbones.kernels import EXACT, Kernel, accelerate, fastest
from compogen.families.photo.config import BACKBONE, PatchesConfig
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
            self.base = Dinov2(name).to(device)
        except CompogenError as error:
            if error.__cause__ is None:  # it was read, and does not suit
                raise
            raise CompogenError(
                f"{error} Without a network, run `hf download {BACKBONE} --local-dir DIR` on another machine, "
                "copy that folder here, and give it with --backbone DIR, or as `backbone` in a run's config.yaml."
            ) from error
        self.device, self.width, self.fingerprint = device, self.base.width, bytes(self.base.digest.tolist())
        self._arguments, kernel = (name, device, kernels), fastest(kernels) if device.type == "cpu" else EXACT[0]
        self.precision = "float32" if kernel in EXACT else kernel.__name__
        accelerate(self.base, kernels)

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
        count, weights = grid[0] * grid[1], attention_weights(len(self.base.blocks))
        final, seen = self._through(picture, grid, watched=weights)
        likeness = final.new_zeros(count, count)
        for index, (queries, keys) in seen.items():
            attention = (queries[0] / math.sqrt(keys.shape[3]) @ keys[0, :, -count:].mT).softmax(dim=2).mean(dim=0)
            roots = attention[-count:].sqrt()
            likeness.addmm_(roots, roots.T, alpha=weights[index])  # Bhattacharyya's coefficient
        keys = keys[0, :, -count:].transpose(0, 1).flatten(1)
        keys = functional.normalize(keys - keys.mean(dim=0), dim=1)
        distances = (1 - likeness + KEY_WEIGHT * (1 - keys @ keys.T)).clamp(min=0).fill_diagonal_(0)
        parts = final[0], final[-count:].unflatten(0, grid), distances, (count * attention[0] + 1e-6).log()
        return Patches(*(part.half().cpu() for part in parts))

    @torch.no_grad()
    def encode(self, picture: Image.Image, grid: Grid, shown: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The class token [dim] and the patches' features [patch, dim], of only the patches `shown` [row, column]."""
        final = self._through(picture, grid, shown)[0].half().float().cpu()
        return final[0], final[len(self.base.special) :]

    def tiles(self, picture: Image.Image, grid: Grid, shown: Tensor | None = None) -> tuple[np.ndarray, Tensor]:
        """The `pixels` and `places` that the network takes, of only the patches `shown`."""
        side, places = self.base.patch, self.base.places(grid)
        pixels = np.array(picture.resize((grid[1] * side, grid[0] * side), Image.Resampling.BICUBIC))
        pixels = pixels.reshape(grid[0], side, grid[1], -1).swapaxes(1, 2).reshape(grid[0] * grid[1], -1)
        if shown is None:
            return pixels, places
        kept = np.pad(shown.numpy().ravel(), (len(self.base.special), 0), constant_values=True)
        return pixels[shown.numpy().ravel()], places[torch.from_numpy(np.flatnonzero(kept))]

    def _through(
        self, picture: Image.Image, grid: Grid, shown: Tensor | None = None, watched: Container[int] = ()
    ) -> tuple[Tensor, dict[int, tuple[Tensor, Tensor]]]:
        pixels, places = self.tiles(picture, grid, shown)
        final, seen = self.base(torch.from_numpy(pixels)[None].to(self.device), places, watched)
        return final[0], seen


def attention_weights(depth: int) -> dict[int, float]:
    """By the layer's index, with a sum of one."""
    weights = {depth - back: weight for back, weight in ATTENTION_WEIGHTS.items() if back <= depth}
    return {index: weight / sum(weights.values()) for index, weight in weights.items()}
