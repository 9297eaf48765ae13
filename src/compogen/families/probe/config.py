"""The settings of a probe. Its readout and replay are the photo model's."""

from typing import Literal

from pydantic import Field, PositiveInt

from compogen.families.photo.config import BACKBONE, ReadoutConfig, ReplayConfig
from compogen.runs.settings import RunConfig, Share


class ProbeConfig(RunConfig):
    kind: Literal["probe"] = "probe"
    preset: str = "probe"
    base: str = "dinov2"  # the model that is read: a short name, a Hub name or a folder
    backbone: str = BACKBONE  # the DINOv2 that finds the objects to replay
    replay: ReplayConfig = ReplayConfig()
    readout: ReadoutConfig = ReadoutConfig()
    flagged: Share = 0.01
    train_images: int = Field(default=4000, ge=2, le=10_000)  # the readout's memory is the square of this
    test_images: PositiveInt = 4000
