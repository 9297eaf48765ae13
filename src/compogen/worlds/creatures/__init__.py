"""32 drawn creatures in three coats on ten backgrounds. The art is the same for every seed."""

from functools import cache

import numpy as np
from PIL import Image

from compogen.data.store.dataset import Dataset
from compogen.support.files import PathLike
from compogen.worlds.creatures.animals import LAND, WATER, WINGED
from compogen.worlds.creatures.backgrounds import BACKGROUNDS
from compogen.worlds.creatures.pen import Pen
from compogen.worlds.layouts import Sprite, choose_layout
from compogen.worlds.scenes import DEFAULT_SIZE, build_scenes

CREATURES = sorted((*LAND, *WATER, *WINGED), key=lambda draw: draw.__name__)


def draw_creatures() -> dict[tuple[str, str], Image.Image]:
    """RGBA cut-outs by (creature, coat)."""
    cutouts: dict[tuple[str, str], Image.Image] = {}
    for draw in CREATURES:
        pen = Pen()
        draw(pen)
        cutouts |= {(draw.__name__, coat): image for coat, image in pen.in_each_coat().items()}
    return cutouts


@cache
def _art(layout: str, resolution: int) -> tuple[dict[tuple[str, str | None], Sprite], dict[str, Image.Image]]:
    chosen = choose_layout(layout, resolution)
    return (
        {key: chosen.sprite(cutout) for key, cutout in draw_creatures().items()},
        {draw.__name__: chosen.shrink(draw(np.random.default_rng(0))) for draw in BACKGROUNDS},
    )


def generate(out: PathLike, *, size: int | None, seed: int, resolution: int | None, by: str, layout: str) -> Dataset:
    size = DEFAULT_SIZE if size is None else size
    chosen = choose_layout(layout, resolution)
    provenance = {"source": "make", "world": "creatures"}
    return build_scenes(
        *_art(layout, chosen.resolution), chosen, out, size=size, seed=seed, by=by, provenance=provenance
    )
