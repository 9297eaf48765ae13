"""Every setting of the world model for real video."""

from typing import Literal

from pydantic import Field, NonNegativeInt

from compogen.backbones.patches import BACKBONE
from compogen.interfaces.video_losses import Contrast
from compogen.runs.segmentation_config import PatchesConfig
from compogen.runs.settings import Depth, RunConfig, Section, Share, TrainingConfig, Width
from compogen.tracking.config import TrackerConfig

PRESET = "tracked-dynamics"


class SlotDynamicsConfig(Section):
    width: int = Field(default=64, ge=2, le=1024)
    dropout: Share = 0.1


class ContrastiveConfig(Section):
    """Saanum et al.'s contrastive world model, with frozen features in the place of pixels."""

    grid: int = Field(default=16, ge=2, le=64)  # cells a side, to which the features are pooled
    channels: Width = 16
    hidden: Width = 256
    dim: Width = 50
    context: Depth = 4
    loss: Contrast = Contrast()


class PairsConfig(Section):
    """For separability. A scene gives a pair for each object, and costs two encodings for each of its frames."""

    scenes: NonNegativeInt = 36
    objects: int = Field(default=4, ge=2)


class TrackedConfig(RunConfig):
    kind: Literal["tracked"] = "tracked"
    preset: str = PRESET
    backbone: str = BACKBONE  # any DINOv2, as a Hub name or a folder
    slots: int = Field(default=16, ge=2, le=64)  # the most regions in a frame, background included
    patches: PatchesConfig = PatchesConfig()
    tracker: TrackerConfig = TrackerConfig()
    context: int = Field(default=12, ge=2, le=256)  # frames that a forecast can draw on
    horizon: int = Field(default=10, ge=1, le=256)
    dynamics: SlotDynamicsConfig = SlotDynamicsConfig()
    contrastive: ContrastiveConfig = ContrastiveConfig()
    training: TrainingConfig = TrainingConfig(steps=1000, batch=32, learning_rate=1e-3)  # a batch counts frames
    pairs: PairsConfig = PairsConfig()
    train_frames: int = Field(default=1000, ge=3)  # their pooled features are held in memory, at 0.2 MB a frame
    test_frames: int = Field(default=300, ge=3)  # tracked in `val`, and in each split that is scored
