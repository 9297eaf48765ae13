"""From an image to its masks and slots, through any segmenter, with or without search."""

import math
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from compogen.backbones.kernels import EXACT, Kernel
from compogen.backbones.patches import BACKBONE, Backbone, Grid, Patches, grid_of
from compogen.compositing.cutouts import CutOut, alone
from compogen.data.io.pictures import reduced
from compogen.data.store.dataset import Dataset
from compogen.runs.segmentation_config import PatchesConfig, SegmentationConfig
from compogen.segmentation.attention import AttentionSegmenter, fit_head, foreground, moments, subject_of
from compogen.segmentation.interface import OwnSegmenter, Segmenter, no_objects
from compogen.segmentation.regions import Decomposition, Guess, decompositions, pooled
from compogen.segmentation.replay.head import CELL, pixels_of
from compogen.segmentation.replay.segmenter import PREFIX, ReplaySegmenter, read_state, suits
from compogen.segmentation.sam2 import Sam2Segmenter
from compogen.support.cache import Tensors, cache_folder, cache_key, cached, require_room
from compogen.support.errors import unknown_name
from compogen.support.processes import divided_map
from compogen.support.progress import progress
from compogen.support.registry import is_own_name
from compogen.support.threads import in_threads
from compogen.training.state import under

Item = TypeVar("Item")
Result = TypeVar("Result")
Config = TypeVar("Config", bound=SegmentationConfig)
BUILT_IN = "replay", "attention", "sam2"
SIZED = 8  # images, from which the room for all is estimated
GPU_THREADS = 512  # each brings one image to the next batch


def scene_grid(image: Image.Image, config: PatchesConfig) -> Grid:
    return grid_of(image, min(config.most, max(config.fewest, image.width * image.height / config.side**2)))


def resolved(config: Config) -> Config:
    """As a run stores it, so that it means the same from any working folder."""
    backbone, segmenter = config.backbone, config.segmenter
    if segmenter == "auto":
        is_known = backbone == BACKBONE or suits(read_state("replay"), Backbone(backbone, torch.device("cpu")))
        segmenter = "replay" if is_known else "attention"
    elif segmenter not in BUILT_IN and Path(segmenter).is_dir():
        segmenter = str(Path(segmenter).resolve())
    backbone = str(Path(backbone).resolve()) if Path(backbone).is_dir() else backbone
    return config.model_copy(update={"backbone": backbone, "segmenter": segmenter})


def each(
    title: str, work: Callable[[Item], Result], items: Iterable[Item], count: int, map_: Callable[..., Any] = in_threads
) -> Iterator[Result]:
    """`map` in threads, with a progress bar. Several processes divide the items."""
    with progress(title, count) as advance:
        for result in divided_map(partial(map_, work), items):
            advance(1)
            yield result


