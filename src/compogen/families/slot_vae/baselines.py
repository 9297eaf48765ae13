"""The two baselines of Brady et al. The supervised one (section 5.1) matches slots to the unordered labels."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from compogen.data.store.dataset import Dataset
from compogen.families.slot_vae.model import PAPER_SIZES, SMALL_TRANSFORMER, SlotVaeModel
from compogen.interfaces.images import slot_targets
from compogen.interfaces.model import Fields, Method, Request, Variant
from compogen.interfaces.parts import PartsConfig
from compogen.metrics.readout import Classes, matched_cross_entropy
from compogen.nn.layers import mlp
from compogen.nn.protocols import Decoded, Layout, Posterior
from compogen.nn.slot_encoders import FIRST_LOG_VARIANCE, VaeEncoder
from compogen.runs.folder import Stage
from compogen.runs.settings import override
from compogen.support.errors import CompogenError
from compogen.support.processes import own_share, share_count
from compogen.training.batches import Rows
from compogen.training.frames import ImageBatch, ImageSet, random_shift
from compogen.training.loop import Loss

SUPERVISED_PRESETS: dict[str, Any] = {
    "supervised": {
        "objective": "supervised",
        "dim": 64,
        "encoder": SMALL_TRANSFORMER,
        "training": {"steps": 4800, "learning_rate": 2e-3, "clip": 1.0, "optimiser": "muon"},
    },
    "paper-g-supervised": PAPER_SIZES
    | {
        "objective": "supervised",
        "training": {"steps": 100_000, "batch": 64, "learning_rate": 1e-4, "warmup": 0, "final_rate": 1, "clip": None},
    },
}
CROWDED = {"supervised": {"training.steps": 7200}}  # more objects take longer to learn


class SupervisedModel(SlotVaeModel):
    presets, crowded = SUPERVISED_PRESETS, CROWDED
    reconstructs = has_masks = False

    @classmethod
    def owns(cls, config: Any) -> bool:
        return bool(config.objective == "supervised")

    @classmethod
    def complete(cls, config: Any, request: Request) -> PartsConfig:
        if request.dataset.labels is None:
            raise CompogenError(
                f"{request.dataset.path} has no labels, which {config.preset!r} needs. Import it with a labels.csv."
            )
        if config.augment == "copy-paste" and request.dataset.masks is None:
            raise CompogenError(f"{request.dataset.path} has no masks, which copy-paste needs. Use --augment usual.")
        sees_pixels = config.encoder.lora or not config.encoder.base
        if config.preset == "supervised" and sees_pixels and "augment" not in request.settings:
            config = override(config, {"augment": "usual"})
        return super().complete(config, request)

    @classmethod
    def refusal(cls, config: Any, stage: Stage) -> str:
        return f"Replay recombines a decoder's slots, and {config.preset} has no decoder. Use a slot VAE preset."

    @classmethod
    def methods(cls, config: Any) -> list[Method]:
        return [Method("supervised", variant=cls.encoder_variant(config))]

    @classmethod
    def baseline(cls, config: Any) -> None:
        return None

    def fields(self, method: Method | None) -> Fields:
        return super().fields(method) | {"decoder": None, "augment": self.config.augment}

    def _build_decoder(self, layout: Layout | None) -> None:
        return None

    def objective(self, dataset: Dataset, images: ImageSet) -> tuple[list[nn.Module], Callable[..., Loss]]:
        readout, targets = self.readout, slot_targets(self, dataset, images.indices)
        assert readout is not None
        self._fit_grouping(images)
        augment = self.config.augment
        paste = CopyPaste(dataset, images, self.classes) if augment == "copy-paste" else None

        def loss(batch: ImageBatch, done: Tensor) -> Loss:
            inputs, wanted = batch.inputs, targets[batch.places]
            if paste is not None:
                inputs, wanted = paste(inputs, batch.places, wanted)
            logits = readout(self.encoder(inputs if augment == "off" else usual(inputs)))
            return Loss(matched_cross_entropy(logits, wanted), {})

        return [self.encoder, readout], loss

    def search(self, guess: Tensor, targets: Tensor, variant: Variant) -> Tensor:
        return guess


# Augmentations for the supervised baseline. They draw on the device, so a step can be captured.
SHIFT = 1 / 16  # of the side
JITTER = 0.1  # of brightness and of contrast
PASTED_SHARE = 0.5


def _draws(images: Tensor, count: int) -> tuple[Tensor, ...]:
    """That many numbers from 0 to 1 for each image, [image, 1, 1, 1] each."""
    return own_share(torch.rand(count, len(images) * share_count(), 1, 1, 1, device=images.device).unbind())


def usual(images: Tensor) -> Tensor:
    """A random crop, a mirror, and a change of brightness and contrast."""
    mirror, brightness, contrast = _draws(images, 3)
    images = random_shift(images, max(1, round(SHIFT * max(images.shape[2:]))))
    images = torch.where(mirror < 0.5, images.flip(3), images) * (1 + JITTER * (2 * brightness - 1))
    grey = images.mean(dim=(1, 2, 3), keepdim=True)
    return (grey + (images - grey) * (1 + JITTER * (2 * contrast - 1))).clamp(0, 1)


class CopyPaste:
    """Moves an image's objects to any training background, by their true masks. An upper reference, and no baseline."""

    def __init__(self, dataset: Dataset, images: ImageSet, classes: Classes) -> None:
        assert dataset.masks is not None and dataset.labels is not None
        self._images, self._classes = images, classes
        self._masks = Rows(dataset.masks, images.device, images.indices)
        behind = dataset.labels.background[images.indices]
        order = behind.argsort(kind="stable")
        alike = np.roll(order, 1)[order.argsort()]
        alike = np.where(behind[alike] == behind, alike, np.arange(len(behind)))
        self._alike = torch.from_numpy(alike).to(images.device)  # another image of each one's background
        self._behind = torch.from_numpy(np.where(behind < 0, classes.empty, classes.objects + behind)).to(images.device)

    def __call__(self, images: Tensor, places: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        pasted, draw = _draws(images, 2)
        backgrounds = (draw.flatten() * len(self._images)).long().clamp(max=len(self._images) - 1)
        backgrounds = torch.where(pasted.flatten() < PASTED_SHARE, backgrounds, places)
        scenes = self._ground(backgrounds).lerp(images, self._inside(places))
        is_background = (targets >= self._classes.objects) & (targets < self._classes.empty)
        targets = torch.where(is_background, self._behind[backgrounds][:, None], targets)
        return torch.where(pasted < PASTED_SHARE, scenes, images), targets

    def _inside(self, places: Tensor) -> Tensor:
        return functional.interpolate((self._masks[places] > 0).float()[:, None], self._images.size, mode="area")

    def _ground(self, places: Tensor) -> Tensor:
        """With their objects painted over from like images, and with the mean colour where all have one."""
        pixels, hidden = self._images.pixels(places), self._inside(places).ceil()
        mean = (pixels * (1 - hidden)).sum(dim=(2, 3), keepdim=True) / (1 - hidden).sum(dim=(2, 3), keepdim=True)
        for _ in range(2):
            places = self._alike[places]
            pixels, hidden = pixels.lerp(self._images.pixels(places), hidden), hidden * self._inside(places).ceil()
        return pixels.lerp(mean.nan_to_num(0.5), hidden)


# Brady et al.'s unstructured baseline (appendix C): a residual CNN VAE whose latent is one flat vector. It has the slot
# VAE's loss and search, and no slots to give masks, a prior or replay.
SMALLEST_MAP = 4


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.change = nn.Sequential(
            nn.LeakyReLU(), nn.Conv2d(width, width, 3, padding=1), nn.LeakyReLU(), nn.Conv2d(width, width, 3, padding=1)
        )

    def forward(self, maps: Tensor) -> Tensor:
        return maps + self.change(maps)


def _pyramid(resolution: tuple[int, int]) -> list[tuple[int, int]]:
    """Map sizes from half of the image's down to the smallest."""
    sizes = [resolution]
    while len(sizes) == 1 or max(sizes[-1]) > SMALLEST_MAP:
        sizes.append(((sizes[-1][0] + 1) // 2, (sizes[-1][1] + 1) // 2))
    return sizes[1:]


class FlatEncoder(VaeEncoder):
    """Its latent is [batch, 1, dim]."""

    def __init__(self, resolution: tuple[int, int], width: int, hidden: int, dim: int) -> None:
        super().__init__()
        sizes = _pyramid(resolution)
        layers: list[nn.Module] = [nn.Conv2d(3, width, 5, stride=2, padding=2)]
        for size in sizes[1:]:
            layers += [_Residual(width), nn.AdaptiveAvgPool2d(size)]
        flat = width * sizes[-1][0] * sizes[-1][1]
        self.layers = nn.Sequential(*layers, _Residual(width), nn.Flatten(), mlp(flat, hidden, 2 * dim))

    def posterior(self, images: Tensor) -> Posterior:
        mean, log_variance = self.layers(4 * images - 2)[:, None].chunk(2, dim=-1)
        return Posterior(mean, log_variance + FIRST_LOG_VARIANCE)


class FlatDecoder(nn.Module):
    """The encoder's mirror image. It has no slots, and so no masks."""

    def __init__(self, resolution: tuple[int, int], width: int, hidden: int, dim: int) -> None:
        super().__init__()
        self.resolution = resolution
        smallest, *larger = _pyramid(resolution)[::-1]
        layers: list[nn.Module] = [
            mlp(dim, hidden, width * smallest[0] * smallest[1]),
            nn.Unflatten(1, (width, *smallest)),
        ]
        for size in larger:
            layers += [_Residual(width), nn.Upsample(size, mode="bilinear")]
        self.layers = nn.Sequential(*layers, _Residual(width), nn.Conv2d(width, 12, 3, padding=1), nn.PixelShuffle(2))

    def forward(self, latent: Tensor, pixels: Tensor | None = None) -> Decoded:
        # Convolutions run fastest in this memory order.
        maps = self.layers[:2](latent.flatten(1)).contiguous(memory_format=torch.channels_last)
        values = self.layers[2:](maps)[..., : self.resolution[0], : self.resolution[1]].contiguous() + 0.5
        return Decoded(values if pixels is None else values.flatten(2)[..., pixels])


UNSTRUCTURED_PRESETS: dict[str, Any] = {
    "unstructured": {
        "dim": 32,
        "encoder": {"kind": "flat", "width": 32},
        "decoder": {"kind": "flat", "width": 32},
        "training": {"steps": 5000, "learning_rate": 4e-3, "optimiser": "muon"},
        "loss": {"kl": 5e-6},
        "search": {"learning_rate": 0.03, "prior_weight": 1e-5},
    },
    "paper-g-unstructured": SlotVaeModel.presets["paper-g-vae"]
    | {
        "encoder": {"kind": "flat", "width": 64},
        "encoder.log_variance": FIRST_LOG_VARIANCE,
        "decoder": {"kind": "flat", "width": 64},
        "published_search": {"steps": 750},
    },
}


class UnstructuredModel(SlotVaeModel):
    presets, has_masks = UNSTRUCTURED_PRESETS, False

    @classmethod
    def owns(cls, config: Any) -> bool:
        return bool(config.decoder.kind == "flat")

    @classmethod
    def refusal(cls, config: Any, stage: Stage) -> str:
        return f"Replay recombines a decoder's slots, and {config.preset} has none. Use a slot VAE preset."

    @property
    def shape(self) -> tuple[int, int]:
        return (1, self.slots * self.config.dim) if self.config.encoder.kind == "flat" else super().shape

    def _build_encoder(self) -> nn.Module:
        """Under an encoder of slots, the decoder reads them end to end."""
        if (sizes := self.config.encoder).kind != "flat":
            return super()._build_encoder()
        return FlatEncoder(self.size, sizes.width, sizes.hidden, self.shape[1])

    def _build_decoder(self, layout: Layout | None) -> nn.Module:
        sizes = self.config.decoder
        return FlatDecoder(self.size, sizes.width, sizes.hidden, self.slots * self.config.dim)
