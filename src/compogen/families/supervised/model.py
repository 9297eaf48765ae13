"""The supervised baseline of Brady et al. (section 5.1): cross-entropy on slots, matched to the unordered labels."""

from collections.abc import Callable
from typing import Any, ClassVar

from torch import Tensor, nn

from compogen.data.store.dataset import Dataset
from compogen.families.images.calibration import slot_targets
from compogen.families.images.image_set import ImageBatch, ImageSet
from compogen.families.images.parts_config import PartsConfig
from compogen.families.interface import Fields, Method, Request, Variant
from compogen.families.slot_vae.config import PAPER_SIZES, SMALL_TRANSFORMER
from compogen.families.slot_vae.model import SlotVaeModel
from compogen.families.supervised.augmenting import CopyPaste, usual
from compogen.metrics.readout import matched_cross_entropy
from compogen.nn.protocols import Layout
from compogen.runs.settings import override
from compogen.runs.stages import Stage
from compogen.support.errors import CompogenError
from compogen.training.loop import Loss

PRESETS: dict[str, Any] = {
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
    presets, crowded = PRESETS, CROWDED
    retuned: ClassVar[Any] = {
        "supervised": ("augment", "training.steps", "training.learning_rate", "replay.steps"),
        "paper-g-supervised": ("encoder.grid",),
    }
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
