"""Every setting of an audit."""

from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from compogen.runs.settings import Section, Seed

FeatureKind = Literal["patches", "slots", "flat"]


class AuditConfig(Section):
    kind: Literal["audit"] = "audit"
    encoders: tuple[str, ...] = ()  # only a record: nothing is ever loaded from these names
    seed: Seed = 0
    features: Literal["auto", "patches", "slots", "flat"] = "auto"
    grid: int = Field(default=6, gt=0, le=64)  # patches along the longer side, for pretrained encoders and the stand-in
    # A larger split is sampled.
    train_images: PositiveInt = 2000
    val_images: PositiveInt = 300
    test_images: PositiveInt = 1000  # in each scored split
    pairs: NonNegativeInt = 300
    steps: PositiveInt = 800  # of each head
