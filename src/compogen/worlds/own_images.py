"""Writes a user's world of images. compogen casts the scenes, so that the split is valid, and the world draws them."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from compogen.data.io.masks import MOST_OBJECTS
from compogen.data.splits.assigning import seeded
from compogen.data.store.dataset import ABSENT, Dataset
from compogen.data.store.writer import create_dataset
from compogen.support.errors import CompogenError
from compogen.support.files import PathLike
from compogen.support.progress import progress
from compogen.support.registry import running
from compogen.worlds.casting import Catalogue, cast_scenes
from compogen.worlds.scenes import DEFAULT_SIZE


class ImageWorld(Protocol):
    objects: Sequence[str]
    backgrounds: Sequence[str]
    most_objects: int

    def scene(self, rng: np.random.Generator, objects: list[str], background: str) -> tuple[np.ndarray, np.ndarray]:
        """A uint8 image [H, W, 3], and a uint8 mask [H, W] in which `objects[i]` is i + 1."""


def write_own_images(name: str, world: ImageWorld, out: PathLike, size: int | None, seed: int, by: str) -> Dataset:
    size = DEFAULT_SIZE if size is None else size
    with running(f"The world {name!r} is not complete"):
        catalogue = _catalogue(world)
    cast = cast_scenes(catalogue, size, by, seeded(seed))
    provenance = {"source": "make", "world": name, "size": size, "seed": seed}
    extent = None
    with create_dataset(out, provenance) as writer, progress(f"Making {name}", size) as advance:
        for index, (*shown, background) in enumerate(cast.scenes.tolist()):
            objects = [catalogue.object_names[one] for one in shown if one != ABSENT]
            with running(f"The world {name!r} could not draw scene {index}"):
                rng = np.random.default_rng([seed, index])
                image, mask = world.scene(rng, objects, catalogue.background_names[background])
                extent = extent or np.shape(image)[:2]
                require_uint8("image", image, (*extent, 3))
                require_uint8("mask", mask, extent)
                if mask.max() > len(objects):
                    raise CompogenError(
                        f"Its mask holds {mask.max()}. Make it 0 for background, and i + 1 for object i."
                    )
            writer.add_image(image, mask)
            advance(1)
        writer.set_labels(catalogue.labels(cast.scenes))
        writer.set_splits(cast.splits, {**cast.rule, "seed": seed})
    return Dataset(out)


def require_uint8(what: str, array: Any, shape: tuple[int, ...]) -> None:
    if not isinstance(array, np.ndarray) or array.dtype != np.uint8 or array.shape != shape:
        given = f"{array.dtype} {list(array.shape)}" if isinstance(array, np.ndarray) else f"a {type(array).__name__}"
        raise CompogenError(f"It gave {given} for the {what}. Make it a uint8 array {list(shape)}.")


def _catalogue(world: ImageWorld) -> Catalogue:
    objects, backgrounds, most = tuple(world.objects), tuple(world.backgrounds), world.most_objects
    for what, names in ("objects", objects), ("backgrounds", backgrounds):
        if not names or not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
            raise CompogenError(f"Its `{what}` are {names!r}. List distinct names.")
    if not isinstance(most, int) or not 1 <= most <= MOST_OBJECTS:
        raise CompogenError(f"Its `most_objects` is {most!r}. Give a whole number from 1 to {MOST_OBJECTS}.")
    return Catalogue(
        np.arange(len(objects)), np.full(len(objects), ABSENT), objects, (), backgrounds, (1 / most,) * most
    )
