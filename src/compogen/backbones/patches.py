"""What a frozen DINOv2 sees in an image of any shape. Nothing is padded or cropped."""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from compogen.backbones.dinov2 import Dinov2, Grid, Seen
from compogen.backbones.kernels import EXACT, Kernel, accelerate, fastest
from compogen.support.devices import mixed_precision, without_cudnn
from compogen.support.errors import CompogenError
from compogen.support.threads import Gatherer

Item = TypeVar("Item")
Result = TypeVar("Result")
BACKBONE = "facebook/dinov2-with-registers-small"
MOST_PAIRS = 2**25  # of patches in a batch, which then takes about 2 GB


class Patches(NamedTuple):
    """In half precision, so that they are the same from the cache as from the backbone."""

    summary: Tensor  # [dim], the class token
    features: Tensor  # [row, column, dim]
    distances: Tensor  # [patch, patch], near 0 within an object
    attention: Tensor  # [patch], the log of the class token's attention over an even share
    earlier: Tensor  # [patch, block x dim], the tokens that enter some earlier blocks

    @property
    def grid(self) -> Grid:
        return self.features.shape[-3], self.features.shape[-2]

    def on_cpu(self) -> "Patches":
        return Patches(*(part.cpu() for part in self))


def grid_of(image: Image.Image, patches: float) -> Grid:
    """About that many patches, as nearly square as they can be."""
    scale = math.sqrt(patches / (image.width * image.height))
    rows, columns = (max(2, min(round(patches / 2), round(side * scale))) for side in image.size[::-1])
    return rows, columns


class Backbone:
    """Several threads may call it at once. On a GPU, images of one shape share a batch."""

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
        self.weights = self.base.weights
        self._arguments = self.weights.source, device, kernels
        kernel = fastest(kernels) if device.type == "cpu" else EXACT[0]
        self.precision = "float32" if kernel in EXACT else kernel.__name__
        self._gather = None if device.type == "cpu" else Gatherer()
        accelerate(self.base, kernels)

    def __reduce__(self) -> tuple[Any, ...]:
        """Its kernels belong to this processor, and cannot be pickled."""
        return Backbone, self._arguments

    def batched(self, work: Callable[..., list[Result]], item: Item, grid: Grid, *settings: Hashable) -> Result:
        """This item's part of `work(items, grid, *settings)`."""
        if self._gather is None:
            with torch.no_grad():
                return work([item], grid, *settings)[0]
        return self._gather(_in_batches, item, work, grid, *settings)

    def patches(
        self, image: Image.Image, grid: Grid, weights: tuple[float, ...], keys: float, earlier: tuple[int, ...] = ()
    ) -> Patches:
        """On its device. Blocks are counted from the last, which is 1.

        Args:
            weights: Of each block's attention in the distances, from the last block backwards.
            keys: The weight of the last block's keys in them.
            earlier: The blocks whose tokens are kept.
        """
        return self.batched(self.patches_of, self.pixels(image, grid), grid, weights, keys, earlier)

    def encode(self, image: Image.Image, grid: Grid, shown: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The class token [dim] and the patches' features [patch, dim] on the CPU, of only the patches `shown`."""
        kept = torch.arange(math.prod(grid)) if shown is None else shown.flatten().nonzero()[:, 0]
        final = self.batched(self._encode, (self.pixels(image, grid)[kept], kept, grid), (1, len(kept)))
        return final[0], final[len(self.base.special) :]

    def pixels(self, image: Image.Image, grid: Grid) -> Tensor:
        side = self.base.patch
        pixels = np.array(image.resize((grid[1] * side, grid[0] * side), Image.Resampling.BICUBIC))
        return torch.from_numpy(pixels.reshape(grid[0], side, grid[1], -1).swapaxes(1, 2).reshape(math.prod(grid), -1))

    def _encode(self, items: list[tuple[Tensor, Tensor, Grid]], _: Grid) -> list[Tensor]:
        special = len(self.base.special)
        places = [self.base.places(grid)[[*range(special), *(kept + special).tolist()]] for _, kept, grid in items]
        return list(self._through([item[0] for item in items], torch.stack(places))[0].half().float().cpu())

    def patches_of(
        self,
        pixels: Sequence[Tensor],
        grid: Grid,
        weights: tuple[float, ...],
        key_weight: float,
        earlier: tuple[int, ...],
    ) -> list[Patches]:
        """`patches` of a batch, from the `pixels` of each image."""
        count, depth = math.prod(grid), len(self.base.blocks)
        shares = {depth - back: weight for back, weight in enumerate(weights[:depth], start=1) if weight}
        kept = [max(0, depth - back) for back in earlier]
        final, seen = self._through(pixels, self.base.places(grid), [*shares, *kept])
        likeness = final.new_zeros(len(pixels), count, count, dtype=torch.float32)
        for index in sorted(shares):
            queries, keys = seen[index].queries.float(), seen[index].keys[:, :, -count:].float()
            heads = zip((queries / math.sqrt(keys.shape[3])).unbind(1), keys.unbind(1), strict=True)
            # One head's fit in a processor's cache.
            attention = reduce(Tensor.add_, ((one @ other.mT).softmax(dim=2) for one, other in heads)) / keys.shape[1]
            roots = attention[:, -count:].sqrt()
            likeness.baddbmm_(
                roots, roots.mT, alpha=shares[index] / sum(shares.values())
            )  # Bhattacharyya's coefficient
        keys = keys.transpose(1, 2).flatten(2)
        keys = functional.normalize(keys - keys.mean(dim=1, keepdim=True), dim=2)
        distances = (1 - likeness + key_weight * (1 - keys @ keys.mT)).clamp(min=0)
        distances.diagonal(dim1=1, dim2=2).zero_()
        tokens = torch.cat([final[..., :0], *(seen[index].tokens for index in kept)], dim=2)[:, -count:]
        salience = (count * attention[:, 0] + 1e-6).log()
        parts = final[:, 0], final[:, -count:].unflatten(1, grid), distances, salience, tokens
        return [Patches(*one) for one in zip(*(part.half() for part in parts), strict=True)]

    def _through(
        self, pixels: Sequence[Tensor], places: Tensor, watched: Sequence[int] = ()
    ) -> tuple[Tensor, dict[int, Seen]]:
        batch = torch.stack([*pixels]).to(self.device)
        if self.device.type != "cuda":
            return self.base(batch, places, watched)
        # cuDNN's attention would compile a kernel for each new shape.
        with (
            mixed_precision(self.device, torch.float16),
            sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]),
        ):
            final, seen = self.base(batch, places, watched)
        if not final.isfinite().all():
            raise CompogenError(f"{self.base.name} overflows in half precision. Set COMPOGEN_FLOAT32=1.")
        return final, seen


@torch.no_grad()
@without_cudnn()
def _in_batches(items: list[Item], work: Callable[..., list[Result]], grid: Grid, *settings: Hashable) -> list[Result]:
    most = max(1, MOST_PAIRS // math.prod(grid) ** 2)
    return [one for start in range(0, len(items), most) for one in work(items[start : start + most], grid, *settings)]
