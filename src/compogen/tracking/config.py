"""Every tuned number of the tracker. Runs store them, and the cache key of tracks is made from them."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from compogen.runs.settings import Listed, PositiveShare, Section, Share

Chance = Annotated[float, Field(gt=0, lt=1)]
Frames = Annotated[int, Field(gt=0, le=256)]  # that are held in memory
Bins = Annotated[int, Field(gt=0, le=32)]  # so that a colour's bin fits in 16 bits


class TrackerConfig(Section):
    """Lengths are in working pixels, and an object's size is the root of its area."""

    cell: int = Field(default=12, ge=8, le=32)  # working pixels along one patch

    # Motion.
    camera_stride: int = Field(default=8, gt=0, le=8)  # between the points to which the camera's motion is fitted
    camera_slack: PositiveFloat = 1.0
    mismatch: int = Field(default=20, gt=0, le=255)  # grey levels, beyond which two pixels are simply different
    camera_gain: Share = 0.9  # the camera has moved only if that leaves at most this share of the mismatch
    least_gain: NonNegativeFloat = 0.2  # and saves this many grey levels besides
    flow_noise: PositiveFloat = 0.3
    grey_noise: PositiveFloat = 2.0  # grey levels
    cut_likeness: Share = 0.65  # fast motion leaves about 0.85, and a cut within one room about 0.5

    # Colour histograms, in which shade counts for less than hue.
    shade_bins: Bins = 10
    hue_bins: Bins = 16  # for each of the shares of red and of blue
    dark: PositiveFloat = 20.0  # grey levels added to each channel, so that the hue of black is not noise
    widest_share: PositiveShare = 0.7  # of red or of blue, which the last bin reaches
    unseen_colours: PositiveShare = 0.05  # this share of a histogram is spread evenly over all colours

    # Foreground. The same spot of the background is looked up in the frames that lie `compared` before and after.
    compared: Annotated[tuple[Frames, ...], Field(min_length=1), Listed] = (2, 4, 7, 11, 16, 22)
    memory: PositiveInt = 60  # frames, over which the head forgets
    ridge: PositiveFloat = 0.02
    salience_sharpness: float = Field(default=10.0, gt=0, le=100)
    still_background: NonNegativeFloat = 0.05  # how far being still makes even a salient patch background
    lively: PositiveShare = 0.01  # once this share of what is salient moves, the rest of it counts for little
    head_odds: PositiveFloat = 10.0  # the log odds between the head's 0 and its 1
    even_guess: Share = 0.55  # above a half, since flow and attention both spill over an object's edge
    rim_odds: float = 1.0  # the most for a patch on an object's rim, which is only partly the object's
    background_odds: float = -1.5  # below which a pixel stands for the background in other frames
    colour_steps: NonNegativeInt = 2
    colour_weight: NonNegativeFloat = 1.2
    colour_odds: NonNegativeFloat = 3.0  # the most that a colour can say
    colour_noise: PositiveFloat = 14.0  # grey levels
    around: PositiveInt = 5  # patches, over which an object's colours are set against the background's
    chance_match: Chance = 0.04  # that a pixel of the foreground has the background's colour
    surest_match: Chance = 0.99  # the most for a pixel of the background
    blur: PositiveFloat = 1.0

    # Association.
    swerve: NonNegativeFloat = 0.6  # of its size: how far from its path a track may be found
    edge: NonNegativeFloat = 0.1  # of its size: how well it knows its outline
    claim: Share = 0.1  # of its shape or of a blob, whichever is smaller, that it must cover to compete for the blob
    price: PositiveFloat = 0.3  # the log chance that it must add to a shared blob, for each pixel of its shape
    off_shape: PositiveFloat = 0.2  # the chance of a pixel just outside its shape, against one inside
    feature_weight: NonNegativeFloat = 4.0
    shape_rate: Share = 0.5
    look_rate: Share = 0.1
    velocity_rate: Share = 0.3
    crowded_rate: Share = 0.2  # how fast it learns while it touches another, against while it is alone
    shrinking: Share = 0.985  # an area that falls faster from frame to frame is being hidden
    kept_behind: Share = 0.9  # of the part of its shape that another hides
    patience: NonNegativeInt = 25  # frames for which a hidden track is waited for

    # New tracks.
    smallest_piece: PositiveFloat = 1 / 3  # in patches: a loose piece of foreground that may be an object
    smallest_part: PositiveFloat = 1.0  # in patches: a part of another hue that may be one
    thinnest_part: PositiveInt = 5
    vivid: int = Field(default=50, ge=0, le=255)  # the least saturation at which a pixel has a hue
    hue_spread: PositiveFloat = 3.0  # of OpenCV's 180
    faintest_peak: NonNegativeFloat = 4.8  # pixels at one hue
    intact: Share = 0.85  # of its whole area, which an object's pieces must have between them to be objects
    retry: PositiveInt = 5  # frames, before a track is searched for parts again

    # Track validation.
    tentative: Frames = 20  # frames, after which a new track is validated
    gap: NonNegativeFloat = 0.05  # of its size: pieces that lie closer touch
    proof: NonNegativeInt = 4  # frames in which an object must be seen, and be seen apart from any other
    stray: NonNegativeFloat = 0.1  # of its size, for each frame that an object is lost
    slide: NonNegativeFloat = 0.4  # of their joint size: two that shift further against each other are not one body
    same_colours: Share = 0.8  # Bhattacharyya's coefficient of two histograms

    @property
    def held(self) -> int:
        """Frames whose labels may still change, so that a validation reaches as far back as it waited."""
        return 2 * self.tentative
