"""The layered family, and its presets."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from compogen.data.store.dataset import Dataset, split_frames
from compogen.families.layered.decoder import LayeredDecoder, LayeredShape
from compogen.families.layered.encoder import LayeredEncoder
from compogen.families.layered.search import SceneSearch, candidates, surprise
from compogen.families.layered.training import explain, layered_loss, layered_replay_loss, recombine, replay_schedule
from compogen.interfaces.model import Request, Variant
from compogen.interfaces.parts import PartsConfig, PartsModel
from compogen.nn.protocols import Decoded
from compogen.support.errors import CompogenError
from compogen.training.frames import ImageSet
from compogen.training.loop import Loss, Schedule, fit
from compogen.training.state import Checkpoint

PRESETS: dict[str, Any] = {
    "layered": {
        "dim": 47,
        "encoder": {"width": 24, "window": 0.5, "background_dim": 16},
        "layers": {"median": 60.0},
        "training": {"steps": 900, "batch": 24, "clip": 1.0, "final_rate": 0.4},
        "replay": {"steps": 600, "batch": 16, "real": 24, "learning_rate": 2e-3},
        "search": {
            "steps": 6,
            "learning_rate": 0.15,
            "prior_weight": 0.5,
            "proposals": 8,
            "prototypes": 192,
            "left_alone": 0.95,
        },
    },
}
# Scenes of more than two objects, which are mostly smaller and may overlap, take longer to learn.
CROWDED: dict[str, Any] = {
    "layered": {
        "encoder.width": 48,
        "layers": {"spare_slots": 1, "overlaps": True},
        "training.steps": 1200,
        "replay": {"steps": 4800, "batch": 32, "real": 16},
        "search": {"steps": 20, "proposals": 16, "left_alone": 0.4},
    },
}


class LayeredModel(PartsModel):
    presets, crowded = PRESETS, CROWDED
    judged_after = "replay"  # which trains its decoder too
    encoder: LayeredEncoder
    decoder: LayeredDecoder

    @classmethod
    def default_preset(cls, dataset: Dataset) -> str | None:
        return "layered"

    @classmethod
    def owns(cls, config: Any) -> bool:
        return bool(config.encoder.kind == "layered")

    @classmethod
    def complete(cls, config: Any, request: Request) -> PartsConfig:
        if config.loss != PartsConfig().loss or config.search.pixel_share < 1:
            raise CompogenError(
                "The layered model ignores the `loss` settings and `search.pixel_share`. "
                "Use its `layers` settings, or another preset."
            )
        return config

    @property
    def patch(self) -> int:
        return super().patch + super().patch % 2  # it looks at half patches too

    @property
    def slots(self) -> int:
        return self.config.slots + self.config.layers.spare_slots

    def build(self) -> tuple[LayeredEncoder, LayeredDecoder]:
        sizes, layers = self.config.encoder, self.config.layers
        window = sizes.window * max(self.size)
        canvas = min(layers.canvas, 4 * math.ceil(window / 4))
        dims = self.config.dim, layers.texture_dim, sizes.background_dim
        shape = LayeredShape(self.size, self.slots, *dims, window, canvas, layers.spare_slots)
        decoder = LayeredDecoder(shape, self.config.decoder.hidden)
        return LayeredEncoder(shape, decoder.background, self.patch // 2, sizes.width, sizes.hidden), decoder

    def loss(self, images: Tensor, done: Tensor) -> Loss:
        return layered_loss(self.encoder, self.decoder, images, self.config.layers, done)[0]

    def replay(self, dataset: Dataset, variant: Variant, checkpoint: Checkpoint) -> None:
        if variant == "published":
            super().replay(dataset, variant, checkpoint)
            return
        config, parts = self.config, (self.encoder, self.decoder)
        batches = self.frames(dataset, split_frames(dataset, "train")).batches(config.replay.real)

        def loss(done: Tensor) -> Loss:
            return layered_replay_loss(*parts, batches().targets, self.config.layers, done, config.replay.batch)

        shared = config.training.model_dump(include={"clip", "optimiser"})
        schedule, trained = Schedule(config.replay.steps, config.replay.learning_rate, **shared), nn.ModuleList(parts)
        fit(trained, loss, schedule, batches=batches, seed=config.seed, title="replay", checkpoint=checkpoint)

    def replayed_scenes(self, images: ImageSet, latents: Tensor, count: int) -> tuple[Decoded, None]:
        real = images[torch.arange(len(images))[: 4 * count]]
        seen, schedule = explain(self.encoder, self.decoder, real), replay_schedule(self.config.layers.overlaps)
        targets = recombine(self.encoder, self.decoder, real, seen, count, schedule)
        return Decoded(targets.images), None

    def readout_examples(self, latents: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Search makes doubtful objects wholly present and moves them, so scenery must be known by its appearance."""
        latents = torch.cat([latents, candidates(self.decoder.shape, latents)])
        latents[..., list(self.decoder.layout.position)] = 0
        return latents, targets.repeat(2, 1)

    def search(self, guess: Tensor, targets: Tensor, variant: Variant) -> Tensor:
        if variant == "published":
            return super().search(guess, targets, variant)
        assert self.prior is not None
        settings, costs = self.config.search, self.config.layers
        return SceneSearch(self.encoder, self.decoder, self.prior, settings, costs, self.tolerance)(targets, guess)

    def surprise(self, latents: Tensor, targets: Tensor) -> Tensor:
        assert self.prior is not None
        return surprise(self.decoder, self.prior, latents, targets)

    misfit = surprise
