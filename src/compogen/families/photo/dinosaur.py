"""DINOSAUR (Seitzer et al. 2023): Slot Attention that reconstructs a frozen backbone's features."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor, nn
from torch.nn import functional

from compogen.data.io.overlays import SHOWN_SIDE, at_side
from compogen.data.io.pictures import Picture, as_images, reduced
from compogen.data.store.dataset import Dataset
from compogen.families.photo.baselines import baselines
from compogen.families.photo.config import DINOSAUR_PRESETS, DinosaurConfig
from compogen.families.photo.readout import Novelty, Readout, named
from compogen.interfaces.model import Fields, Method, Prediction, Request, fit_preset
from compogen.interfaces.pictures import Baseline, Examples, PictureModel
from compogen.nn.layers import mlp
from compogen.nn.slot_encoders import SlotAttention
from compogen.runs.folder import DataRecord, Stage, Stages
from compogen.runs.segmentation_config import PatchesConfig, SegmentationConfig
from compogen.runs.settings import override, with_folder_resolved
from compogen.segmentation.encoder import SceneEncoder
from compogen.segmentation.search import winners
from compogen.support.cache import Tensors, cache_folder, cached, require_room
from compogen.support.files import needing_room
from compogen.support.processes import team
from compogen.support.threads import in_threads
from compogen.training.batches import Batches, Rows
from compogen.training.loop import Loss
from compogen.training.state import Checkpoint, seeded, under

MOST_READ = 4000  # pictures that the readout and the flag are fitted on


class Dinosaur(nn.Module):
    def __init__(self, width: int, config: DinosaurConfig) -> None:
        super().__init__()
        dim, hidden = config.dim, config.decoder.hidden
        self.encoder = nn.Sequential(
            nn.LayerNorm(width),
            mlp(width, width, dim, activation=nn.ReLU),
            SlotAttention(dim, config.slots, config.iterations),
        )
        self.places = nn.Parameter(0.02 * torch.randn(config.grid**2, dim))
        self.decoder = mlp(dim, *[hidden] * config.decoder.depth, width + 1, activation=nn.ReLU)

    def decode(self, slots: Tensor) -> tuple[Tensor, Tensor]:
        """Features [batch, patch, width] and masks [batch, slot, patch], from one MLP on each slot at each place.

        Its first and last layers are linear, so they run before the slots are spread and after they are mixed.
        """
        first, *middle, last = self.decoder
        hidden = first(slots)[:, :, None] + functional.linear(self.places, first.get_parameter("weight"))
        for layer in middle:
            hidden = layer(hidden)
        weight, bias = last.get_parameter("weight"), last.get_parameter("bias")
        masks = (hidden @ weight[-1] + bias[-1]).softmax(dim=1)
        return functional.linear((masks[..., None] * hidden).sum(dim=1), weight[:-1], bias[:-1]), masks


class DinosaurModel(PictureModel):
    """Every slot is an object, so 0 is no more the background than any other."""

    kind, Config, presets = "dinosaur", DinosaurConfig, DINOSAUR_PRESETS
    config: DinosaurConfig
    _novelty: Novelty
    _readout: Readout | None = None

    def __init__(self, config: DinosaurConfig, data: DataRecord, device: torch.device) -> None:
        super().__init__(config, data, device)
        patches = PatchesConfig(fewest=max(16, config.grid**2), most=max(16, config.grid**2))
        self._encoder = SceneEncoder.of(SegmentationConfig(backbone=config.backbone, patches=patches), device)
        with seeded(config.seed):
            self.network = Dinosaur(self._encoder.backbone.width, config).to(device).eval()

    def encode(self, images: Picture | Iterable[Picture], search: bool = False) -> Tensor:
        """Slots [image, slot, dim]."""
        return torch.stack([*in_threads(lambda one: self._take_apart(one)[0], as_images(images))])

    @classmethod
    def configure(cls, request: Request) -> DinosaurConfig:
        length = {} if request.steps is None else {"training.steps": request.steps}
        config = override(cls.preset_config(request.preset), {"seed": request.seed} | length | request.settings)
        config = with_folder_resolved(config, "backbone")
        cls(config, DataRecord.of(request.dataset, request.dataset.path), torch.device("cpu"))  # fails before a run
        return config

    @classmethod
    def refusal(cls, config: DinosaurConfig, stage: Stage) -> str:
        return "DINOSAUR decodes features, and no images to train on. The preset photo has replay."

    @classmethod
    def methods(cls, config: DinosaurConfig) -> list[Method]:
        return [Method("encoder", variant="published")]

    def fields(self, method: Method | None) -> Fields:
        return super().fields(method) | (self.config.model_dump(include={"backbone", "slots"}) if method else {})

    def remember_pictures(self) -> None:
        self._encoder = self._encoder.remembering()

    def fit(self, stage: Stage, dataset: Dataset, folder: Stages, checkpoint: Checkpoint) -> None:
        config, (train, _) = self.config, Examples.for_fitting(dataset, self.config.train_images)
        shape, cache = (2 * len(train), config.grid**2, self._encoder.backbone.width), cache_folder()
        require_room(cache, (1 + team().size) * 2 * float(np.prod(shape)))  # and end to end, for each process
        cache.mkdir(parents=True, exist_ok=True)
        with needing_room(cache), tempfile.TemporaryFile(dir=cache) as file:
            mirrored = (view for picture in train for view in (picture, ImageOps.mirror(picture)))
            for seen in self._encoder.each("features", self._seen, mirrored, shape[0]):
                file.write(seen["features"].numpy().tobytes())
            file.flush()
            rows = Rows(np.memmap(file, np.float16, "r", shape=shape), self.device)
            batches = Batches([rows], config.training.batch, lambda _, features: features.float())

            def loss(_: Tensor) -> Loss:
                features = batches()
                return Loss(functional.mse_loss(self.network.decode(self.network.encoder(features))[0], features), {})

            fit_preset(config, self.network, loss, batches, checkpoint)

    def calibrate(self, dataset: Dataset) -> None:
        train, val = Examples.for_fitting(dataset, min(MOST_READ, self.config.train_images))
        seen = (torch.tensor([self._seen(one)["summary"].tolist() for one in part]) for part in (train, val))
        self._novelty = Novelty.fit(next(seen), next(seen), self.config.flagged, self.config.readout)
        if train.classes is not None:
            codes = functional.normalize(self.encode(train).mean(dim=1))
            self._readout = Readout.fit(codes, torch.from_numpy(train.classes), self.config.readout)

    def state(self) -> dict[str, Tensor]:
        parts = {"model/": self.network.state_dict(), "novelty/": self._novelty._asdict()}
        parts |= {"readout/": self._readout._asdict()} if self._readout else {}
        state = {prefix + name: one for prefix, part in parts.items() for name, one in part.items()}
        return state | {"backbone": self._encoder.backbone.base.digest.cpu()}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        self._encoder.backbone.weights.require(state["backbone"])
        self.network.load_state_dict(under("model/", state))
        self._novelty = Novelty(**under("novelty/", state))
        self._readout = Readout(**under("readout/", state)) if self.data.objects else None

    def predictions(self, pictures: Iterable[Image.Image], search: bool) -> Iterator[Prediction]:
        return in_threads(self._predict, pictures)

    def baselines(self, train: Examples) -> list[Baseline]:
        return baselines(self._encoder, self.config, train, self.data.objects)

    def _seen(self, picture: Image.Image) -> Tensors:
        picture, grid = reduced(picture), (self.config.grid, self.config.grid)

        def compute() -> Tensors:
            summary, features = self._encoder.backbone.encode(picture, grid)
            return {"summary": summary, "features": features.half()}

        return cached(self._encoder.cache, self._encoder.key("square", picture, grid), compute)

    def _take_apart(self, picture: Image.Image) -> tuple[Tensor, Tensor, Tensor]:
        """Slots, the decoder's masks [slot, row, column], and the class token."""
        seen = self._seen(picture)
        slots = self.network.encoder(seen["features"].float()[None].to(self.device))
        masks = self.network.decode(slots)[1][0].unflatten(1, (self.config.grid, -1))
        return slots[0].cpu(), masks.cpu(), seen["summary"]

    def _predict(self, picture: Image.Image) -> Prediction:
        slots, masks, summary = self._take_apart(picture)
        labels = winners(functional.interpolate(masks[None], reduced(picture).size[::-1], mode="bilinear")[0]).numpy()
        mask = np.array(Image.fromarray(labels).resize(picture.size, Image.Resampling.NEAREST))
        code, central = functional.normalize(slots.mean(dim=0), dim=0), int(mask[len(mask) // 2, mask.shape[1] // 2])
        objects = named(self._readout, code, self.data.objects, central) if self._readout else []
        flagged = (surprise := self._novelty(summary)) > float(self._novelty.limit)
        return Prediction(objects, None, surprise, flagged, slots.numpy(), mask, at_side(picture, SHOWN_SIDE))
