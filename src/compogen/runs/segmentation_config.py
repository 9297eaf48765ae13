"""Every setting of segmentation and compositing. Runs store them, and cache keys are made from them.

The defaults were chosen on training and validation images, and serve all data.
"""

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from compogen.backbones.patches import BACKBONE
from compogen.runs.settings import Section, Share

SLOTS = 7
PHOTO_SLOTS = 33  # where confidence decides how many objects there are


class PatchesConfig(Section):
    """How the backbone sees an image. Its time grows a little faster than the count of patches."""

    side: PositiveInt = 20  # of a patch, in the image's own pixels
    fewest: int = Field(default=256, ge=16, le=4096)
    most: int = Field(default=768, ge=16, le=4096)
    # By block, from the last. Patches of one object attend to the same places in these, even beside its twin.
    attention: tuple[PositiveFloat, NonNegativeFloat, NonNegativeFloat, NonNegativeFloat] = (0.5, 0.25, 0.0, 0.25)
    keys: NonNegativeFloat = 0.15  # attention spills over an object's edge, and the last block's keys do less
    blank: NonNegativeInt = 3  # an image that spans no more grey levels has no objects

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.fewest > self.most:
            raise ValueError("patches.fewest must not exceed patches.most.")
        return self


class ForegroundConfig(Section):
    neighbours: PositiveInt = 20  # on the border: so many that an object which touches it is still unlike it
    steps: NonNegativeInt = 3  # of spreading over like patches
    reach: PositiveFloat = 0.05  # of a step, as a distance between patches
    ridge: PositiveFloat = 0.1  # of the regression that learns a dataset's foreground
    examples: PositiveInt = 300  # the training images that it sees, where no run needs them all
    subject: Share = 0.5  # the threshold above which a patch belongs to the subject
    faint: Share = 0.7  # of an image's highest foreground: a lower threshold, where all of it is doubtful


class GroupingConfig(Section):
    """Of the `attention` segmenter. A region's objectness is the weighted sum of the first four."""

    contrast: float = 7.5  # how much less it is like its surroundings than like itself
    attention: float = 0.15  # the mean log attention that the class token pays it
    foreground: float = 0.8
    size: float = 0.38  # its log area: more keeps an object whole, and less finds small ones
    least: float = 0.0  # the objectness that any object but the first needs
    seam: NonNegativeFloat = 0.15  # foreground regions that differ by less along their border are one object
    sure: Share = 0.6  # the foreground that both need for that, or an object would take in its surroundings
    piece: Share = 0.3  # a loose piece of an object is an object too, if it is this large beside the main one
    patches: PositiveInt = 3  # smaller regions are mostly the backbone's noise
    # Scenery has less foreground than the first of a pair, and more of the image's border than the second.
    scenery: tuple[tuple[Share, Share], ...] = ((0.25, 0.1), (0.5, 0.5))
    reach: PositiveFloat = 0.06  # the distance over which a patch takes on the slots of like patches


class ProposalConfig(Section):
    """Of the `replay` segmenter."""

    # A confidence is the product of these powers of a mask's agreement, stability, expected IoU and objectness.
    powers: tuple[NonNegativeFloat, NonNegativeFloat, NonNegativeFloat, NonNegativeFloat] = (0.45, 0.3, 0.1, 0.15)
    least: Share = 0.4  # the confidence that an object needs
    scenery: Share = 0.1  # a mask with less objectness is never an object
    growth: float = 0.3  # added to a mask's logits, since the teacher's masks were peeled
    taken: float = Field(default=0.3, gt=0, le=1)  # a mask is dropped if surer ones cover this share of it
    voting: float = Field(default=0.7, ge=0, lt=1)  # the IoU with an object at which a proposal has a say in its mask
    subject: Share = 0.5  # the mean salience of an object that belongs to the subject


class SearchConfig(Section):
    colour_steps: NonNegativeInt = 2
    colour_weight: NonNegativeFloat = 0.7  # of a pixel's colour, against the segmenter's mask
    edge_steps: NonNegativeInt = 6
    cell: Literal[4, 8, 16] = 8  # pixels of a mask along one patch
    colours: PositiveInt = 24
    colour_spread: PositiveFloat = 0.05
    hue_weight: NonNegativeFloat = 1.5  # shade changes within an object, and hue less
    unseen_colour: PositiveFloat = 0.003  # the chance that a slot paints a colour that it has nowhere else
    reaches: tuple[PositiveInt, ...] = Field(default=(1, 3, 6), min_length=1)  # to the pixels that a pixel may follow
    edge_softness: PositiveFloat = 0.3
    close_up: int = Field(default=128, ge=16, le=1024)  # patches with which the subject is encoded on its own
    close_up_outline: PositiveFloat = 1.35  # patches that a subject touches, for each one that it would fill
    close_up_side: PositiveInt = 5  # the smallest patch there, in the image's pixels


class SegmentationConfig(Section):
    # Runs that name no segmenter were made with `attention`. New ones ask for `auto`, and store what that chose.
    segmenter: str = "attention"
    backbone: str = BACKBONE  # any DINOv2, as a Hub name or a folder
    slots: int = Field(default=SLOTS, ge=2, le=64)  # the most regions in an image, background included
    patches: PatchesConfig = PatchesConfig()
    foreground: ForegroundConfig = ForegroundConfig()
    grouping: GroupingConfig = GroupingConfig()
    proposals: ProposalConfig = ProposalConfig()
    search: SearchConfig = SearchConfig()


class CompositingConfig(Section):
    relight: Share = 0.0  # how far an object takes on the colour cast of its new background
    most_gain: float = Field(default=2.0, ge=1)  # of a colour channel, in relighting
    shrink: NonNegativeFloat = 0.35  # the log scale of a varied object lies from minus this
    grow: NonNegativeFloat = 0.25  # to this
    shift: NonNegativeFloat = 0.07  # the deviation of its place, in sides of the image
    rim: NonNegativeFloat = 0.008  # of the image's side: about how far a mask is off
    margin: NonNegativeFloat = 0.025  # of the image's side, cleared around an object so that no outline of it is left
    least_area: Share = 0.01  # of a subject that is replayed
    most_area: Share = 0.85  # a larger one leaves too little background
    rectangle: tuple[Share, Share] = (0.5, 0.9)  # the range of the sides that the random-paste baseline cuts


class CuttingConfig(SegmentationConfig):
    """For a job that recombines a dataset's images, and keeps no model of its own."""

    masks: Literal["found", "own"] = "found"
    compositing: CompositingConfig = CompositingConfig()
