"""Cut, pair and paste: which object meets which background image, and the scene that they make."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from compogen.compositing.cutouts import CutOut, on_grey
from compogen.compositing.pasting import paste_rectangle, replayed, without
from compogen.data.io.images import read_image
from compogen.runs.segmentation_config import CompositingConfig

Kind = Literal["real", "object", "background", "swapped", "varied", "elsewhere", "rectangle"]


class Recipe(NamedTuple):
    """A `swapped` object keeps its size and replaces the background's own. A `varied` one strays from both.

    One that goes `elsewhere` is varied too, and its background is one of the compositor's `photographs`.
    """

    kind: Kind
    source: int  # the image that gives the object
    background: int = -1
    seed: int = 0


class Pairing:
    """Each class gives objects equally often, and puts them evenly on the backgrounds of all classes, its own too.

    Backgrounds from other classes alone would teach the opposite shortcut, and make seams a cue.
    """

    def __init__(self, images: np.ndarray, classes: np.ndarray | None, seed: int) -> None:
        """Two or more `images`, as indices into `classes`."""
        rng, kinds = np.random.default_rng(seed), np.zeros(len(images)) if classes is None else classes[images]
        self._groups = [rng.permutation(images[kinds == kind]) for kind in rng.permutation(np.unique(kinds))]
        self._images, self._seed = images, seed

    def __call__(self, kind: Kind, number: int) -> Recipe:
        """A scene depends on its number and the seed, and not on which were drawn before it."""
        rng, (turn, own) = np.random.default_rng([self._seed, 1, number]), divmod(number, len(self._groups))
        lap, place = divmod(turn, len(self._groups[own]))
        source, others = self._groups[own][place], self._groups[(own + place + lap) % len(self._groups)]
        others = others if (others != source).any() else self._images
        return Recipe(kind, int(source), int(rng.choice(others[others != source])), int(rng.integers(2**32)))


def draw_recipes(kind: Kind, images: np.ndarray, classes: np.ndarray | None, count: int, seed: int) -> list[Recipe]:
    """The first `count` of a `Pairing`, or none from fewer than two images."""
    pairing = Pairing(images, classes, seed)
    return [pairing(kind, number) for number in range(count * (len(images) > 1))]


def is_usable(mask: np.ndarray, config: CompositingConfig) -> bool:
    """Whether it leaves both an object and a background."""
    return bool(config.least_area < mask.mean() < config.most_area)


class Compositor(NamedTuple):
    image: Callable[[int], Image.Image]
    mask: Callable[[int], np.ndarray]  # of that image's subject: bool, in its shape at any size
    config: CompositingConfig
    photographs: Sequence[Path] = ()

    def usable(self, images: np.ndarray) -> np.ndarray:
        return images[np.array([is_usable(self.mask(index), self.config) for index in images.tolist()], dtype=bool)]

    def __call__(self, recipe: Recipe) -> CutOut:
        """The scene, with the mask of its object. That of a `real` or `background` image is empty."""
        config, rng = self.config, np.random.default_rng(recipe.seed)
        if recipe.kind in ("real", "background"):
            image = self.image(recipe.source) if recipe.kind == "real" else without(self._cut(recipe.source), config)
            return CutOut(image, Image.new("L", image.size))
        if recipe.kind == "object":
            return on_grey(self._cut(recipe.source))
        if recipe.kind == "rectangle":
            return paste_rectangle(self.image(recipe.source), self.image(recipe.background), config, rng)
        source = self._cut(recipe.source)
        if recipe.kind == "elsewhere":
            ground = ImageOps.fit(read_image(self.photographs[recipe.background]), source.image.size)
            background = CutOut(ground, Image.new("L", ground.size))
        else:
            background = self._cut(recipe.background)
        if recipe.kind == "swapped":
            return replayed(source, background, config)
        zoom = float(np.exp(rng.uniform(-config.shrink, config.grow)))
        return replayed(source, background, config, zoom, tuple(config.shift * rng.normal(size=2)))

    def _cut(self, index: int) -> CutOut:
        return CutOut.of(self.image(index), self.mask(index))
