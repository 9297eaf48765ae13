"""The base of the families on small images."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, ClassVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from compogen.backbones.pretrained import PretrainedBackbone
from compogen.data.io.images import prepare_image
from compogen.data.io.pictures import Picture, as_images
from compogen.data.store.dataset import Dataset, sample, split_frames, validation_frames
from compogen.interfaces.image_config import ImageConfig
from compogen.interfaces.model import Fields, Method, Model, Prediction, Request, Settings, Thing, Variant, fit_preset
from compogen.inversion.decoding import squared_error
from compogen.inversion.familiarity import Familiarity, most_surprise, worst_region
from compogen.inversion.replaying import PooledReplay, Recombiner, RoleReplay, replay
from compogen.inversion.searching import EntropySearch, PriorSearch, SlotPrior, search
from compogen.metrics.readout import NOTHING, Classes, Readout, fit_readout
from compogen.nn.protocols import Decoded
from compogen.runs.folder import DataRecord, Stage, Stages
from compogen.runs.settings import (
    RunConfig,
    override,
)
from compogen.support.devices import batch_factor
from compogen.support.errors import CompogenError
from compogen.support.registry import running
from compogen.training.frames import MOST_ENCODED, CachedFeatures, ImageBatch, ImageSet, to_labels, to_tensor
from compogen.training.loop import Loss
from compogen.training.state import Checkpoint, seeded, under

BATCH_PIXELS = 2**17  # inferred at once: 128 images at 32 px
CROWDED_SLOTS = 4


class ImageModel(Model):
    """A model of small images: an encoder to slots, and a decoder from them.

    `compogen.load` returns one. To add a family, subclass it with `build` and `loss`, and `register_family`.
    It then gets training, resuming, replay, search, a readout and a report.

    Attributes:
        config: The run's settings. A subclass adds its own in a nested `class Config(ImageModel.Config)`.
        encoder: Maps floats [batch, 3, H, W] from 0 to 1 to a latent [batch, slots, dim].
        decoder: Maps a latent to `inversion.Decoded`. A supervised model has None.

    Example:
        >>> model = compogen.load("runs/demo")
        >>> (found,) = model.predict("scene.png")
        >>> [thing.name for thing in found.objects], found.mask.shape
    """

    Config: ClassVar[type[Any]] = ImageConfig
    sees, variants = "small images", ("ours", "published")
    crowded: ClassVar[Mapping[str, Settings]] = {}  # by preset, its changes for `CROWDED_SLOTS` or more
    judged_after: ClassVar[Stage] = "train"  # by when its slots must have bound to objects
    binding_remedy: ClassVar[str] = "train for longer, or try another seed"
    config: ImageConfig
    encoder: Any
    decoder: Any
    base: PretrainedBackbone | None = None  # under the encoder
    reconstructs, decodes_features = True, False

    def __init__(self, config: ImageConfig, data: DataRecord, device: torch.device) -> None:
        super().__init__(config, data, device)
        self.batch = max(1, BATCH_PIXELS * batch_factor(device) // (self.size[0] * self.size[1]))
        self.classes = Classes(len(data.objects), len(data.backgrounds))
        with seeded(config.seed):
            self.encoder, self.decoder = self.build()
            heads = self.slots // self.shape[0]
            self.readout = Readout(self.shape[1], self.classes.empty + 1, heads) if self.classes.empty else None
        self.prior: SlotPrior | None = None
        self.tolerance = 0.0  # search leaves alone an image that is explained this well
        self.most_surprise = 0.0  # `predict` flags any more
        self.familiarity: Familiarity | None = None  # and what this finds unlike `train`; older runs have none
        self._modules().to(device).eval()

    def predict(self, images: Picture | Iterable[Picture], search: bool = True) -> list[Prediction]:
        """What each image shows, and where. Each is scaled and padded as the training images were.

        Args:
            images: One or several of: a file, a folder, a PIL image, or an array or tensor [H, W, 3] or [3, H, W].
            search: Refine the encoder's slots through the decoder.
        """
        return list(self.predictions(as_images(images), search))

    def encode(self, images: Picture | Iterable[Picture], search: bool = False) -> Tensor:
        """Slots [image, slot, dim], of images as `predict` takes them."""
        return torch.cat([latents for _, _, latents in self._latents(as_images(images), search)])

    @property
    def size(self) -> tuple[int, int]:
        """The (H, W) at which the model sees images."""
        scale = min(1, self.config.resolution / max(self.data.resolution))
        height, width = (max(1, round(scale * side)) for side in self.data.resolution)
        return height, width

    @property
    def shape(self) -> tuple[int, int]:
        """The (slots, dim) of one image's latent."""
        return self.slots, self.config.dim

    @property
    def slots(self) -> int:
        return self.config.slots

    def build(self) -> tuple[nn.Module, nn.Module | None]:
        """A new encoder and decoder, for images of `size` and latents of `shape`. The decoder must give masks."""
        raise NotImplementedError

    def loss(self, images: Tensor, done: Tensor) -> Any:
        """A scalar to minimise, for training images [batch, 3, H, W]. `done` rises from 0 to 1 over training."""
        raise NotImplementedError

    # From a request to a config.

    @classmethod
    def configure(cls, request: Request) -> RunConfig:
        """`steps` shortens or lengthens every stage alike."""
        config, dataset = cls.preset_config(request.preset), request.dataset
        fitted: dict[str, Any] = {"seed": request.seed}
        if dataset.labels is not None:
            fitted["slots"] = max(2, _slots_needed(dataset, "train"))
        if override(config, fitted | request.settings).slots >= CROWDED_SLOTS:
            config = override(config, cls.crowded.get(request.preset, {}))
        if (steps := request.steps) is not None:
            replay_steps = max(1, config.replay.steps * steps // config.training.steps)
            fitted |= {"training.steps": steps, "replay.steps": replay_steps}
        config = override(config, fitted | request.settings)
        if config.slots < (needed := max(_slots_needed(dataset, split) for split in dataset.splits)):
            raise CompogenError(
                f"Too few slots: {dataset.path} has scenes of {needed - 1} objects and a background, "
                f"and the model has {config.slots} slots. Use --slots {needed}."
            )
        return config

    @classmethod
    def complete(cls, config: Any, request: Request) -> RunConfig:
        _try_out(cls, config, request.dataset)
        return config

    @classmethod
    def baseline(cls, config: Any) -> tuple[str, Settings] | None:
        return "supervised", config.model_dump(include={"slots", "resolution", "test_images"})

    def fields(self, method: Method | None) -> Fields:
        config, fields = self.config, super().fields(method)
        if method and method.stage != "train":
            fields["replay"] = (config.replay if method.variant == "ours" else config.published_replay).model_dump()
        if method and method.search:
            published = method.search == "published"
            fields["search"] = (config.published_search if published else config.search).model_dump()
            fields["search_uses_readout"] = published and config.published_search.entropy_weight > 0
        return fields

    # Learning.

    def fit(self, stage: Stage, dataset: Dataset, folder: Stages, checkpoint: Checkpoint) -> None:
        if stage != "train":
            self.replay(dataset, "ours" if stage == "replay" else "published", checkpoint)
            return
        config, images = self.config, self.frames(dataset, split_frames(dataset, "train"))
        modules, loss = self.objective(dataset, images)
        trained = nn.ModuleList(modules)
        batches, parts = images.batches(config.images_at_once), config.training.batch // config.images_at_once
        fit_preset(config, trained, lambda done: loss(batches(), done), batches, checkpoint, micro_batches=parts)

    def objective(self, dataset: Dataset, images: ImageSet) -> tuple[list[nn.Module], Callable[..., Loss]]:
        """What is trained on those images, and its loss of a batch and the share done."""

        def loss(batch: ImageBatch, done: Tensor) -> Loss:
            found = self.loss(batch.targets, done)
            return found if isinstance(found, Loss) else Loss(found, {})

        return [self.encoder, self.decoder], loss

    def replay(self, dataset: Dataset, variant: Variant, checkpoint: Checkpoint) -> None:
        method = (
            RoleReplay(**self.config.replay.model_dump())
            if variant == "ours"
            else PooledReplay(**self.config.published_replay.model_dump())
        )
        images = self.frames(dataset, sample(split_frames(dataset, "train"), MOST_ENCODED))
        replay(
            self.encoder,
            self.decoder,
            images,
            method,
            latents=self.encode_all(images),
            prepare=self.base if images.features and not self.decodes_features else None,
            seed=self.config.seed,
            checkpoint=checkpoint,
        )

    def replayed_scenes(self, images: ImageSet, latents: Tensor, count: int) -> tuple[Decoded, Tensor | None]:
        """For the report: scenes like those that replay trains on, with their latents if they have any."""
        drawn, _ = Recombiner(self.decoder, latents).draw(count)
        return self.decoder(drawn), drawn

    def calibrate(self, dataset: Dataset) -> None:
        self.familiarity = _familiarity(dataset, self.config.flagged)
        if self.reconstructs:
            _calibrate_slots(self, dataset)

    def readout_examples(self, latents: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """What the readout is fitted on, given the encoder's latents of `train` and their classes."""
        return latents, targets

    def _modules(self) -> nn.ModuleDict:
        parts = {"encoder": self.encoder, "decoder": self.decoder, "readout": self.readout}
        return nn.ModuleDict({name: part for name, part in parts.items() if part is not None})

    def state(self) -> dict[str, Tensor]:
        state = {f"model/{name}": weight for name, weight in self._modules().state_dict().items()}
        state |= {"tolerance": torch.tensor(self.tolerance), "most_surprise": torch.tensor(self.most_surprise)}
        if self.prior:
            state["prototypes"] = self.prior.prototypes
        if self.familiarity:
            state |= {f"familiarity/{name}": part for name, part in self.familiarity.tensors().items()}
        return state

    def restore(self, state: Mapping[str, Tensor]) -> None:
        self._modules().load_state_dict(under("model/", state))
        self.tolerance, self.most_surprise = state["tolerance"].item(), state["most_surprise"].item()
        if self.has_masks:
            self.prior = SlotPrior(state["prototypes"].to(self.device), self.decoder)
        if stored := under("familiarity/", state):
            self.familiarity = Familiarity.from_tensors(stored)

    # Answering.

    def frames(self, dataset: Dataset, indices: np.ndarray) -> ImageSet:
        features = CachedFeatures(self.base, dataset, indices, self.size) if self.base and not self.base.lora else None
        return ImageSet(dataset.frames, indices, self.size, self.device, features, self.decodes_features)

    @torch.no_grad()
    def encode_all(self, images: ImageSet) -> Tensor:
        return torch.cat([self.encoder(images.inputs(part)) for part in images.parts(self.batch)])

    @torch.no_grad()
    def infer(self, inputs: Tensor, targets: Tensor, searching: Variant | None) -> Tensor:
        """Latents from the encoder's `inputs` alone, or after one kind of search for the decoder's `targets`."""
        guess = self.encoder(inputs)
        return self.search(guess, targets, searching) if searching else guess

    def search(self, guess: Tensor, targets: Tensor, variant: Variant) -> Tensor:
        settings = self.config.search.model_dump(exclude={"prototypes", "left_alone"})
        method = (
            EntropySearch(self.readout, **self.config.published_search.model_dump())
            if variant == "published"
            else PriorSearch(self.prior, tolerance=self.tolerance, **settings)
        )
        return search(lambda _: guess, self.decoder, targets, method).latents

    def misfit(self, latents: Tensor, targets: Tensor) -> Tensor:
        """What search compares with its `tolerance`, for each image."""
        return squared_error(self.decoder, latents, targets)

    def surprise(self, latents: Tensor, targets: Tensor) -> Tensor:
        """What `predict` compares with `most_surprise`, for each image."""
        return worst_region((self.decoder(latents).values - targets).square().mean(dim=1, keepdim=True))

    def masks(self, latents: Tensor) -> np.ndarray:
        return to_labels(self.decoder(latents).masks, self.data.resolution)

    @torch.no_grad()
    def predictions(self, pictures: Iterable[Image.Image], search: bool) -> Iterator[Prediction]:
        for frames, seen, latents in self._latents(pictures, search):
            scores = self.surprise(latents, seen).tolist() if self.reconstructs else [None] * len(latents)
            masks = self.masks(latents) if self.has_masks else [None] * len(latents)
            unlike = self.familiarity.unlike(frames) if self.familiarity else [False] * len(latents)
            for (objects, behind), score, odd, latent, mask, frame in zip(
                self.things(latents), scores, unlike, latents, masks, frames, strict=True
            ):
                flagged = odd or (score is not None and score > self.most_surprise)
                yield Prediction(objects, behind, score, flagged, latent.cpu().numpy(), mask, Image.fromarray(frame))

    @torch.no_grad()
    def arrays(self, dataset: Dataset, frames: np.ndarray, search: bool) -> Iterator[dict[str, np.ndarray]]:
        images = self.frames(dataset, frames)
        for part in images.parts(self.batch):
            latents = self.infer(images.inputs(part), images[part], "ours" if search else None)
            yield {"slots": latents.cpu().numpy()} | ({"masks": self.masks(latents)} if self.has_masks else {})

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

    def _latents(self, pictures: Iterable[Image.Image], search: bool) -> Iterator[tuple[np.ndarray, Tensor, Tensor]]:
        """Batches of frames, of what the decoder should reconstruct, and of latents."""
        prepared = (prepare_image(picture, self.data.resolution) for picture in pictures)
        while batch := list(islice(prepared, self.batch)):
            seen = to_tensor(frames := np.stack(batch), self.size, self.device)
            if self.base and self.decodes_features:
                seen = self.base(seen)
            yield frames, seen, self.infer(seen, seen, "ours" if search else None)


# Mistakes that are caught before a run on images is begun.


def _slots_needed(dataset: Dataset, split: str) -> int:
    if dataset.labels is None:
        return 1
    return 1 + int((dataset.labels.objects[dataset.splits[split]] >= 0).sum(axis=1).max(initial=0))


def _try_out(family: type[ImageModel], config: ImageConfig, dataset: Dataset) -> None:
    """Put two images through a family's modules and loss."""
    with running(f"The family {family.kind!r} failed on its first images"), seeded(0), torch.enable_grad():
        model = family(config, DataRecord.of(dataset, dataset.path), torch.device("cpu"))
        before = dict(vars(model))
        model.build()
        if kept := [name for name, value in vars(model).items() if value is not before.get(name)]:
            raise CompogenError(
                f"Its `build` sets self.{kept[0]}, which is never trained or stored. Put it in one of the two modules."
            )
        images = torch.rand(2, 3, *model.size)
        latents = _shaped("Its encoder's latent", model.encoder(images), 2, *model.shape)
        if not isinstance(decoded := model.decoder(latents), Decoded):
            raise CompogenError("Its decoder must return `compogen.inversion.Decoded(values, masks)`.")
        _shaped("Its decoder's `values`", decoded.values, *images.shape)
        masks = _shaped("Its decoder's `masks`", decoded.masks, 2, model.slots, *model.size)
        if (masks.sum(dim=1) - 1).abs().max() > 0.01:
            raise CompogenError("Its decoder's `masks` must sum to one over the slots.")
        if config.search.pixel_share < 1 and "pixels" not in inspect.signature(model.decoder.forward).parameters:
            raise CompogenError("search.pixel_share needs a decoder that takes `pixels`. Leave it at 1.")
        loss = model.loss(images, torch.tensor(0.0))
        if not _shaped("Its loss", loss.total if isinstance(loss, Loss) else loss).requires_grad:
            raise CompogenError("Its loss does not depend on any weight. Do not detach it.")


def _shaped(what: str, found: object, *shape: int) -> Tensor:
    if not isinstance(found, Tensor) or found.shape != shape:
        given = list(found.shape) if isinstance(found, Tensor) else type(found).__name__
        raise CompogenError(f"{what} must be a tensor {list(shape)}, and is {given}.")
    return found


# What is fitted after each stage of training. Only `train` is learned from, and only `val` sets a threshold.
MOST_DESCRIBED = 1000  # training frames, whose statistics say what is familiar


def slot_targets(model: ImageModel, dataset: Dataset, indices: np.ndarray) -> Tensor:
    assert dataset.labels is not None
    objects, background = dataset.labels.objects[indices], dataset.labels.background[indices]
    return model.classes.targets(objects, background, model.slots).to(model.device)


@torch.no_grad()
def _calibrate_slots(model: ImageModel, dataset: Dataset) -> None:
    """Fit what depends on unsupervised slots: the readout, search's prior and two thresholds."""
    config = model.config
    images = model.frames(dataset, sample(split_frames(dataset, "train"), MOST_ENCODED))
    latents = model.encode_all(images)
    if model.readout is not None:
        shown, targets = model.readout_examples(latents, slot_targets(model, dataset, images.indices))
        model.readout = fit_readout(shown, targets, model.classes.empty + 1, config.readout_steps, config.seed)
        model.readout.weight[:, (shown == 0).all(dim=1).all(dim=0)] = 0  # a dimension never seen has random weights
    if model.has_masks:  # prototypes of whole scenes would pull search back to the combinations seen
        model.prior = SlotPrior.fit(latents, model.decoder, config.search.prototypes)

    held_out = model.frames(dataset, validation_frames(dataset))
    guesses = model.encode_all(held_out)
    parts = held_out.parts(model.batch)
    errors = torch.cat([model.misfit(guesses[part], held_out[part]) for part in parts])
    model.tolerance = errors.quantile(config.search.left_alone).item() if config.search.left_alone else 0.0
    searched = (model.search(guesses[part], held_out[part], "ours") for part in parts)
    scores = [model.surprise(found, held_out[part]) for found, part in zip(searched, parts, strict=True)]
    model.most_surprise = most_surprise(torch.cat(scores), config.flagged)


def _familiarity(dataset: Dataset, flagged: float) -> Familiarity | None:
    train, held_out = sample(split_frames(dataset, "train"), MOST_DESCRIBED), validation_frames(dataset)
    if not len(dataset.splits["val"]):  # frames that were fitted are nearer than new ones would be
        train, held_out = np.delete(train, np.s_[::5]), train[::5]
    if not len(train):
        return None
    return Familiarity.fit((dataset.frames[i] for i in train), (dataset.frames[i] for i in held_out), flagged)
