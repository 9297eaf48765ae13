"""The settings of the tracker. Runs store them, and the cache key of tracks is made from them."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveFloat

from compogen.runs.settings import Section, Share

Frames = Annotated[int, Field(gt=0, le=256)]  # that are held in memory
# Objects in video are often small, and most frames are never segmented, so those that are get all patches.
FINE = {"patches.fewest": 768}
# Tracks lose far less with fewer keyframes than with fewer patches in each.
FAST = {"stride": 10, "strain": 0.4, "close_up": 600}


class TrackerConfig(Section):
    """Lengths are in patches."""

    # Keyframes, which the segmenter sees.
    stride: Frames = 5  # the most frames from one to the next
    strain: PositiveFloat = 0.15  # or sooner, when the shares of each frame that flow cannot explain add up to this
    cut: Share = 0.65  # the likeness of their features below which a new scene starts. Fast motion leaves about 0.85.

    # Close-ups of a keyframe's small moving objects.
    zoom: float = Field(default=2.0, ge=1, le=4)  # at 1 there are none
    close_up: int = Field(default=1300, ge=16, le=4096)  # the most patches that one gets
    large: PositiveFloat = 30  # an object of more patches needs none

    # How well a patch suits a track: the cosine to one of its earlier patches, less costs for colour and distance.
    colour: NonNegativeFloat = 1.5
    distance: NonNegativeFloat = 0.1
    reach: PositiveFloat = 1.5  # how far a patch may be from where flow took it
    swerve: NonNegativeFloat = 0.05  # added to that, for each frame that its track is hidden

    # Matching tracks with the segmenter's objects.
    look: NonNegativeFloat = 2.0  # the weight of their colours and mean features, beside their overlap
    match: float = 0.25  # the score that a match needs
    patience: Frames = 25  # for which a track that is not found is waited for

    # Which tracks are shown.
    held: Frames = 30  # the least by which a frame is delayed, so that later ones can speak for its tracks
    proof: PositiveFloat = 5.0  # the sum over its frames of the segmenter's squared confidence, that a track needs
    steady: Share = 0.5  # of the keyframes in its life that must have found it
    sure: tuple[Share, Share] = (0.7, 0.85)  # the confidence that a large still region needs, and one in a corner

    # Outlines of moving objects.
    moved: NonNegativeFloat = 0.5  # against the scenery, within the frames that are compared
    trust: NonNegativeFloat = 0.7  # the log odds of a pixel inside the segmenter's mask
    solid: NonNegativeFloat = 3.0  # added to those, from about two patches deep
    noise: PositiveFloat = 15.0  # grey levels, within which a pixel is the same as the scenery behind it
    chance: float = Field(default=0.05, gt=0, lt=1)  # that a pixel of an object is so by accident
