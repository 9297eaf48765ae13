"""Every setting of the photo model. The defaults were chosen on training images and `val`, and serve all data."""

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from compogen.runs.settings import RunConfig, Section, Share

BACKBONE = "facebook/dinov2-with-registers-small"
SLOTS = 7
FAST = {"patches.fewest": 160, "patches.most": 160}  # of `segment --fast`


class PatchesConfig(Section):
    """How finely the backbone sees a picture. Its time grows a little faster than the count of patches."""

    side: PositiveInt = 20  # of a patch, in the picture's own pixels
    fewest: int = Field(default=256, ge=16, le=4096)
    most: int = Field(default=768, ge=16, le=4096)

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.fewest > self.most:
            raise ValueError("patches.fewest must not exceed patches.most.")
        return self


class GroupingConfig(Section):
    """A region's objectness is the weighted sum of these cues."""

    contrast: float = 7.5  # how much less it is like its surroundings than like itself
    attention: float = 0.15  # the mean log attention that the class token pays it
    foreground: float = 0.8
    size: float = 0.38  # its log area: more keeps an object whole, and less finds small ones
    least: float = 0.0  # the objectness that any object but the first needs
    seam: NonNegativeFloat = 0.15  # foreground regions that differ by less along their border are one object
    piece: Share = 0.3  # a loose piece of an object is an object too, if it is this large beside the main one


class SearchConfig(Section):
    colour_steps: NonNegativeInt = 2
    colour_weight: NonNegativeFloat = 0.7  # of a pixel's colour, against the encoder's guess
    edge_steps: NonNegativeInt = 6
    close_up: int = Field(default=128, ge=16, le=1024)  # patches with which the subject is encoded on its own


class ReplayConfig(Section):
    scenes: int = Field(default=800, gt=0, le=100_000)
    strength: NonNegativeFloat = 0.2  # how far the directions in which a moved object's slot changes are shrunk
    relight: Share = 0.5  # how far an object takes on the colour cast of its new background


class ReadoutConfig(Section):
    sharpness: PositiveFloat = 3.0  # of the kernel on cosines. A class may have several looks, so a plane won't do.
    ridge: PositiveFloat = 0.2


class PhotoConfig(RunConfig):
    kind: Literal["photo"] = "photo"
    preset: str = "photo"
    backbone: str = BACKBONE  # any DINOv2, as a Hub name or a folder
    slots: int = Field(default=SLOTS, ge=2, le=64)  # the most regions in a picture, background included
    patches: PatchesConfig = PatchesConfig()
    grouping: GroupingConfig = GroupingConfig()
    search: SearchConfig = SearchConfig()
    replay: ReplayConfig = ReplayConfig()
    readout: ReadoutConfig = ReadoutConfig()
    flagged: Share = 0.01  # `predict` flags pictures that are as unusual as this share of `train` and `val`
    train_images: int = Field(default=4000, ge=2, le=10_000)  # the readout's memory is the square of this
    test_images: PositiveInt = 4000  # scored in each split; a larger split is sampled
