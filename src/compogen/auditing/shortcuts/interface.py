"""A candidate shortcut: a pattern that comes with some classes, and the edits that give it and take it away."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np
from PIL import Image

Pictures = Callable[[int], Image.Image]  # a dataset's image, by its index


class Edit(NamedTuple):
    image: Image.Image | None  # None where the image serves only for a control
    control: Image.Image | None = None  # changed as much, in a way that has nothing to do with the classes
    donor: int = -1  # the image that gave what was pasted. The user's own backgrounds count down from -2.
    is_against: bool = True  # it makes the image less like the others of its class, and not more


class NotTested(NamedTuple):
    why: str


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """It holds plain data, so that a loader's workers can be sent it."""

    kind: str
    pattern: str  # as in "Images of cat have a frame"
    classes: tuple[int, ...] = ()  # that have the pattern. With none, every class has one of its own.
    shown: Mapping[int, bool] = field(default_factory=dict, repr=False)  # whether each image has it

    is_random: ClassVar[bool] = False  # so that editing an image again tells more
    # Its edit makes a new scene. The control then stands in for the unedited image, and other patterns are levelled.
    is_pasted: ClassVar[bool] = False
    leaves_traces: ClassVar[bool] = False  # when it is taken away, of the sort that the control of `give` leaves

    def give(self, index: int, image: Image.Image, rng: np.random.Generator) -> Edit:
        raise NotImplementedError

    def take(self, index: int, image: Image.Image) -> Edit | None:
        """None for what cannot be undone, such as blur."""
        return None

    def where(self, index: int) -> np.ndarray:
        """From 0 to 1, over the whole image at any size."""
        return np.full((1, 1), float(self.shown.get(index, False)))

    def edit(self, index: int, label: int, pictures: Pictures, rng: np.random.Generator) -> Edit | None:
        """The pattern goes from an image that has it, and comes to one that lacks it."""
        image, is_own = pictures(index), label in self.classes
        if not self.shown[index]:
            return self.give(index, image, rng)._replace(is_against=not is_own)
        if taken := self.take(index, image):
            return taken._replace(is_against=is_own)
        # More of it can only harm a model by hiding the object, which makes it a control.
        return Edit(None, self.give(index, image, rng).image) if is_own else None

    @property
    def is_reversible(self) -> bool:
        return type(self).take is not Candidate.take

    def levelled(self, index: int, image: Image.Image) -> Image.Image:
        """So that no image has the pattern, or else all have it."""
        edit = None
        if self.is_reversible and self.shown[index]:
            edit = self.take(index, image)
        elif not self.is_reversible and not self.shown.get(index, True):
            edit = self.give(index, image, np.random.default_rng(index))
        return edit.image if edit and edit.image else image

    def at_random(self, index: int, label: int, image: Image.Image, rng: np.random.Generator) -> Image.Image:
        """From a `levelled` image, one that has the pattern half of the time."""
        if self.leaves_traces and not self.shown[index]:  # or else the traces would tell the class
            image = self.give(index, image, rng).control or image
        is_given = self.is_reversible and rng.random() < 0.5
        return (self.give(index, image, rng).image or image) if is_given else image


def levelling(pictures: Pictures, candidates: Iterable[Candidate]) -> Pictures:
    listed = list(candidates)

    def levelled(index: int) -> Image.Image:
        image = pictures(index)
        for candidate in listed:
            image = candidate.levelled(index, image)
        return image

    return levelled
