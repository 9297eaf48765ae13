"""Worlds by name. A built-in one is imported only when it is asked for."""

import pkgutil
from collections import ChainMap
from collections.abc import Callable
from pathlib import Path
from typing import Any

from compogen.data.store.dataset import Dataset
from compogen.support.arguments import plain_arguments
from compogen.support.errors import CompogenError, unknown_name
from compogen.support.files import PathLike, refuse_existing
from compogen.support.registry import (
    OWN_IMAGE_WORLDS,
    OWN_VIDEO_WORLDS,
    Factory,
    Registry,
    is_own_name,
    registry_of,
    running,
)
from compogen.worlds.own_worlds import write_own_images, write_own_videos
from compogen.worlds.video.world import write_world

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
        if is_video:
            return write_own_videos(world, built, out, size, seed, held_out, pairs)
        return write_own_images(world, built, out, size, seed, by)
    if is_video:
        return write_world(pkgutil.resolve_name(VIDEO_WORLDS[world])(resolution), out, size, seed, held_out, pairs)
    generate = pkgutil.resolve_name(WORLDS[world])
    return generate(out, size=size, seed=seed, resolution=resolution, by=by, layout=layout)
