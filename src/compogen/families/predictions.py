"""What a model says about one picture."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
from PIL import Image

from compogen.data.io.overlays import SHOWN_SIDE, as_png, at_side, overlay


@dataclass(frozen=True)
class Thing:
    name: str
    confidence: float
    slot: int


@dataclass(frozen=True)
class Prediction:
    """`objects` is empty and `background` is None where the run had no such labels."""

    objects: list[Thing]
    background: Thing | None
    # How badly the decoder explains the image's worst region, or how far a photograph is from those of training.
    surprise: float | None
    unexplained: bool  # it is more surprising or unfamiliar than nearly all of `val`, so trust no name
    latent: np.ndarray = field(repr=False)  # [slot, dim]
    mask: np.ndarray | None = field(repr=False)  # [H, W] slot numbers, over a photograph or over the model's frame
    _picture: Image.Image | None = field(default=None, repr=False, compare=False)  # small, in the mask's shape

    def _repr_png_(self) -> bytes | None:
        """A notebook shows the mask and the names on the picture."""
        return None if self._picture is None else as_png(self._drawn_on(at_side(self._picture, SHOWN_SIDE)))

    def _drawn_on(self, picture: Image.Image) -> Image.Image:
        words = [f"{thing.name} ({thing.confidence:.2f})" for thing in self.objects]
        words += [f"on {self.background.name}"] if self.background else []
        return overlay(picture, self.mask, "\n".join(words + ["unlike training"] * self.unexplained))

    @classmethod
    def plain(cls, objects: list[Thing], mask: np.ndarray | None) -> Self:
        """A baseline's, which has no slots and does not judge itself."""
        return cls(objects, None, None, False, np.empty((0, 0)), mask)
