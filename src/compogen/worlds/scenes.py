"""Builds a dataset of scenes from cut-outs and backgrounds, drawn or the user's own."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from PIL import Image

from compogen.data.splits.assigning import seeded
from compogen.data.store.dataset import ABSENT, Dataset
from compogen.data.store.writer import DatasetWriter, create_dataset
from compogen.support.files import PathLike
from compogen.support.progress import progress
from compogen.worlds.casting import Catalogue, cast_scenes
from compogen.worlds.layouts import Layout, Stage
from compogen.worlds.sprite import Sprite

DEFAULT_SIZE = 12_000

# Pairs for separability, among as many objects as Saanum et al. have cubes.
PAIRED_OBJECTS = 5
FEWEST_PAIRS, MOST_PAIRS = 30, 600


def build_scenes(
    sprites: Mapping[tuple[str, str | None], Sprite],
    backgrounds: Mapping[str, Image.Image],
    layout: Layout,
    out: PathLike,
    *,
    size: int,
    seed: int,
    by: str,
    provenance: Mapping[str, Any],
) -> Dataset:
    """Write `size` scenes with masks, labels and a split. Sprites are keyed by (class, texture)."""
    object_names = tuple(dict.fromkeys(name for name, _ in sprites))
    texture_names = tuple(dict.fromkeys(texture for _, texture in sprites if texture is not None))
    catalogue = Catalogue(
        np.array([object_names.index(name) for name, _ in sprites]),
        np.array([ABSENT if texture is None else texture_names.index(texture) for _, texture in sprites]),
        object_names,
        texture_names,
        tuple(backgrounds),
        layout.counts,
    )
    rng = seeded(seed)
    cast = cast_scenes(catalogue, size, by, rng)
    sprite_list, background_list = list(sprites.values()), list(backgrounds.values())

    def stager(count: int) -> Callable[[list[int]], Stage]:
        stage = layout.stager(count, rng)
        return lambda scene: stage(
            [sprite_list[one] for one in scene[:-1] if one != ABSENT], background_list[scene[-1]]
        )

    settings = {"layout": layout.name, "size": size, "seed": seed}
    with create_dataset(out, {**provenance, **settings}) as writer, progress("Drawing scenes", size) as advance:
        stage = stager(size)
        for scene in cast.scenes.tolist():
            writer.add_image(*stage(scene).paint())
            advance(1)
        # Drawn last, so that the scenes of a seed do not depend on them.
        _add_pairs(writer, catalogue, layout, stager, min(MOST_PAIRS, max(FEWEST_PAIRS, size // 20)), rng)
        writer.set_labels(catalogue.labels(cast.scenes))
        writer.set_splits(cast.splits, {**cast.rule, "seed": seed})
    return Dataset(out)


def _add_pairs(
    writer: DatasetWriter,
    catalogue: Catalogue,
    layout: Layout,
    stager: Callable[[int], Callable[[list[int]], Stage]],
    count: int,
    rng: np.random.Generator,
) -> None:
    """Scenes of two different objects, before and after one of them takes a step. They belong to no split."""
    chosen = np.sort(rng.permutation(len(catalogue.object_names))[:PAIRED_OBJECTS])
    writer.properties["object_names"] = [catalogue.object_names[thing] for thing in chosen]
    writer.properties["change_names"] = ["left", "right", "up", "down"]
    stage = stager(count)
    for number in range(count):
        moved, place, axis = number % len(chosen), int(rng.integers(2)), int(rng.integers(2))
        things = np.roll([chosen[moved], rng.choice(np.delete(chosen, moved))], place)
        sprites = [int(rng.choice(np.flatnonzero(catalogue.sprite_objects == thing))) for thing in things]
        before = stage([*sprites, int(rng.integers(len(catalogue.background_names)))])
        after, forwards = layout.step(before, place, axis)
        writer.add_pair(before.paint()[0], after.paint()[0], moved, 2 * axis + forwards)
