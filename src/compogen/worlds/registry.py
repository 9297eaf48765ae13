"""The built-in worlds by name. Each is imported only when it is asked for."""

import importlib
from pathlib import Path

from compogen.data.dataset import Dataset
from compogen.support.errors import unknown_name
from compogen.support.files import PathLike, refuse_existing

# Each module has `generate(out, *, size, seed, resolution, by) -> Dataset`, where None means the world's own default.
WORLDS = {
    "creatures": "compogen.worlds.creatures",
}


def make(
    world: str,
    out: PathLike,
    size: int | None = None,
    seed: int = 0,
    resolution: int | None = None,
    by: str = "background",
) -> Dataset:
    """Generate a built-in world with a ready split. `size` counts images or episodes, over all splits."""
    if world not in WORLDS:
        raise unknown_name("world", world, WORLDS)
    refuse_existing(Path(out))
    return importlib.import_module(WORLDS[world]).generate(out, size=size, seed=seed, resolution=resolution, by=by)
