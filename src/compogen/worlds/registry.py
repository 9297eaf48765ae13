"""Worlds by name. A built-in one is imported only when it is asked for."""

import json
import pkgutil
from collections import ChainMap
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from compogen.data.io.masks import MOST_OBJECTS
from compogen.data.splits.assigning import seeded
from compogen.data.store.dataset import ABSENT, Dataset
from compogen.data.store.writer import create_dataset
from compogen.support.errors import CompogenError, plain_arguments, unknown_name
from compogen.support.files import PathLike, refuse_existing
from compogen.support.progress import with_progress
from compogen.support.registry import (
    OWN_IMAGE_WORLDS,
    OWN_VIDEO_WORLDS,
    Factory,
    Registry,
    is_own_name,
    registry_of,
    running,
)
from compogen.worlds.scenes import DEFAULT_SIZE, Catalogue, cast_scenes
from compogen.worlds.video.world import Change, Counts, Episode, write_world

# Each is like `generate(out, *, size, seed, resolution, by, layout) -> Dataset`. None means its own default.
BUILT_IN_IMAGE_WORLDS = {"creatures": "compogen.worlds.creatures:generate"}
# Each takes a resolution, or None, and gives a `VideoWorld`.
BUILT_IN_VIDEO_WORLDS = {
    "cubes": "compogen.worlds.video.grid:cubes",
    "shapes": "compogen.worlds.video.grid:shapes",
    "habitats": "compogen.worlds.video.grid:Habitats",
    "three-body": "compogen.worlds.video.three_body:ThreeBody",
    "multi-dsprites": "compogen.worlds.video.sprites:MultiSprites",
    "rigid-simple": "compogen.worlds.video.rigid:rigid_simple",
    "rigid-varied": "compogen.worlds.video.rigid:rigid_varied",
}
# With the user's own, as they are registered.
WORLDS = ChainMap[str, Any](BUILT_IN_IMAGE_WORLDS, OWN_IMAGE_WORLDS)
VIDEO_WORLDS = ChainMap[str, Any](BUILT_IN_VIDEO_WORLDS, OWN_VIDEO_WORLDS)


def register_image_world(name: str) -> Callable[[Factory], Factory]:
    """A decorator for a class or function that takes a resolution, or None, and gives a world of images.

    The world lists its `objects` and `backgrounds` by name, and has `most_objects` for a scene. Its `scene` gives a
    uint8 image [H, W, 3], and a uint8 mask [H, W] with 0 for the background and i + 1 for `objects[i]`.

    Args:
        name: What `make` calls it: a prefix of your own, a dot and a name.

    Example:
        >>> @compogen.worlds.register_image_world("my.patches")
        ... class Patches:
        ...     objects, backgrounds, most_objects = ["red", "blue"], ["dark", "light"], 2
        ...     def __init__(self, resolution): ...
        ...     def scene(self, rng, objects, background): ...
    """
    return OWN_IMAGE_WORLDS.adding(name)


def register_video_world(name: str) -> Callable[[Factory], Factory]:
    """A decorator for a class or function that takes a resolution, or None, and gives a world of videos.

    The world's `episode` gives an `Episode`. Its `properties` hold the `horizon` over which predictions are scored,
    and `action_count` if there are actions. For pairs, add `object_names` to them, and a method `change(rng, changed)`
    that gives a `Change`, or None to draw again. For an `ood` split, add `unseen_episode(rng)`.

    Args:
        name: What `make` calls it: a prefix of your own, a dot and a name.

    Example:
        >>> @compogen.worlds.register_video_world("my.dots")
        ... class Dots:
        ...     properties = {"horizon": 3}
        ...     def __init__(self, resolution): ...
        ...     def episode(self, rng, held_out): ...
    """
    return OWN_VIDEO_WORLDS.adding(name)


def check_world(name: str) -> Registry | None:
    """Refuse an unknown name. For a world of the user's, give the registry that holds it."""
    if is_own_name(name):
        return registry_of(name, OWN_IMAGE_WORLDS, OWN_VIDEO_WORLDS)
    if name not in WORLDS | VIDEO_WORLDS:
        raise unknown_name("world", name, WORLDS | VIDEO_WORLDS)
    return None


@plain_arguments
def make(
    world: str,
    out: PathLike,
    *,
    size: int | None = None,
    seed: int = 0,
    resolution: int | None = None,
    by: str = "background",
    layout: str = "anchored",
    held_out: int | None = None,
    pairs: int | None = None,
) -> Dataset:
    """Generate a world as a dataset, with masks and a ready split.

    Args:
        world: For images, `creatures`. For videos, `cubes`, `shapes`, `habitats`, `three-body`, `multi-dsprites`,
            `rigid-simple` or `rigid-varied`. Or a name that you have registered.
        out: The new dataset folder.
        size: Images in all, or training episodes. The default is 12,000 for creatures, and 1,000 for cubes.
        seed: Draws the scenes and the held-out combinations.
        resolution: The side of an image in pixels. The default for creatures is 32, or 64 in the free layout.
        by: For images, what objects are held out with: `background`, `texture` or `object`.
        layout: For `creatures`, `anchored` for up to two objects in set places, or `free` for up to four anywhere.
        held_out: For videos, the episodes in each split but `train`.
        pairs: For videos, the pairs of frames that differ in one object.

    Example:
        >>> compogen.worlds.make("creatures", "data/creatures", size=600).frames.shape
        (600, 32, 32, 3)
    """
    own = check_world(world)
    refuse_existing(Path(out))
    is_video = world in VIDEO_WORLDS
    if is_video and by != "background":
        raise CompogenError(f"{world} is a world of videos, which are split by episode. Leave out --by.")
    if (is_video or own) and layout != "anchored":
        kind = "a world of videos" if is_video else "a world of your own"
        raise CompogenError(f"{world} is {kind}, which places its own objects. Leave out --layout.")
    if not is_video and (held_out, pairs) != (None, None):
        raise CompogenError(
            f"{world} is a world of images, whose `size` settles all. Leave out `held_out` and `pairs`."
        )

    if own:
        with running(f"The world {world!r} could not be built"):
            built = own[world](resolution)
        if not is_video:
            return write_own_images(world, built, out, size, seed, by)
        with running(f"The world {world!r} is not complete"):
            checked = _Checked(world, built)
        if pairs and not hasattr(built, "change"):
            raise CompogenError(f"The world {world!r} has no `change` method to make pairs with. Leave out `pairs`.")
        return write_world(checked, out, size, seed, held_out, pairs if hasattr(built, "change") else 0)
    if is_video:
        return write_world(pkgutil.resolve_name(VIDEO_WORLDS[world])(resolution), out, size, seed, held_out, pairs)
    generate = pkgutil.resolve_name(WORLDS[world])
    return generate(out, size=size, seed=seed, resolution=resolution, by=by, layout=layout)


# Writes a user's own world, and checks all that it draws. For images, compogen casts the scenes, so that the split is
# valid. A world of videos may leave parts out.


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
    with create_dataset(out, provenance) as writer:
        for index, (*shown, background) in enumerate(with_progress(f"Making {name}", cast.scenes.tolist(), size)):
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
