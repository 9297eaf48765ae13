"""Writes a user's own world, and checks all that it draws.

For images, compogen casts the scenes, so that the split is valid. A world of videos may leave parts out.
"""

import json
from collections.abc import Callable, Sequence
from functools import partial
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
from compogen.worlds.scenes import DEFAULT_SIZE, Catalogue, cast_scenes
from compogen.worlds.video.world import Change, Counts, Episode, write_world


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
                _require_uint8("image", image, (*extent, 3))
                _require_uint8("mask", mask, extent)
                if mask.max() > len(objects):
                    raise CompogenError(
                        f"Its mask holds {mask.max()}. Make it 0 for background, and i + 1 for object i."
                    )
            writer.add_image(image, mask)
            advance(1)
        writer.set_labels(catalogue.labels(cast.scenes))
        writer.set_splits(cast.splits, {**cast.rule, "seed": seed})
    return Dataset(out)


def _require_uint8(what: str, array: Any, shape: tuple[int, ...]) -> None:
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


MOST_DRAWS = 1000  # for one visible change


def write_own_videos(
    name: str, world: Any, out: PathLike, size: int | None, seed: int, held_out: int | None, pairs: int | None
) -> Dataset:
    with running(f"The world {name!r} is not complete"):
        checked = _Checked(name, world)
    if pairs and not hasattr(world, "change"):
        raise CompogenError(f"The world {name!r} has no `change` method to make pairs with. Leave out `pairs`.")
    return write_world(checked, out, size, seed, held_out, pairs if hasattr(world, "change") else 0)


class _Checked:
    counts = Counts(train=1000)

    def __init__(self, name: str, world: Any) -> None:
        self.name, self._world = name, world
        # Through JSON, so that what the manifest cannot hold is refused before anything is drawn.
        self.properties: dict[str, Any] = {"markov": False, "object_names": []} | json.loads(
            json.dumps(world.properties)
        )
        if not isinstance(horizon := self.properties.get("horizon"), int) or horizon < 1:
            raise CompogenError("Its `properties` need `horizon`: the steps over which predictions are scored.")
        if hasattr(world, "change") and not self.properties["object_names"]:
            raise CompogenError("Its `properties` need `object_names`: the objects that `change` changes.")
        if hasattr(world, "unseen_episode"):
            self.unseen_episode = partial(self._drawn, world.unseen_episode)
        self._frame: tuple[int, ...] = ()

    def episode(self, rng: np.random.Generator, held_out: bool) -> Episode:
        return self._drawn(lambda rng: self._world.episode(rng, held_out), rng)

    def _drawn(self, draw: Callable[[np.random.Generator], Any], rng: np.random.Generator) -> Episode:
        with running(f"The world {self.name!r} could not draw an episode"):
            episode = draw(rng)
            if not isinstance(episode, Episode):
                raise CompogenError(f"It gave a {type(episode).__name__}. Return a `compogen.worlds.Episode`.")
            length, horizon = len(episode.frames), self.properties["horizon"]
            self._frame = self._frame or (*np.shape(episode.frames)[1:3], 3)
            _require_uint8("frames", episode.frames, (length, *self._frame))
            _require_uint8("masks", episode.masks, (length, *self._frame[:2]))
            if length <= horizon:
                raise CompogenError(f"It gave {length} frames, and a horizon of {horizon} needs {horizon + 1}.")
            if not isinstance(episode.states, np.ndarray) or episode.states.ndim != 3 or len(episode.states) != length:
                raise CompogenError(f"Its states must be an array [{length}, object, value].")
            self._check_actions(episode.actions, length - 1)
        return episode

    def _check_actions(self, actions: Any, steps: int) -> None:
        count = self.properties.get("action_count")
        if (actions is None) != (count is None):
            raise CompogenError("Give both the episode's actions and `action_count` in `properties`, or neither.")
        if count is not None and (np.shape(actions) != (steps,) or not np.isin(actions, range(count)).all()):
            raise CompogenError(f"Its actions must be {steps} whole numbers from 0 to {count - 1}, one for each step.")

    def change(self, rng: np.random.Generator, changed: int) -> Change:
        with running(f"The world {self.name!r} could not draw a pair"):
            for _ in range(MOST_DRAWS):
                if (change := self._world.change(rng, changed)) is not None:
                    _require_uint8("frames", change.frames, (2, *self._frame))
                    if not np.array_equal(*change.frames):
                        return change
            raise CompogenError(f"{MOST_DRAWS:,} draws changed no pixel of object {changed}. Make `change` visible.")
