"""From an image to its masks and slots, through any segmenter, with or without search."""

import math
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from compogen.backbones.kernels import EXACT, Kernel
from compogen.backbones.patches import Backbone, Grid, Patches, grid_of
from compogen.compositing.cutouts import CutOut, alone
from compogen.data.io.pictures import reduced
from compogen.data.store.dataset import Dataset
from compogen.data.store.photos import LONGEST_SIDE
from compogen.runs.segmentation_config import PatchesConfig, SegmentationConfig
from compogen.segmentation.attention import AttentionSegmenter, fit_head, moments
from compogen.segmentation.interface import OwnSegmenter, Segmenter, no_objects
from compogen.segmentation.sam2 import Sam2Segmenter
from compogen.segmentation.search import MaskSearch, smoothed, winners
from compogen.support.cache import Tensors, cache_folder, cache_key, cached, require_room
from compogen.support.errors import unknown_name
from compogen.support.processes import divided_map
from compogen.support.progress import progress
from compogen.support.registry import is_own_name
from compogen.support.threads import in_threads

Item = TypeVar("Item")
Result = TypeVar("Result")
Config = TypeVar("Config", bound=SegmentationConfig)
SIZED = 8  # images, from which the room for all is estimated
GPU_THREADS = 64  # each brings one image to the next batch


class Decomposition(NamedTuple):
    """An image taken apart. Its subject is the foreground as one: a rider with the horse."""

    labels: Tensor  # uint8 [H, W] in the image's shape: 0 for the background, and no number skipped
    confidences: Tensor  # [object]
    slots: Tensor  # [slot, dim], the mean features of each region
    subject: Tensor  # bool [H, W]
    views: Tensor  # [view, dim]: the class token, the subject's mean features, and after search the subject alone

    def mask(self, size: tuple[int, int]) -> np.ndarray:
        """The labels at `size` = (H, W)."""
        scale = min(1, LONGEST_SIDE / max(size))
        smooth = [max(1, round(scale * side)) for side in size]
        regions = (self.labels == torch.arange(len(self.slots))[:, None, None]).float()
        labels = winners(functional.interpolate(regions[None], smooth, mode="bilinear", antialias=True)[0])
        return np.array(Image.fromarray(labels.numpy()).resize(size[::-1], Image.Resampling.NEAREST))


def scene_grid(image: Image.Image, config: PatchesConfig) -> Grid:
    return grid_of(image, min(config.most, max(config.fewest, image.width * image.height / config.side**2)))


def resolved(config: Config) -> Config:
    """As a run stores it, so that it means the same from any working folder."""
    backbone = str(Path(config.backbone).resolve()) if Path(config.backbone).is_dir() else config.backbone
    segmenter = "attention" if config.segmenter == "auto" else config.segmenter
    return config.model_copy(update={"backbone": backbone, "segmenter": segmenter})


def each(
    title: str, work: Callable[[Item], Result], items: Iterable[Item], count: int, map_: Callable[..., Any] = in_threads
) -> Iterator[Result]:
    """`map` in threads, with a progress bar. Several processes divide the items."""
    with progress(title, count) as advance:
        for result in divided_map(partial(map_, work), items):
            advance(1)
            yield result


