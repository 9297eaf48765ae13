"""From a picture to its masks and slots, with or without search."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from compogen.data.io.pictures import LONGEST_SIDE, reduced
from compogen.data.store.dataset import Dataset
from compogen.families.photo.backbone import Backbone, Grid, Patches, grid_of, scene_grid
from compogen.families.photo.config import PhotoConfig
from compogen.families.photo.decoder import Part, alone
from compogen.families.photo.foreground import foreground
from compogen.families.photo.grouping import group
from compogen.families.photo.search import CELL, MaskSearch, smoothed, winners
from compogen.support.cache import Tensors, cache_key, cached, require_room
from compogen.support.threads import in_threads

Item = TypeVar("Item")
Result = TypeVar("Result")
RECIPE = 1  # in every cache key: raise it when the same settings come to give other results
SIZED = 8  # pictures, from which the room for all is estimated
BLANK_CONTRAST = 3  # grey levels
MASK_REACH = 0.06  # the distance over which a patch takes on the slots of like patches
SUBJECT_FOREGROUND = 0.5
FAINT_SUBJECT = 0.7  # of a picture's highest foreground, so that it has a subject even where all is doubtful
CLOSE_UP_OUTLINE = 1.35  # patches that a subject touches, for each one that it would fill
SMALLEST_CLOSE_UP_PATCH = 5  # in the picture's pixels


@dataclass(frozen=True)
class Scene:
    """A picture taken apart. Its subject is the foreground as one: a rider with the horse."""

    labels: Tensor  # uint8 [H, W] in the picture's shape: 0 for the background, and no number skipped
    slots: Tensor  # [slot, dim], the mean features of each region
    subject: Tensor  # bool [H, W]
    views: Tensor  # [view, dim]: the class token, the subject's mean features, and after search the subject alone

    def mask(self, size: tuple[int, int], device: torch.device | str = "cpu") -> np.ndarray:
        """The labels at `size` = (H, W)."""
        scale = min(1, LONGEST_SIDE / max(size))
        smooth = [max(1, round(scale * side)) for side in size]
        regions = (self.labels.to(device) == torch.arange(len(self.slots), device=device)[:, None, None]).float()
        labels = winners(functional.interpolate(regions[None], smooth, mode="bilinear", antialias=True)[0])
        return np.array(Image.fromarray(labels.cpu().numpy()).resize(size[::-1], Image.Resampling.NEAREST))


def is_blank(picture: Image.Image) -> bool:
    """A few of its pixels nearly always settle it, and reading them all holds up every other thread."""
    parts = picture.resize((4, 4), Image.Resampling.NEAREST), picture
    return all(high - low <= BLANK_CONTRAST for part in parts for low, high in np.array(part.getextrema()))


@dataclass(frozen=True)
class SceneEncoder:
    backbone: Backbone
    config: PhotoConfig
    head: Tensor | None = None  # without one, each picture's foreground is guessed from that picture
    cache: Path | None = None

    def map(self, work: Callable[[Item], Result], items: Iterable[Item], small: bool = False) -> Iterator[Result]:
        """For `work` that calls this encoder, in as many threads as suit it. Hundreds may be held if `small`."""
        return in_threads(work, items)

    def patches(self, picture: Image.Image) -> Patches:
        grid = scene_grid(picture, self.config.patches)
        key = self.key("patches", picture, grid)
        return Patches(**cached(self.cache, key, lambda: self.backbone.patches(picture, grid)._asdict()))

    def require_room(self, dataset: Dataset, pictures: int) -> None:
        """In the cache, for that many of the dataset's."""
        if self.cache is not None:
            sampled = map(dataset.picture, np.linspace(0, len(dataset.frames) - 1, SIZED).astype(int).tolist())
            counts = [math.prod(scene_grid(picture, self.config.patches)) for picture in sampled]
            require_room(self.cache, pictures * sum(map(self._cached_bytes, counts)) / len(counts))

    def _cached_bytes(self, patches: int) -> int:
        """Features and distances in half precision, and two masks from before search and after it."""
        return patches * (2 * (self.backbone.width + patches) + 4 * CELL**2)

    def __call__(self, picture: Image.Image, search: bool) -> Scene:
        picture = reduced(picture)
        settings = self.config.model_dump_json(include={"slots", "patches", "grouping", "search"})
        head = b"" if self.head is None else self.head.numpy().tobytes()
        key = self.key("scene", picture, settings, head, search)
        return Scene(**cached(self.cache, key, lambda: self._take_apart(picture, search)))

    def without_close_up(self, picture: Image.Image) -> Scene:
        """After search, without the close-up that only a readout needs."""
        return Scene(**self._find(reduced(picture), search=True))

    def mask(self, scene: Scene, size: tuple[int, int]) -> np.ndarray:
        return scene.mask(size)

    def views(self, part: Part) -> Tensor:
        """Of a subject whose mask is known, as in `Scene`."""

        def compute() -> Tensors:
            grid = scene_grid(part.picture, self.config.patches)
            summary, features = self._encode(part.picture, grid)
            return {"views": torch.stack([summary, _pooled(torch.from_numpy(part.inside)[None], features, grid)[0]])}

        key = self.key("views", part.picture, part.mask.tobytes(), self.config.patches)
        return cached(self.cache, key, compute)["views"]

    def close_up(self, part: Part) -> Tensor:
        """The class token [dim] of the part alone. The backbone is given no patch that lies wholly outside it."""
        picture, mask = alone(part if part.inside.any() else Part.of(part.picture, np.ones((1, 1), dtype=bool)))
        cover = torch.from_numpy(np.array(mask)) / 255
        wanted = self.config.search.close_up
        most = min(3 * wanted, max(wanted / 4, cover.numel() / SMALLEST_CLOSE_UP_PATCH**2))
        grid = grid_of(picture, min(most, wanted / (CLOSE_UP_OUTLINE * float(cover.mean()))))
        shown = functional.adaptive_max_pool2d(cover[None], grid)[0] > 0.5
        key = self.key("close-up", picture, grid, shown.numpy().tobytes())
        return cached(self.cache, key, lambda: {"token": self._encode(picture, grid, shown)[0]})["token"]

    def key(self, name: str, picture: Image.Image, *settings: object) -> str:
        return cache_key(RECIPE, name, self.backbone.fingerprint, picture.size, picture.tobytes(), *settings)

    def _encode(self, picture: Image.Image, grid: Grid, shown: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return self.backbone.encode(picture, grid, shown)

    def _take_apart(self, picture: Image.Image, search: bool) -> Tensors:
        found = self._find(picture, search)
        if search:
            close_up = self.close_up(Part.of(picture, found["subject"].numpy()))
            found["views"] = torch.cat([found["views"], close_up[None]])
        return found

    def _find(self, picture: Image.Image, search: bool) -> Tensors:
        """The fields of a `Scene`, without the close-up."""
        patches = self.patches(picture)
        size = CELL * patches.grid[0], CELL * patches.grid[1]
        regions, subject = (_enlarged(masks, size) for masks in self._guess(picture, patches))
        if search:
            fitted = MaskSearch(picture, size, self.config.search)
            regions, subject = smoothed(fitted(regions)), fitted(subject)
        found = winners(regions)
        used = torch.cat([found.new_zeros(1), found.flatten()]).unique()
        labels, is_subject = torch.searchsorted(used, found).byte(), winners(subject) > 0
        masks = torch.cat([labels == torch.arange(len(used))[:, None, None], is_subject[None]])
        codes = _pooled(masks, patches.features.flatten(0, 1).float(), patches.grid)
        views = torch.stack([patches.summary.float(), codes[-1]])
        return {"labels": labels, "slots": codes[:-1], "subject": is_subject, "views": views}

    def _guess(self, picture: Image.Image, patches: Patches) -> tuple[Tensor, Tensor]:
        """Soft masks [slot, row, column] of the regions, and of the background and the subject."""
        if is_blank(picture):
            return torch.ones(1, *patches.grid), torch.ones(1, *patches.grid)
        front = foreground(patches, self.head)
        labels = group(patches, front, self.config.slots, self.config.grouping)
        likeness = (-patches.distances.float() / MASK_REACH).softmax(dim=1)
        regions = (likeness @ functional.one_hot(labels.flatten()).float()).T
        subject = front > min(SUBJECT_FOREGROUND, FAINT_SUBJECT * float(front.max()))
        return regions.unflatten(1, patches.grid), torch.stack([~subject, subject]).float().unflatten(1, patches.grid)


def _enlarged(masks: Tensor, size: tuple[int, int]) -> Tensor:
    return functional.interpolate(masks[None], size, mode="bilinear")[0]


def _pooled(masks: Tensor, features: Tensor, grid: tuple[int, int]) -> Tensor:
    """The mean of `features` [patch, dim] under each mask [mask, H, W]. An empty mask takes the whole picture."""
    weights = functional.adaptive_avg_pool2d(masks.float(), grid).flatten(1) + 1e-8
    return weights / weights.sum(dim=1, keepdim=True) @ features
