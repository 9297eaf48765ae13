"""What replay teaches, and how firmly."""

from typing import NamedTuple


class Course(NamedTuple):
    """Lengths are in windows."""

    nearest: float  # between two objects' centres
    exclusion: float  # how near two of the encoder's peaks may be by the end
    kept_guidance: float  # of saliency by the foreground, which makes one blob of objects that touch
    weights: dict[str, float]
    huddled: float = 0.0  # the chance that every second object is set beside the one before it
    most_hidden: float = 1.0  # of an object in a new scene
    backgrounds: float = 1.0  # for each new scene. With fewer, they are the emptier ones.
    faintest: float = 1.0  # the presence from which an object is wholly painted out of a background
    own_mistakes: bool = False  # the reader learns from the aligner's errors, and from saliency's false peaks


APART = Course(
    nearest=0.3,
    exclusion=0.25,
    kept_guidance=0.3,
    weights={"peaks": 0.006, "pose": 1.0, "appearance": 0.1, "absence": 0.03, "scenery": 0.1},
)
# Most mistakes in crowded scenes are two objects read as one, or a camouflaged object read as absent.
OVERLAPPING = Course(
    nearest=0.2,
    exclusion=0.18,
    kept_guidance=0.1,
    weights={"peaks": 0.048, "pose": 4.0, "appearance": 1.6, "absence": 0.6, "scenery": 0.4},
    huddled=0.5,
    most_hidden=0.5,
    backgrounds=1 / 3,
    faintest=0.1,
    own_mistakes=True,
)


def choose_course(overlaps: bool) -> Course:
    return OVERLAPPING if overlaps else APART
