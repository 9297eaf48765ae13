"""The scene encoder for a GPU. Its callers still hand it one picture each, and their pictures share a batch."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from compogen.backbones.kernels import EXACT, Kernel
from compogen.families.photo.backbone import Backbone, Grid, Patches, scene_grid
from compogen.families.photo.batched.backbone import BatchedBackbone, Tiles, uploaded
from compogen.families.photo.batched.foreground import foreground, likeness
from compogen.families.photo.batched.grouping import group, one_hot
from compogen.families.photo.batched.layout import Layout, batches
from compogen.families.photo.batched.search import BatchedSearch
from compogen.families.photo.config import PhotoConfig
from compogen.families.photo.encoder import (
    FAINT_SUBJECT,
    MASK_REACH,
    SUBJECT_FOREGROUND,
    Scene,
    SceneEncoder,
    is_blank,
)
from compogen.families.photo.search import CELL, search_pixels, winners
from compogen.support.cache import Tensors
from compogen.support.gathering import Gatherer
from compogen.support.threads import in_threads
from compogen.training.devices import batch_factor

Item = TypeVar("Item")
Result = TypeVar("Result")
PICTURES = 8  # in a batch for each `batch_factor`, if their frame has 32 x 32 patches. They take about 0.5 GB.
FEW_THREADS = 32


class _Request(NamedTuple):
    tiles: Tiles
    is_blank: bool = False
    pixels: Tensor | None = None  # for search, uint8 [pixel, 3]


def scene_encoder(config: PhotoConfig, device: torch.device, kernels: tuple[Kernel, ...] = EXACT) -> SceneEncoder:
    """The one that suits the device."""
    return (BatchedEncoder if device.type == "cuda" else SceneEncoder)(
        Backbone(config.backbone, device, kernels), config
    )


@dataclass(frozen=True)
class BatchedEncoder(SceneEncoder):
    _batched: BatchedBackbone = field(init=False)
    _gather: Gatherer = field(init=False, default_factory=Gatherer)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_batched", BatchedBackbone(self.backbone))

    def map(self, work: Callable[[Item], Result], items: Iterable[Item], small: bool = False) -> Iterator[Result]:
        return in_threads(work, items, 2 * PICTURES * batch_factor(self.backbone.device) if small else FEW_THREADS)

    def patches(self, picture: Image.Image) -> Patches:
        """Never cached, since reading them back would take longer."""
        tiles = self._batched.tiles(picture, scene_grid(picture, self.config.patches))
        return self._gather(self._in_batches, _Request(tiles), self._patches_of)

    def mask(self, scene: Scene, size: tuple[int, int]) -> np.ndarray:
        """CUDA's antialiasing cannot shrink a mask to a few pixels."""
        return scene.mask(size, self.backbone.device if size[0] * size[1] > scene.labels.numel() else "cpu")

    def _cached_bytes(self, patches: int) -> int:
        return patches * 4 * CELL**2

    def key(self, name: str, picture: Image.Image, *settings: object) -> str:
        return super().key(f"batched {name}", picture, *settings)

    def _encode(self, picture: Image.Image, grid: Grid, shown: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return self._gather(self._in_batches, _Request(self._batched.tiles(picture, grid, shown)), self._tokens_of)

    def _find(self, picture: Image.Image, search: bool) -> Tensors:
        grid, pixels = scene_grid(picture, self.config.patches), None
        if search:
            pixels = search_pixels(picture, (CELL * grid[0], CELL * grid[1])).reshape(-1, 3)
        on_device = None if pixels is None else uploaded(pixels, self.backbone.device)
        request = _Request(self._batched.tiles(picture, grid), is_blank(picture), on_device)
        return self._gather(self._in_batches, request, self._scenes_of, search)

    @torch.no_grad()
    def _in_batches(self, requests: list[_Request], work: Callable[..., list[Result]], *settings: bool) -> list[Result]:
        device, results = self.backbone.device, dict[int, Result]()
        for places in batches([one.tiles.grid for one in requests], PICTURES * batch_factor(device) * 32**4):
            batch = [requests[place] for place in places]
            layout = Layout([one.tiles.grid for one in batch], device)
            results.update(zip(places, work(batch, layout, *settings), strict=True))
        return [results[place] for place in range(len(requests))]

    def _patches_of(self, requests: list[_Request], layout: Layout) -> list[Patches]:
        found = _downloaded(*self._batched.patches([one.tiles for one in requests], layout))
        return [
            Patches(*_own(summary, features[:count].reshape(*grid, -1), distances[:count, :count], attention[:count]))
            for (summary, features, distances, attention), grid in zip(found, layout.grids, strict=True)
            for count in [grid[0] * grid[1]]
        ]

    def _tokens_of(self, requests: list[_Request], layout: Layout) -> list[tuple[Tensor, Tensor]]:
        found = _downloaded(*map(Tensor.float, self._batched.encode([one.tiles for one in requests], layout)))
        return [
            (_own(summary)[0], _own(features[: rows * columns])[0])
            for (summary, features), (rows, columns) in zip(found, layout.grids, strict=True)
        ]

    def _scenes_of(self, requests: list[_Request], layout: Layout, search: bool) -> list[Tensors]:
        patches, fine = self._batched.patches([one.tiles for one in requests], layout), layout.finer(CELL)
        regions, subject = (
            functional.interpolate(layout.framed(masks), fine.frame, mode="bilinear")
            for masks in self._guesses(requests, patches, layout)
        )
        if search:
            pixels = pad_sequence([one.pixels for one in requests if one.pixels is not None], batch_first=True)
            fitted = BatchedSearch(pixels, fine, self.config.search)
            regions, subject = fitted.smoothed(fitted(regions)), fitted(subject)
        labels, is_subject = (winners(regions) * fine.inside[:, 0]).flatten(1), winners(subject) > 0
        masks = one_hot(labels, regions.shape[1])
        used = masks.any(dim=2)
        used[:, 0] = True
        labels = (used.cumsum(dim=1) - 1).byte().gather(1, labels.long()).view_as(is_subject)
        masks = torch.cat([masks.view_as(regions), is_subject[:, None]], dim=1)
        weights = layout.listed(functional.avg_pool2d(masks.float(), CELL) + 1e-8)
        codes = weights / weights.sum(dim=2, keepdim=True) @ patches.features.float()
        views = torch.stack([patches.summary.float(), codes[:, -1]], dim=1)
        scenes = []
        for (height, width), one in zip(fine.grids, _downloaded(labels, codes, used, is_subject, views), strict=True):
            parts = _own(one[0][:height, :width], one[1][:-1][one[2]], one[3][:height, :width], one[4])
            scenes.append(dict(zip(("labels", "slots", "subject", "views"), parts, strict=True)))
        return scenes

    def _guesses(self, requests: list[_Request], patches: Patches, layout: Layout) -> tuple[Tensor, Tensor]:
        """Soft masks [picture, slot, patch] of the regions, and of the background and the subject."""
        device = self.backbone.device
        shows = torch.tensor([[not one.is_blank] for one in requests], device=device)
        front = foreground(patches, layout, None if self.head is None else self.head.to(device))
        labels = group(patches, layout, front, self.config.slots, self.config.grouping) * shows
        regions = one_hot(labels, int(labels.max()) + 1).float() @ likeness(patches, layout, MASK_REACH).mT
        subject = shows & (front > (FAINT_SUBJECT * front.amax(dim=1, keepdim=True)).clamp(max=SUBJECT_FOREGROUND))
        return regions, torch.stack([~subject, subject], dim=1).float()


def _downloaded(*parts: Tensor) -> Iterator[tuple[np.ndarray, ...]]:
    """Picture by picture. They are cut up in NumPy, since each call of torch lets all other threads go first."""
    return zip(*(part.cpu().numpy() for part in parts), strict=True)


def _own(*arrays: np.ndarray) -> list[Tensor]:
    """Copies, which do not keep their whole batch alive."""
    return [torch.from_numpy(array.copy()) for array in arrays]