@dataclass(frozen=True, eq=False)
class SceneEncoder:
    backbone: Backbone
    config: SegmentationConfig
    segmenter: Segmenter
    earlier: tuple[int, ...] = ()  # the backbone's blocks that the segmenter reads too
    foreground: Tensor | None = None  # from `learn_foreground`, where it gives the subject of another segmenter
    cache: Path | None = None
    keeps_patches: bool = False
    scratch: tempfile.TemporaryDirectory[str] | None = field(default=None, repr=False)

    @classmethod
    def of(cls, config: SegmentationConfig, device: torch.device, kernels: tuple[Kernel, ...] = EXACT) -> Self:
        return cls.headless(resolved(config), device, kernels).with_head()

    @classmethod
    def headless(cls, config: SegmentationConfig, device: torch.device, kernels: tuple[Kernel, ...] = EXACT) -> Self:
        """`attention` stands in for a trained head until `with_head`, since a run may bring its own."""
        name = config.segmenter
        if name not in BUILT_IN and not is_own_name(name) and not Path(name).is_absolute():
            raise unknown_name("segmenter or run", name, BUILT_IN)
        segmenter = OwnSegmenter(name) if is_own_name(name) else AttentionSegmenter(config)
        backbone = Backbone(config.backbone, device, kernels)
        return cls(backbone, config, Sam2Segmenter(segmenter, device) if name == "sam2" else segmenter)

    def with_head(self, stored: Mapping[str, Tensor] | None = None) -> Self:
        """With any trained head among a run's `stored` tensors, or else with the one that its config names."""
        name = self.config.segmenter
        if stored is None and (name == "replay" or Path(name).is_absolute()):
            stored = read_state(name)
        elif stored is None and name == "sam2" and suits(shipped := read_state("replay"), self.backbone):
            stored = shipped
        if not under(PREFIX, stored or {}):
            return self
        trained = ReplaySegmenter.of(stored or {}, self.backbone, self.config.proposals, self.config.slots - 1)
        segmenter = self.segmenter.prompted_by(trained) if isinstance(self.segmenter, Sam2Segmenter) else trained
        return replace(self, segmenter=segmenter, earlier=trained.head.config.earlier)

    def state(self) -> Tensors:
        """The weights of a trained head, which a run keeps so that its answers outlive those that are shipped."""
        segmenter = getattr(self.segmenter, "prompter", self.segmenter)
        return segmenter.state() if isinstance(segmenter, ReplaySegmenter) else {}

    @property
    def needs_foreground(self) -> bool:
        return isinstance(self.segmenter, AttentionSegmenter)

    def remembering(self) -> Self:
        """With a cache. The masks of a segmenter that cannot be identified last only as long as this encoder."""
        scratch = tempfile.TemporaryDirectory() if self.segmenter.fingerprint is None else None
        is_slow = self.backbone.device.type == "cpu"  # a GPU computes patches faster than they are read back
        return replace(self, cache=cache_folder() / "photographs", keeps_patches=is_slow, scratch=scratch)

    def learn_foreground(self, images: Iterable[Image.Image], count: int, anyway: bool = False) -> Tensor:
        """A linear head that reads a dataset's foreground from the features, for `with_foreground`."""
        if not (self.needs_foreground or anyway):
            return torch.empty(0)
        config = self.config.foreground
        return fit_head(self.each("features", lambda one: moments(self.patches(one), config), images, count), config)

    def with_foreground(self, head: Tensor | None) -> Self:
        if self.needs_foreground:
            return replace(self, segmenter=AttentionSegmenter(self.config, head))
        return replace(self, foreground=head if head is not None and len(head) else None)

    def map(self, work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """For `work` that calls this encoder, in as many threads as suit its device."""
        return in_threads(work, items, GPU_THREADS if self.backbone.device.type == "cuda" else None)

    def each(self, title: str, work: Callable[[Item], Result], items: Iterable[Item], count: int) -> Iterator[Result]:
        return each(title, work, items, count, self.map)

    def patches(self, image: Image.Image, grid: Grid | None = None) -> Patches:
        return self._patches(image, grid).on_cpu()

    def _patches(self, image: Image.Image, grid: Grid | None = None) -> Patches:
        """On the backbone's device, unless they are kept."""
        config, grid = self.config.patches, grid or scene_grid(image, self.config.patches)
        seen = partial(self.backbone.patches, image, grid, config.attention, config.keys, self.earlier)
        if self.cache is None or not self.keeps_patches:
            return seen()
        return Patches(**cached(self.cache, self.patches_key(image, grid), lambda: seen().on_cpu()._asdict()))

    def patches_key(self, image: Image.Image, grid: Grid) -> str:
        return self.key("patches", image, grid, self.config.patches.attention, self.config.patches.keys, self.earlier)

    def require_room(self, dataset: Dataset, images: int) -> None:
        """In the cache, for that many of the dataset's: features and distances in half precision, and four masks."""
        if self.cache is not None:
            sampled = map(dataset.picture, np.linspace(0, len(dataset.frames) - 1, SIZED).astype(int).tolist())
            counts = np.array([math.prod(scene_grid(image, self.config.patches)) for image in sampled])
            features = 2 * ((1 + len(self.earlier)) * self.backbone.width + counts) * self.keeps_patches
            require_room(self.cache, images * float((counts * (features + 4 * self.config.search.cell**2)).mean()))

    def __call__(self, image: Image.Image, search: bool, close_up: bool = True) -> Decomposition:
        """Only a readout needs the `close_up`, which search adds to the views."""
        image = reduced(image)
        found = self._decomposed(image, search, None)
        if not (search and close_up):
            return found
        subject = self.close_up(CutOut.of(image, found.subject.numpy()))
        return found._replace(views=torch.cat([found.views, subject[None]]))

    def with_features(self, image: Image.Image) -> tuple[Decomposition, Tensor]:
        """With the patches' features [row, column, dim], from the same pass of the backbone."""
        patches = cache(partial(self._patches, image := reduced(image)))
        key = self.key("features", image, scene_grid(image, self.config.patches))
        features = cached(self.cache, key, lambda: {"features": patches().features.to("cpu", copy=True)})["features"]
        return self._decomposed(image, True, patches), features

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
        settings = self.config.model_dump_json(include=set(SegmentationConfig.model_fields) - {"backbone", "proposals"})
        foreground = [] if self.foreground is None else [self.foreground.numpy().tobytes()]
        return self.key("masks", image, settings, self.segmenter.fingerprint, search, *foreground)

    def is_blank(self, image: Image.Image) -> bool:
        """A few of its pixels nearly always settle it, and reading them all holds up every other thread."""
        parts, most = (image.resize((4, 4), Image.Resampling.NEAREST), image), self.config.patches.blank
        return all(high - low <= most for part in parts for low, high in np.array(part.getextrema()))

    def _decomposed(self, image: Image.Image, search: bool, patches: Callable[[], Patches] | None) -> Decomposition:
        """`patches` are given where the caller needs them too."""
        folder = Path(self.scratch.name) if self.scratch else self.cache
        key = self.masks_key(image, search) if folder else ""
        return Decomposition(**cached(folder, key, lambda: self._find(image, search, patches)._asdict()))

    def _find(self, image: Image.Image, search: bool, seen: Callable[[], Patches] | None) -> Decomposition:
        segmenter, grid, is_blank = self.segmenter, scene_grid(image, self.config.patches), self.is_blank(image)
        is_trained = isinstance(segmenter, ReplaySegmenter)
        if is_trained and self.foreground is None and not (seen or self.keeps_patches or is_blank):
            size, pixels = self._canvas(image, grid, CELL**2 * math.prod(grid), search)
            item = self.backbone.pixels(image, grid), pixels_of(image, grid), pixels
            return self.backbone.batched(_in_one_pass, item, grid, self, size, pixels is None)
        patches = seen() if seen else self._patches(image)
        found = no_objects(patches) if is_blank else segmenter(image, patches if is_trained else patches.on_cpu())
        if self.foreground is not None and not is_blank:
            front = foreground(patches.on_cpu(), self.foreground, self.config.foreground)
            found = found._replace(subject=subject_of(front, self.config.foreground).view(grid))
        size, pixels = self._canvas(image, grid, math.prod(found.masks.shape[1:]), search)
        kind = grid, found.masks.shape[1:], found.subject.shape, found.masks.device, pixels is None
        cells = math.ceil(size[0] / self.config.search.cell), math.ceil(size[1] / self.config.search.cell)
        return self.backbone.batched(_after_masks, Guess(found, patches, pixels), cells, self, size, kind)

    def _canvas(self, image: Image.Image, grid: Grid, area: int, search: bool) -> tuple[Grid, Tensor | None]:
        """The size of the regions from masks of that area, and any pixels to which search fits them."""
        size = self.config.search.cell * grid[0], self.config.search.cell * grid[1]
        if area >= min(math.prod(size), math.prod(image.size)):  # search would only blur such fine masks
            return (image.height, image.width), None
        return size, torch.from_numpy(np.array(image.resize(size[::-1], Image.Resampling.BILINEAR))) if search else None


def _in_one_pass(items: list[Any], grid: Grid, encoder: SceneEncoder, size: Grid, _: object) -> list[Decomposition]:
    """On a GPU, an image would otherwise queue for the backbone, again for the head, and again for search."""
    assert isinstance(encoder.segmenter, ReplaySegmenter)
    (for_backbone, for_head, for_search), config = zip(*items, strict=True), encoder.config.patches
    patches = encoder.backbone.patches_of(for_backbone, grid, config.attention, config.keys, encoder.earlier)
    found = encoder.segmenter.masks_of(list(zip(patches, for_head, strict=True)), grid)
    return _after_masks([*map(Guess, found, patches, for_search)], grid, encoder, size, None)


def _after_masks(guesses: list[Guess], _: Grid, encoder: SceneEncoder, size: Grid, kind: object) -> list[Decomposition]:
    """Only guesses of one `kind` share a batch."""
    return decompositions(guesses, size, encoder.config, encoder.backbone.device)
