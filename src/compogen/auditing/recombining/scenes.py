"""From a scene's recipe to its picture."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from compogen.data.io.images import FILL
from compogen.data.store.dataset import Dataset
from compogen.families.photo.baselines import paste_rectangle
from compogen.families.photo.decoder import Part, without
from compogen.families.photo.replay import Pairing, replayed

RECIPE = 1  # in every cache key: raise it when the same scene comes to look otherwise
SCALES = -0.35, 0.25  # the range of a varied object's log scale
SHIFT = 0.07  # the deviation of its place, in sides of the picture
Kind = Literal["real", "object", "background", "swapped", "varied", "rectangle"]


class Scene(NamedTuple):
    kind: Kind
    source: int  # the picture that gives the object
    host: int = -1  # the one that gives the background
    seed: int = 0


def draw_scenes(kind: Kind, pictures: np.ndarray, classes: np.ndarray, count: int, seed: int) -> list[Scene]:
    """Balanced over the classes of objects and of backgrounds."""
    rng = np.random.default_rng(seed)
    pairing = Pairing(pictures, classes, rng)
    return [Scene(kind, *pairing(number, rng), int(rng.integers(2**32))) for number in range(count)]


def render(scene: Scene, dataset: Dataset, masks: Mapping[int, np.ndarray]) -> Image.Image:
    if scene.kind == "real":
        return dataset.picture(scene.source)
    if scene.kind == "rectangle":
        rng = np.random.default_rng(scene.seed)
        return paste_rectangle(dataset.picture(scene.source), dataset.picture(scene.host), rng).picture
    if scene.kind in ("swapped", "varied"):
        return recombine(scene, dataset, masks).picture
    part = _part(scene.source, dataset, masks)
    if scene.kind == "background":
        return without(part)
    return Image.composite(part.picture, Image.new("RGB", part.picture.size, FILL), part.mask)


def recombine(scene: Scene, dataset: Dataset, masks: Mapping[int, np.ndarray]) -> Part:
    """A swapped object keeps its size and takes the place of the host's. A varied one strays from both."""
    source, host = (_part(index, dataset, masks) for index in (scene.source, scene.host))
    if scene.kind == "swapped":
        return replayed(source, host, relight=0)
    rng = np.random.default_rng(scene.seed)
    return replayed(source, host, 0, float(np.exp(rng.uniform(*SCALES))), tuple(SHIFT * rng.normal(size=2)))


def _part(index: int, dataset: Dataset, masks: Mapping[int, np.ndarray]) -> Part:
    return Part.of(dataset.picture(index), masks[index])
