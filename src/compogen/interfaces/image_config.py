"""The settings that all families on small images have."""

from typing import Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from compogen.runs.settings import (
    MOST_BATCH,
    Batch,
    PositiveShare,
    RunConfig,
    Section,
    Share,
    Slots,
    TrainingConfig,
    Width,
)


class ReplayConfig(Section):
    steps: PositiveInt = 700
    learning_rate: PositiveFloat = 1e-3
    batch: Batch = 32
    real: int = Field(default=16, ge=0, le=MOST_BATCH)
    reuse: PositiveInt = 1


class PublishedReplayConfig(Section):
    steps: PositiveInt = 15_000
    learning_rate: PositiveFloat = 5e-4
    batch: Batch = 64
    reuse: PositiveInt = 1


class SearchConfig(Section):
    steps: NonNegativeInt = 40
    learning_rate: PositiveFloat = 0.1
    prior_weight: NonNegativeFloat = 1e-4
    proposals: NonNegativeInt = 4
    pixel_share: PositiveShare = 1.0
    prototypes: PositiveInt = 256
    left_alone: Share = 0.7  # search skips images that are explained as well as this share of `val`


class PublishedSearchConfig(Section):
    steps: NonNegativeInt = 300
    learning_rate: PositiveFloat = 1e-3
    entropy_weight: NonNegativeFloat = 10.0


class ImageConfig(RunConfig):
    resolution: int = Field(default=64, ge=8)  # longer side; larger data is scaled down to it
    slots: Slots = 3
    dim: Width = 40
    training: TrainingConfig = TrainingConfig(steps=2000, batch=32, learning_rate=2e-3, clip=0.1)
    micro_batch: PositiveInt | None = None  # most images at once; a step sums the gradients of several
    readout_steps: PositiveInt = 1500
    replay: ReplayConfig = ReplayConfig()
    search: SearchConfig = SearchConfig()
    flagged: Share = 0.02  # `predict` flags images that are explained as badly as this share of `val`
    published_replay: PublishedReplayConfig = PublishedReplayConfig()
    published_search: PublishedSearchConfig = PublishedSearchConfig()
    test_images: PositiveInt = 2000  # scored in each split; a larger split is sampled
    theory_images: NonNegativeInt = 16  # for J-ARI, JIS and the interaction degree

    @model_validator(mode="after")
    def _batch_divides(self) -> Self:
        if self.training.batch % self.images_at_once:
            raise ValueError("training.batch must be a multiple of micro_batch.")
        return self

    @property
    def images_at_once(self) -> int:
        return min(self.training.batch, self.micro_batch or self.training.batch)
