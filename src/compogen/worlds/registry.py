"""The built-in worlds by name. Each is imported only when it is asked for."""

import importlib
import pkgutil
from pathlib import Path

from compogen.data.dataset import Dataset
from compogen.support.errors import CompogenError, unknown_name
from compogen.support.files import PathLike, refuse_existing
from compogen.worlds.video.world import write_world

# Each module has `generate(out, *, size, seed, resolution, by, layout) -> Dataset`. None means its own default.
WORLDS = {
    "creatures": "compogen.worlds.creatures",
}
# Each takes a resolution, or None, and gives a `VideoWorld`.
VIDEO_WORLDS = {
    "cubes": "compogen.worlds.video.cubes:cubes",
    "shapes": "compogen.worlds.video.shapes:shapes",
    "habitats": "compogen.worlds.video.habitats:Habitats",
    "three-body": "compogen.worlds.video.three_body:ThreeBody",
    "multi-dsprites": "compogen.worlds.video.sprites:MultiSprites",
    "rigid-simple": "compogen.worlds.video.rigid:rigid_simple",
    "rigid-varied": "compogen.worlds.video.rigid:rigid_varied",
}


def make(
    world: str,
    out: PathLike,
    size: int | None = None,
    seed: int = 0,
    resolution: int | None = None,
    by: str = "background",
    layout: str = "anchored",
) -> Dataset:
    """Generate a built-in world with a ready split. `size` counts all the images, or the training episodes."""
    if world not in WORLDS | VIDEO_WORLDS:
        raise unknown_name("world", world, WORLDS | VIDEO_WORLDS)
    refuse_existing(Path(out))
    if world in VIDEO_WORLDS:
        if by != "background":
            raise CompogenError(f"{world} is a world of videos, which are split by episode. Leave out --by.")
        if layout != "anchored":
            raise CompogenError(f"{world} is a world of videos, which places its own objects. Leave out --layout.")
        return write_world(pkgutil.resolve_name(VIDEO_WORLDS[world])(resolution), out, size, seed)
    generate = importlib.import_module(WORLDS[world]).generate
    return generate(out, size=size, seed=seed, resolution=resolution, by=by, layout=layout)
