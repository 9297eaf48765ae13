"""The layered family."""

import math
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from compogen.data.store.dataset import Dataset
from compogen.data.store.sampling import split_frames
from compogen.families.images.image_set import ImageSet
from compogen.families.images.parts import PartsModel
from compogen.families.images.parts_config import PartsConfig
from compogen.families.interface import Request, Variant
from compogen.families.layered.config import CROWDED, PRESETS
from compogen.families.layered.course import choose_course
from compogen.families.layered.decoder import LayeredDecoder
from compogen.families.layered.encoder import LayeredEncoder
from compogen.families.layered.latent import LayeredShape
from compogen.families.layered.lessons import recombine
from compogen.families.layered.loss import explain, layered_loss
from compogen.families.layered.replay import layered_replay_loss
from compogen.families.layered.search import SceneSearch, candidates, search_scenes
from compogen.families.layered.surprise import surprise
from compogen.nn.protocols import Decoded
from compogen.runs.settings import MOST_SLOTS
from compogen.support.errors import CompogenError
from compogen.training.loop import Loss, Schedule, fit
from compogen.training.state import Checkpoint


class LayeredModel(PartsModel):
    presets, crowded = PRESETS, CROWDED
    retuned: ClassVar = {"layered": ("layers.median", "layers.overlaps", "replay.steps", "replay.batch", "replay.real")}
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
    def conflicts(cls, config: Any) -> dict[str, object]:
        return {
            "dim must exceed encoder.background_dim + layers.texture_dim + 6, to leave room for a pose and a shape.": (
                config.dim < config.encoder.background_dim + config.layers.texture_dim + 7
            ),
            "The layered model replays the parts of real images, so replay.real must be at least 1.": (
                not config.replay.real
            ),
            f"slots and layers.spare_slots must not exceed {MOST_SLOTS} together.": (
                config.slots + config.layers.spare_slots > MOST_SLOTS
            ),
        }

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
        seen, course = explain(self.encoder, self.decoder, real), choose_course(self.config.layers.overlaps)
        lesson = recombine(self.encoder, self.decoder, real, seen, count, course)
        return Decoded(lesson.images), None

    def readout_examples(self, latents: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Search makes doubtful objects wholly present and moves them, so scenery must be known by its appearance."""
        latents = torch.cat([latents, candidates(self.decoder.shape, latents)])
        latents[..., list(self.decoder.layout.position)] = 0
        return latents, targets.repeat(2, 1)

    def search(self, guess: Tensor, targets: Tensor, variant: Variant) -> Tensor:
        if variant == "published":
            return super().search(guess, targets, variant)
        assert self.prior is not None
        settings = self.config.search.model_dump(exclude={"prototypes", "left_alone", "pixel_share"})
        costs = self.config.layers.model_dump(include={"object_cost", "area_cost"})
        moves = SceneSearch(self.prior, tolerance=self.tolerance, **settings, **costs)
        return search_scenes(self.encoder, self.decoder, targets, guess, moves)

    def surprise(self, latents: Tensor, targets: Tensor) -> Tensor:
        assert self.prior is not None
        return surprise(self.decoder, self.prior, latents, targets)

    misfit = surprise
