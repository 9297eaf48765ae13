"""Training images in which some shortcuts say nothing about the class. They are made with the audit's own edits."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from compogen.auditing.shortcuts.background import Background
from compogen.auditing.shortcuts.interface import Candidate, Pictures, levelling
from compogen.compositing.cutouts import CutOut
from compogen.compositing.scenes import Pairing, Recipe
from compogen.support.errors import CompogenError

TURNS = 8  # the most edits of one image that are worth their time


def _whole(background: Background, images: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """A cut-out of under half the usual area of its class is most often a fragment, or another object."""
    areas, kinds = np.array([background.subjects[index].mean() for index in images.tolist()]), classes[images]
    usual = {kind: np.median(areas[kinds == kind]) for kind in np.unique(kinds)}
    return images[areas >= [usual[kind] / 2 for kind in kinds]]


class Edits(NamedTuple):
    """Each pattern is taken from every image, the object gets a new background, and the patterns return at random."""

    mended: Sequence[Candidate]
    classes: np.ndarray
    pairing: Pairing
    sources: int  # how many images give them

    @classmethod
    def of(cls, mended: Sequence[Candidate], images: np.ndarray, classes: np.ndarray, seed: int) -> "Edits":
        for background in (one for one in mended if isinstance(one, Background)):
            images = _whole(background, images[[background.shown[index] for index in images.tolist()]], classes)
        if len(images) < 2:
            raise CompogenError("Fewer than two images in train have an object and a background.")
        return cls(mended, classes, Pairing(images, classes, seed), len(images))

    @property
    def most(self) -> int:
        """The count of scenes beyond which they repeat, or nearly so."""
        return self.sources * (TURNS if any(one.is_random or one.is_reversible for one in self.mended) else 1)

    def host(self, recipe: Recipe, files: Sequence[str]) -> str:
        """The file that gives the background."""
        return str((self._backgrounds[-1].photographs if recipe.kind == "elsewhere" else files)[recipe.background])

    def recipe(self, number: int) -> Recipe:
        recipe, backgrounds = self.pairing("varied", number), self._backgrounds
        if not backgrounds:
            return recipe._replace(kind="real", background=recipe.source)
        rng = np.random.default_rng([recipe.seed, 2])
        if photographs := backgrounds[rng.integers(len(backgrounds))].photographs:
            return recipe._replace(kind="elsewhere", background=int(rng.integers(len(photographs))))
        return recipe

    def scene(self, recipe: Recipe, pictures: Pictures) -> CutOut:
        """The mask is empty where the object was not moved."""
        levelled, rng = levelling(pictures, self.mended), np.random.default_rng([recipe.seed, 3])
        if self._backgrounds:
            image, mask = self._backgrounds[-1].compositor(levelled)(recipe)
        else:
            mask = Image.new("L", (image := levelled(recipe.source)).size)
        for candidate in self.mended:
            image = candidate.at_random(recipe.source, int(self.classes[recipe.source]), image, rng)
        return CutOut(image, mask.resize(image.size))

    @property
    def _backgrounds(self) -> list[Background]:
        """The one with the user's photographs comes last."""
        return [one for one in self.mended if isinstance(one, Background)]
