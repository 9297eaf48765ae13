"""A trained image model, as stored after each stage and as `compogen.load` returns it."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Literal, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from compogen.data.dataset import Dataset
from compogen.data.images import prepare_image, read_image
from compogen.inversion.prior import SlotPrior
from compogen.inversion.searching import EntropySearch, PriorSearch, search
from compogen.metrics.readout import NOTHING, Classes
from compogen.runs.building import build
from compogen.runs.folder import Run
from compogen.runs.frames import Frames, to_tensor
from compogen.runs.image_config import ImageConfig
from compogen.support.errors import CompogenError
from compogen.support.files import PathLike
from compogen.training.state import read_tensors, seeded, under, write_tensors

Stage = Literal["train", "replay", "replay-published"]
Variant = Literal["ours", "published"]
Picture = PathLike | Image.Image | np.ndarray
# Pixels inferred at once: 128 images at 32 px.
BATCH_PIXELS = 2**17


@dataclass(frozen=True)
class Thing:
    name: str
    confidence: float
    slot: int


@dataclass(frozen=True)
class Prediction:
    """`objects` is empty and `background` is None where the run had no such labels."""

    objects: list[Thing]
    background: Thing | None
    latent: np.ndarray = field(repr=False)  # [slot, dim]
    mask: np.ndarray | None = field(repr=False)  # [H, W] slot numbers, over the image as the dataset would store it


def stage_file(run: Run[ImageConfig], stage: Stage) -> Path:
    return run.path / f"{stage}.safetensors"


class ImageModel:
    """An encoder, with the decoder, readout and search prior that belong to it, where the run has them."""

    def __init__(self, run: Run[ImageConfig], device: torch.device) -> None:
        self.config, self.data, self.device = run.config, run.data, device
        self.size = run.config.working_size(run.data.resolution)[1]
        self.batch = max(1, BATCH_PIXELS // (self.size[0] * self.size[1]))
        self.classes = Classes(len(run.data.objects), len(run.data.backgrounds))
        with seeded(run.config.seed):
            self.encoder, self.decoder = build(run.config, run.data.resolution)
            self.readout = nn.Linear(run.config.dim, self.classes.empty + 1) if self.classes.empty else None
        self.prior: SlotPrior | None = None
        self.tolerance = 0.0
        self._modules().to(device).eval()

    def _modules(self) -> nn.ModuleDict:
        parts = {"encoder": self.encoder, "decoder": self.decoder, "readout": self.readout}
        return nn.ModuleDict({name: part for name, part in parts.items() if part is not None})

    def save(self, path: Path) -> None:
        tensors = {f"model/{name}": weight for name, weight in self._modules().state_dict().items()}
        if self.prior:
            tensors |= {"prototypes": self.prior.prototypes, "tolerance": torch.tensor(self.tolerance)}
        write_tensors(path, tensors)

    @classmethod
    def from_run(cls, run: Run[ImageConfig], stage: Stage | None, device: torch.device) -> Self:
        """The model after `stage`; by default, after our replay if that has run."""
        if not isinstance(run.config, ImageConfig):
            raise CompogenError(f"{run.path} was trained on videos, and replay and predict are for images. Use `eval`.")
        path = stage_file(run, stage or ("replay" if stage_file(run, "replay").exists() else "train"))
        if not path.exists():
            raise CompogenError(f"{run.path} has not finished its {path.stem} stage. Run the same command again.")
        model, (tensors, _) = cls(run, device), read_tensors(path)
        try:
            model._modules().load_state_dict(under("model/", tensors))
            if model.decoder is not None:
                model.prior = SlotPrior(tensors["prototypes"].to(device), model.decoder)
                model.tolerance = tensors["tolerance"].item()
        except (RuntimeError, KeyError) as error:
            raise CompogenError(f"{path} does not fit the config.yaml beside it. Restore them. {error}") from error
        return model

    def frames(self, dataset: Dataset, indices: np.ndarray) -> Frames:
        return Frames(dataset.frames, indices, self.size, self.device)

    @torch.no_grad()
    def infer(self, images: Tensor, searching: Variant | None) -> Tensor:
        """Latents of prepared images, from the encoder alone or after one kind of search."""
        if searching is None or self.decoder is None:
            return self.encoder(images)
        if searching == "published":
            published = EntropySearch(self.readout, **self.config.published_search.model_dump())
            return search(self.encoder, self.decoder, images, published).latents
        settings = self.config.search.model_dump(exclude={"prototypes", "left_alone"})
        ours = PriorSearch(self.prior, tolerance=self.tolerance, **settings)
        return search(self.encoder, self.decoder, images, ours).latents

    def segment(self, masks: Tensor) -> np.ndarray:
        """A decoder's soft masks as slot numbers [image, H, W] at the data's resolution."""
        if masks.shape[2:] != self.data.resolution:
            masks = functional.interpolate(masks, self.data.resolution, mode="bilinear")
        return masks.argmax(dim=1).byte().cpu().numpy()

    def encode(self, images: Picture | Iterable[Picture], search: bool = False) -> Tensor:
        """Slots [image, slot, dim] of files, PIL images or uint8 arrays [H, W, 3]."""
        return torch.cat(list(self._latents(images, search)))

    @torch.no_grad()
    def predict(self, images: Picture | Iterable[Picture], search: bool = True) -> list[Prediction]:
        """What each image shows, and where. Takes files, PIL images or uint8 arrays [H, W, 3]."""
        predictions = []
        for latents in self._latents(images, search):
            masks = self.segment(self.decoder(latents).masks) if self.decoder else [None] * len(latents)
            for (objects, background), latent, mask in zip(self.things(latents), latents, masks, strict=True):
                predictions.append(Prediction(objects, background, latent.cpu().numpy(), mask))
        return predictions

    def things(self, latents: Tensor) -> list[tuple[list[Thing], Thing | None]]:
        """The named objects and background of each latent."""
        if self.readout is None:
            return [([], None) for _ in latents]
        scenes = []
        for objects, background, slot, confidence in zip(*self.classes.name(self.readout(latents)), strict=True):
            found = np.flatnonzero(objects != NOTHING).tolist()
            named = [Thing(self.data.objects[objects[k]], float(confidence[k]), k) for k in found]
            known = background != NOTHING
            scenes.append(
                (named, Thing(self.data.backgrounds[background], float(confidence[slot]), int(slot)) if known else None)
            )
        return scenes

    def _latents(self, images: Picture | Iterable[Picture], search: bool) -> Iterator[Tensor]:
        single = isinstance(images, str | os.PathLike | Image.Image) or getattr(images, "ndim", 4) < 4
        pictures = iter([images] if single else images)  # type: ignore[arg-type]
        first = True
        while batch := [prepare_image(_open(one), self.data.resolution) for one in islice(pictures, self.batch)]:
            first = False
            yield self.infer(to_tensor(np.stack(batch), self.size, self.device), "ours" if search else None)
        if first:
            raise CompogenError("No images were given.")


def _open(picture: object) -> Image.Image:
    if isinstance(picture, str | os.PathLike):
        return read_image(picture)
    if isinstance(picture, Image.Image):
        return picture
    if isinstance(picture, np.ndarray) and picture.dtype == np.uint8 and picture.shape[2:] in ((), (3,), (4,)):
        return Image.fromarray(picture)
    raise CompogenError(
        "An image must be a file, a PIL image or a uint8 array [H, W, 3]. For float tensors, call `model.encoder`."
    )