@dataclass(frozen=True)
class SceneEncoder:
    backbone: Backbone
    config: SegmentationConfig
    segmenter: Segmenter
    cache: Path | None = None
    scratch: tempfile.TemporaryDirectory[str] | None = field(default=None, repr=False)

    @classmethod
    def of(cls, config: SegmentationConfig, device: torch.device, kernels: tuple[Kernel, ...] = EXACT) -> Self:
        if config.segmenter == "sam2":
            inner = cls.of(resolved(config.model_copy(update={"segmenter": "auto"})), device, kernels)
            return replace(inner, config=config, segmenter=Sam2Segmenter(inner.segmenter, device))
        if config.segmenter != "attention" and not is_own_name(config.segmenter):
            raise unknown_name("segmenter", config.segmenter, ["attention", "sam2"])
        segmenter = OwnSegmenter(config.segmenter) if is_own_name(config.segmenter) else AttentionSegmenter(config)
        return cls(Backbone(config.backbone, device, kernels), config, segmenter)

    def remembering(self) -> Self:
        """With a cache. The masks of a segmenter that cannot be identified last only as long as this encoder."""
        scratch = tempfile.TemporaryDirectory() if self.segmenter.fingerprint is None else None
        return replace(self, cache=cache_folder() / "photographs", scratch=scratch)

    def learn_foreground(self, images: Iterable[Image.Image], count: int) -> Tensor:
        """A linear head that reads a dataset's foreground from the features, for `with_foreground`."""
        config = self.config.foreground
        return fit_head(self.each("features", lambda one: moments(self.patches(one), config), images, count), config)

    def with_foreground(self, head: Tensor | None) -> Self:
        is_ours = isinstance(self.segmenter, AttentionSegmenter)
        return replace(self, segmenter=AttentionSegmenter(self.config, head)) if is_ours else self

    def map(self, work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """For `work` that calls this encoder, in as many threads as suit its device."""
        return in_threads(work, items, GPU_THREADS if self.backbone.device.type == "cuda" else None)

    def each(self, title: str, work: Callable[[Item], Result], items: Iterable[Item], count: int) -> Iterator[Result]:
        return each(title, work, items, count, self.map)

    def patches(self, image: Image.Image) -> Patches:
        config = self.config.patches
        asked = scene_grid(image, config), config.attention, config.keys
        cache = self.cache if self.backbone.device.type == "cpu" else None  # a GPU is quicker than reading them back
        key = self.key("patches", image, *asked)
        return Patches(**cached(cache, key, lambda: self.backbone.patches(image, *asked)._asdict()))

    def require_room(self, dataset: Dataset, images: int) -> None:
        """In the cache, for that many of the dataset's: features and distances in half precision, and four masks."""
        if self.cache is not None:
            sampled = map(dataset.picture, np.linspace(0, len(dataset.frames) - 1, SIZED).astype(int).tolist())
            counts = np.array([math.prod(scene_grid(image, self.config.patches)) for image in sampled])
            features = 2 * (self.backbone.width + counts) * (self.backbone.device.type == "cpu")
            require_room(self.cache, images * float((counts * (features + 4 * self.config.search.cell**2)).mean()))

    def __call__(self, image: Image.Image, search: bool, close_up: bool = True) -> Decomposition:
        """Only a readout needs the `close_up`, which search adds to the views."""
        image = reduced(image)
        folder = Path(self.scratch.name) if self.scratch else self.cache
        found = Decomposition(**cached(folder, self.masks_key(image, search), lambda: self._find(image, search)))
        if not (search and close_up):
            return found
        subject = self.close_up(CutOut.of(image, found.subject.numpy()))
        return found._replace(views=torch.cat([found.views, subject[None]]))

    def subject(self, image: Image.Image) -> np.ndarray:
        """Bool, in the image's shape at another size."""
        return self(image, True, close_up=False).subject.numpy()

    def views(self, cut: CutOut) -> Tensor:
        """Of a subject whose mask is known, as in `Decomposition`."""
        grid = scene_grid(cut.image, self.config.patches)

        def compute() -> Tensors:
            summary, features = self.backbone.encode(cut.image, grid)
            return {"views": torch.stack([summary, pooled(torch.from_numpy(cut.inside)[None], features, grid)[0]])}

        return cached(self.cache, self.key("views", cut.image, cut.mask.tobytes(), grid), compute)["views"]

    def close_up(self, cut: CutOut) -> Tensor:
        """The class token [dim] of the cut-out alone. The backbone is given no patch that lies wholly outside it."""
        image, mask = alone(cut if cut.inside.any() else CutOut.of(cut.image, np.ones((1, 1), dtype=bool)))
        cover, config = torch.from_numpy(np.array(mask)) / 255, self.config.search
        most = min(3 * config.close_up, max(config.close_up / 4, cover.numel() / config.close_up_side**2))
        grid = grid_of(image, min(most, config.close_up / (config.close_up_outline * float(cover.mean()))))
        shown = functional.adaptive_max_pool2d(cover[None], grid)[0] > 0.5
        key = self.key("close-up", image, grid, shown.numpy().tobytes())
        return cached(self.cache, key, lambda: {"token": self.backbone.encode(image, grid, shown)[0]})["token"]

    def key(self, name: str, image: Image.Image, *settings: object) -> str:
        backbone = self.backbone.fingerprint, self.backbone.precision
        return cache_key(name, *backbone, image.size, image.tobytes(), *settings)

    def masks_key(self, image: Image.Image, search: bool) -> str:
        settings = self.config.model_dump_json(include=set(SegmentationConfig.model_fields) - {"backbone"})
        return self.key("masks", image, settings, self.segmenter.fingerprint, search)

    def is_blank(self, image: Image.Image) -> bool:
        """A few of its pixels nearly always settle it, and reading them all holds up every other thread."""
        parts, most = (image.resize((4, 4), Image.Resampling.NEAREST), image), self.config.patches.blank
        return all(high - low <= most for part in parts for low, high in np.array(part.getextrema()))

    def _find(self, image: Image.Image, search: bool) -> Tensors:
        patches, config = self.patches(image), self.config
        found = no_objects(patches) if self.is_blank(image) else self.segmenter(image, patches)
        size = config.search.cell * patches.grid[0], config.search.cell * patches.grid[1]
        is_coarse = found.masks.shape[1] * found.masks.shape[2] < min(math.prod(size), math.prod(image.size))
        size = size if is_coarse else (image.height, image.width)
        regions, subject = (_partition(part, size) for part in (found.masks[: config.slots - 1], found.subject[None]))
        if search and is_coarse:  # it would only blur finer masks
            fitted = MaskSearch(image, size, config.search)
            regions, subject = smoothed(fitted(regions)), fitted(subject)
        winning = winners(regions)
        used = torch.cat([winning.new_zeros(1), winning.flatten()]).unique()
        labels, is_subject = torch.searchsorted(used, winning).byte(), winners(subject) > 0
        masks = torch.cat([labels == torch.arange(len(used))[:, None, None], is_subject[None]])
        codes = pooled(masks, patches.features.flatten(0, 1).float(), patches.grid)
        views = torch.stack([patches.summary.float(), codes[-1]])
        return Decomposition(labels, found.confidences[used[1:].long() - 1], codes[:-1], is_subject, views)._asdict()


def _partition(masks: Tensor, size: tuple[int, int]) -> Tensor:
    """The background and then the masks, at that size and with a sum of one. Smaller masks are in front."""
    order = masks.sum(dim=(1, 2)).argsort(stable=True)
    covered = functional.pad(masks[order].cumsum(dim=0).clamp(max=1), (0, 0, 0, 0, 1, 0))
    shares = torch.cat([1 - covered[-1:], covered.diff(dim=0)[order.argsort()]])
    return functional.interpolate(shares[None], size, mode="bilinear")[0]


def pooled(masks: Tensor, features: Tensor, grid: Grid) -> Tensor:
    """The mean of `features` [patch, dim] under each mask [mask, H, W]. An empty mask takes the whole image."""
    weights = functional.adaptive_avg_pool2d(masks.float(), grid).flatten(1) + 1e-8
    return weights / weights.sum(dim=1, keepdim=True) @ features
