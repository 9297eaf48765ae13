"""The settings of the models on photographs."""

from typing import Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from compogen.backbones.patches import BACKBONE
from compogen.runs.replay_config import AdaptationConfig
from compogen.runs.segmentation_config import SLOTS, CompositingConfig, SegmentationConfig
from compogen.runs.settings import Depth, RunConfig, Section, Share, TrainingConfig, Width


class ReplayConfig(CompositingConfig):
    """An object keeps its size and takes the place of the background's own, since the readout sees it cut out."""

    scenes: int = Field(default=800, gt=0, le=100_000)
    strength: NonNegativeFloat = 0.2  # how far the directions in which a moved object's slot changes are shrunk
    relight: Share = 0.5
    shrink: NonNegativeFloat = 0
    grow: NonNegativeFloat = 0
    shift: NonNegativeFloat = 0


class ReadoutConfig(Section):
    sharpness: PositiveFloat = 3.0  # of the kernel on cosines. A class may have several looks, so a plane won't do.
    ridge: PositiveFloat = 0.2
    fewest_for_offset: PositiveInt = 10  # examples that a class needs to have its scores adjusted
    offset_cost: NonNegativeFloat = 0.2  # on the squares of those adjustments
    neighbours: PositiveInt = 3  # the nearest training images, whose mean distance is an image's surprise
    far_out: NonNegativeFloat = 3.0  # interquartile ranges above the upper quartile that are always flagged (Tukey)


class ReplayingConfig(SegmentationConfig, RunConfig):
    replay: ReplayConfig = ReplayConfig()
    readout: ReadoutConfig = ReadoutConfig()
    flagged: Share = 0.01  # `predict` flags images that are as unusual as this share of `train` and `val`
    train_images: int = Field(default=4000, ge=2, le=10_000)  # the readout's memory is the square of this
    test_images: PositiveInt = 4000  # scored in each split; a larger split is sampled


class PhotoConfig(ReplayingConfig):
    kind: Literal["photo"] = "photo"
    preset: str = "photo"
    adaptation: AdaptationConfig = AdaptationConfig()


class ProbeConfig(ReplayingConfig):
    """Its segmenter only finds the objects to replay."""

    kind: Literal["probe"] = "probe"
    preset: str = "probe"
    base: str = "dinov2"  # the model that is read: a short name, a Hub name or a folder


class DecoderConfig(Section):
    hidden: Width = 256
    depth: Depth = 3  # hidden layers


class DinosaurConfig(RunConfig):
    """Its defaults are narrowed for a CPU."""

    kind: Literal["dinosaur"] = "dinosaur"
    preset: str = "dinosaur"
    backbone: str = BACKBONE  # any DINOv2, as a Hub name or a folder
    slots: int = Field(default=SLOTS, ge=2, le=64)
    grid: int = Field(default=16, ge=2, le=64)  # patches a side, into which an image is squeezed
    dim: Width = 128
    iterations: Depth = 3
    decoder: DecoderConfig = DecoderConfig()
    training: TrainingConfig = TrainingConfig(steps=3000, batch=8, learning_rate=1e-3, clip=1.0)
    readout: ReadoutConfig = ReadoutConfig()
    flagged: Share = 0.01
    train_images: int = Field(default=4000, ge=2)  # each takes 0.8 MB of disk while it trains
    test_images: PositiveInt = 4000


DINOSAUR_PRESETS: dict[str, Any] = {
    "dinosaur": {},
    "paper-dinosaur": {
        "dim": 256,
        "decoder.hidden": 2048,
        "training": {"steps": 200_000, "batch": 64, "learning_rate": 4e-4, "final_rate": 0.25},
        "train_images": 120_000,
    },
}
