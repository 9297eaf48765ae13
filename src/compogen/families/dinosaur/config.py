"""The settings of DINOSAUR. The defaults are narrowed for a CPU."""

from typing import Any, Literal

from pydantic import Field, PositiveInt

from compogen.families.photo.config import BACKBONE, SLOTS, ReadoutConfig
from compogen.runs.settings import Depth, RunConfig, Section, Share, TrainingConfig, Width


class DecoderConfig(Section):
    hidden: Width = 256
    depth: Depth = 3  # hidden layers


class DinosaurConfig(RunConfig):
    kind: Literal["dinosaur"] = "dinosaur"
    preset: str = "dinosaur"
    backbone: str = BACKBONE  # any DINOv2, as a Hub name or a folder
    slots: int = Field(default=SLOTS, ge=2, le=64)
    grid: int = Field(default=16, ge=2, le=64)  # patches a side, into which a picture is squeezed
    dim: Width = 128
    iterations: Depth = 3
    decoder: DecoderConfig = DecoderConfig()
    training: TrainingConfig = TrainingConfig(steps=3000, batch=8, learning_rate=1e-3, clip=1.0)
    readout: ReadoutConfig = ReadoutConfig()
    flagged: Share = 0.01
    train_images: int = Field(default=4000, ge=2)  # each takes 0.8 MB of disk while it trains
    test_images: PositiveInt = 4000


PRESETS: dict[str, Any] = {
    "dinosaur": {},
    "paper-dinosaur": {
        "dim": 256,
        "decoder.hidden": 2048,
        "training": {"steps": 200_000, "batch": 64, "learning_rate": 4e-4, "final_rate": 0.25},
        "train_images": 120_000,
    },
}
