"""How the `replay` segmenter is trained. Its weights store these settings."""

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from compogen.runs.settings import Depth, Section, Seed, Share, Width

Range = tuple[PositiveFloat, PositiveFloat]


class HeadConfig(Section):
    width: Width = 128
    depth: Depth = 2
    fine: Width = 16  # the features of a mask's pixel
    reach: PositiveFloat = 0.06  # the distance over which a patch takes on the features of like patches
    earlier: tuple[PositiveInt, ...] = (7, 4, 1)  # the backbone's blocks, from the last, whose inputs are read too


class LabelConfig(Section):
    """How a segmenter's masks of real photographs become targets."""

    patches: int | None = Field(default=320, ge=16, le=4096)  # None leaves them as in `segment`
    slots: int = Field(default=7, ge=2, le=64)  # of attention
    most: int = Field(default=16, ge=1, le=63)  # objects that the head may find
    # Attention's objectness, with a bonus in the subject, is a target of 0 at the first of these and 1 at the second.
    objectness: tuple[float, float] = (0.6, 2.0)
    confidence: tuple[Share, Share] = (0.55, 0.85)  # the same for the head's own confidence
    subject_bonus: NonNegativeFloat = 0.5
    smallest: PositiveFloat = 1.0  # of a piece, in patches
    many: PositiveInt = 3  # a region with so many pieces is a set of objects
    clump: PositiveFloat = 1.7  # of that set's median area: a larger piece is several objects, with unknown outlines
    solidity: Share = 0  # so is a piece that fills less of its convex hull
    cut: Share = 0.9  # the objectness that a cut-out needs
    most_border: Share = 0.2  # of a cut-out's outline may lie on the image's border
    most_touching: Share = 0.1  # and on other regions, of which it could be a part
    fewest_pixels: PositiveInt = 900  # of a cut-out


class CrowdConfig(Section):
    """The replayed scenes. Sizes are shares of a scene's side."""

    patches: tuple[PositiveInt, PositiveInt] = (380, 660)
    aspect: PositiveFloat = 1.5  # the most, in either direction
    mosaic: Share = 0.5  # of scenes have several photographs side by side
    tiles: int = Field(default=9, ge=2, le=32)
    vacant: Share = 0.12  # of tiles have no object: a plain colour, noise, or a photograph's background
    own_ground: bool = False  # whether that plain colour is the background's own
    zoom: float = Field(default=1.4, ge=1)  # of a tile, at most
    pasted: Share = 0.5  # of mosaics also have pasted objects, as nearly all other scenes do
    groups: NonNegativeInt = 4  # of pasted objects, at most
    members: PositiveInt = 5  # of a group, at most
    size: Range | None = (0.11, 0.65)  # of a pasted object. With None it keeps its own.
    step: Range = (0.4, 1.1)  # between neighbours in a group, in their widths
    twins: Share = 0.3  # of a group's members are copies. The others are objects with like features.
    candidates: PositiveInt = 100  # among which a like object is sought
    turn: NonNegativeFloat = 8.0  # the deviation of a pasted object's angle, in degrees
    blur: NonNegativeFloat = 1.0  # of its edge, at most, in pixels
    light: NonNegativeFloat = 0.15  # and of its log brightness


class ReplayTrainingConfig(Section):
    seed: Seed = 0
    rounds: PositiveInt = 2  # after the first, the head labels the photographs itself
    scenes: NonNegativeInt = 1200  # new in each round
    steps: PositiveInt = 500  # in each round. With many more, the head learns its teacher's mistakes too.
    batch: PositiveInt = 4
    learning_rate: PositiveFloat = 3e-3
    real: Share = 0.1  # of the training images are unedited photographs
    seeds: PositiveInt = 48  # the patches of an image whose masks are in the loss
    fine_seeds: PositiveInt = 16  # those of them whose masks are also drawn finely
    dropout: Share = 0.3  # of the backbone's channels
    head: HeadConfig = HeadConfig()
    labels: LabelConfig = LabelConfig()
    crowds: CrowdConfig = CrowdConfig()


class AdaptationConfig(ReplayTrainingConfig):
    """Of `learn`. A user's images are of one kind, so scenes keep their scale and need no mosaics."""

    images: NonNegativeInt = 100  # at most. With none, the segmenter is never adapted.
    checks: PositiveInt = 16  # scenes, replayed from held-out images
    enough: Share = 0.65  # a segmenter with this mean IoU there is left alone
    gain: Share = 0.1  # in that IoU, that an adapted one needs. Any training gains a little on its own kind of scene.
    scenes: NonNegativeInt = 150
    steps: PositiveInt = 300
    learning_rate: PositiveFloat = 2e-3
    labels: LabelConfig = LabelConfig(
        patches=None, most=63, objectness=(0, 0.7), many=1, clump=9, solidity=0.94, most_border=0.02
    )
    crowds: CrowdConfig = CrowdConfig(
        patches=(540, 620),
        mosaic=0,
        vacant=0.6,
        own_ground=True,
        zoom=1.2,
        size=None,
        groups=8,
        members=8,
        step=(0.6, 1.05),
        turn=20,
        light=0.01,
        blur=2.5,
    )


class VideoAdaptationConfig(AdaptationConfig):
    """Tracks are better teachers than attention is, so the frames themselves have half the weight."""

    images: NonNegativeInt = 60
    enough: Share = 0.8
    gain: Share = 0.03
    scenes: NonNegativeInt = 60
    steps: PositiveInt = 150
    learning_rate: PositiveFloat = 1e-3
    real: Share = 0.5
    labels: LabelConfig = LabelConfig(patches=None, most=32, confidence=(0.1, 0.65), smallest=0.5, fewest_pixels=400)
    crowds: CrowdConfig = CrowdConfig(
        patches=(700, 780), mosaic=0, vacant=0, zoom=1.2, size=None, groups=3, members=3, step=(0.4, 0.9), turn=3
    )
