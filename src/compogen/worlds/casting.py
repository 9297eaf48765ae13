"""Decides what each scene shows, so that the scenes come with a valid split."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from compogen.data.splits.combinations import count_cells, draw_held_out, shows_any
from compogen.data.store.dataset import ABSENT, Labels
from compogen.support.errors import CompogenError

SCORED_SHARES = {"val": 1 / 12, "id": 1 / 8, "ood": 1 / 8}  # the other two thirds are `train`
MOST_SCENES = 10_000_000  # all are cast in memory before the first is drawn
FEWEST_SCENES = 12  # one in `val`
PATIENT_ROUNDS = 100


@dataclass(frozen=True)
class Catalogue:
    """What scenes are made of. A sprite is one object class in one texture."""

    sprite_objects: np.ndarray  # [sprite]
    sprite_textures: np.ndarray  # [sprite]; `ABSENT` where there are no textures
    object_names: tuple[str, ...]
    texture_names: tuple[str, ...]
    background_names: tuple[str, ...]
    counts: tuple[float, ...]  # the share of scenes with one object, with two, and so on

    def scenes(self, count: int) -> np.ndarray:
        """Blank scenes [scene, places + 1]: each has a sprite or `ABSENT` in each place, and then its background."""
        return np.full((count, len(self.counts) + 1), ABSENT)

    def labels(self, scenes: np.ndarray) -> Labels:
        shown = scenes[:, :-1]
        objects, textures = (np.append(of, ABSENT)[shown] for of in (self.sprite_objects, self.sprite_textures))
        return Labels(objects, textures, scenes[:, -1], self.object_names, self.texture_names, self.background_names)


@dataclass(frozen=True)
class Cast:
    scenes: np.ndarray  # as `Catalogue.scenes` describes
    splits: dict[str, np.ndarray]
    rule: dict[str, Any]


def cast_scenes(catalogue: Catalogue, size: int, by: str, rng: np.random.Generator) -> Cast:
    """Draw the held-out combinations, and then `size` scenes, uniformly within each split."""
    if size > MOST_SCENES:
        raise CompogenError(f"size is {size:,}. Make it {MOST_SCENES:,} or less.")
    sprites, backgrounds = np.indices((len(catalogue.sprite_objects), len(catalogue.background_names))).reshape(2, -1)
    singles = catalogue.labels(np.stack([sprites, backgrounds], axis=1))
    held = draw_held_out(by, singles, rng)

    counts = {name: round(size * share) for name, share in SCORED_SHARES.items()}
    pinned = _one_scene_per_value(catalogue, held.grid if by == "texture" else None, rng)
    fewest = max(FEWEST_SCENES, 3 * len(pinned) // 2 + 3)
    if size < fewest:
        raise CompogenError(
            f"{size} images are too few to show every object, texture and background in training. "
            f"Use --size {fewest} or more."
        )

    def showing(grid: np.ndarray, wanted: bool) -> Callable[[np.ndarray], np.ndarray]:
        return lambda scenes: shows_any(catalogue.labels(scenes), held.axes, grid) == wanted

    pinned = np.vstack([pinned, catalogue.scenes(size - sum(counts.values()) - len(pinned))])
    parts = {"train": _draw(catalogue, pinned, showing(held.grid, False), rng)}
    # A small `train` misses some allowed combinations, and those must stay out of `val` and `id` too.
    unseen = count_cells(catalogue.labels(parts["train"]), held.axes) == 0
    for name, count in counts.items():
        accept = showing(held.grid, True) if name == "ood" else showing(unseen, False)
        parts[name] = _draw(catalogue, catalogue.scenes(count), accept, rng)

    order = rng.permutation(size)
    split_of = np.repeat(list(parts), [len(part) for part in parts.values()])[order]
    splits = {name: np.flatnonzero(split_of == name) for name in parts}
    return Cast(np.vstack(list(parts.values()))[order], splits, {"by": by, **held.description})


def _one_scene_per_value(catalogue: Catalogue, held: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
    """Partly chosen scenes that between them show every value, with no sprite that is `held` [object, texture]."""
    sprites = rng.permutation(len(catalogue.sprite_objects))
    if held is not None:
        sprites = sprites[~held[catalogue.sprite_objects[sprites], catalogue.sprite_textures[sprites]]]
    firsts = [
        np.unique(of[sprites], return_index=True)[1] for of in (catalogue.sprite_objects, catalogue.sprite_textures)
    ]
    sprites, backgrounds = sprites[np.concatenate(firsts)], np.arange(len(catalogue.background_names))
    scenes = catalogue.scenes(len(sprites) + len(backgrounds))
    scenes[: len(sprites), 0], scenes[len(sprites) :, -1] = sprites, backgrounds
    return scenes


def _draw(
    catalogue: Catalogue, pinned: np.ndarray, accept: Callable[[np.ndarray], np.ndarray], rng: np.random.Generator
) -> np.ndarray:
    """Fill the `ABSENT` entries of `pinned` at random, again and again, until every scene is accepted."""
    chance = 1 / np.bincount(catalogue.sprite_objects)[catalogue.sprite_objects]  # classes are equally likely
    scenes, waiting, rounds = pinned.copy(), np.arange(len(pinned)), 0
    places, counts = len(catalogue.counts), np.zeros(len(pinned), dtype=int)
    while len(waiting):
        # Fuller scenes are accepted at another rate, so a scene keeps its count unless it is stuck with it.
        if rounds % PATIENT_ROUNDS == 0:
            counts[waiting] = 1 + rng.choice(places, len(waiting), p=catalogue.counts)
        sprites = rng.choice(len(chance), (len(waiting), places), p=chance / chance.sum())
        sprites[np.arange(places) >= counts[waiting, None]] = ABSENT
        drawn = np.column_stack([sprites, rng.integers(len(catalogue.background_names), size=len(waiting))])
        scenes[waiting] = np.where(pinned[waiting] == ABSENT, drawn, pinned[waiting])
        waiting, rounds = waiting[~accept(scenes[waiting])], rounds + 1
    return scenes
