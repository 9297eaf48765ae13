"""Every setting of a classifier's audit and of its repair."""

from typing import Literal

from pydantic import Field

from compogen.runs.segmentation_config import CuttingConfig
from compogen.runs.settings import Seed

AUDIT, REPAIR = "classifier-audit", "repair"
MOST_IMAGES = 100_000


class ClassifierConfig(CuttingConfig):
    kind: str
    classifier: str = ""  # only a record: nothing is ever loaded from this name
    seed: Seed = 0
    weights: str = ""  # a hash of the model's, its preprocessing and how its outputs match the classes
    # The next four overrule the model's own preprocessing.
    size: int | None = Field(default=None, ge=1, le=4096)
    normalisation: str | None = None
    channels: Literal["rgb", "bgr"] | None = None
    crop: float | None = Field(default=None, ge=0, le=1)  # the central share of the shorter side; 0 stretches it all
    test_images: int = Field(default=2000, ge=2, le=MOST_IMAGES)  # scored in each split; a larger one is sampled


class ContextConfig(ClassifierConfig):
    kind: Literal["classifier-audit"] = "classifier-audit"
    swapped_images: int = Field(default=300, ge=0, le=MOST_IMAGES)  # of those scored, given other backgrounds


class RepairConfig(ClassifierConfig):
    kind: Literal["repair"] = "repair"
    train_images: int = Field(default=4000, ge=4, le=MOST_IMAGES)
    val_images: int = Field(default=240, ge=4, le=MOST_IMAGES)
    scenes: int = Field(default=1200, ge=4, le=MOST_IMAGES)  # replayed, and as many for the random-paste baseline
    baselines: bool = True
    lora: bool = False
    steps: int = Field(default=150, ge=1, le=10**7)  # of LoRA
