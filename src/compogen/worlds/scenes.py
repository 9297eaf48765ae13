"""Builds a dataset of scenes from cut-outs and backgrounds, drawn or the user's own."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from compogen.data.dataset import ABSENT, Dataset
from compogen.data.splits import seeded
from compogen.data.writer import DatasetWriter, create_dataset
from compogen.support.errors import CompogenError
from compogen.support.files import PathLike
from compogen.support.progress import progress
from compogen.worlds.casting import Catalogue, cast_scenes

DEFAULT_SIZE = 12_000
DEFAULT_RESOLUTION = 32
RESOLUTIONS = range(8, 225)

# Lengths are shares of the image's side.
OBJECT_SIDE = 0.45
JITTER = 1 / 24
_NEAR = OBJECT_SIDE / 2 + JITTER  # the nearest to the frame that no jitter pushes an object out of
ANCHORS = np.array([[(_NEAR, 0.5), (1 - _NEAR, 0.5)], [(0.5, _NEAR), (0.5, 1 - _NEAR)]])  # [arrangement, side, xy]

# Pairs for separability, among as many objects as paper P's cubes.
PAIRED_OBJECTS = 5
FEWEST_PAIRS, MOST_PAIRS = 30, 600


def check_resolution(resolution: int) -> None:
    if resolution not in RESOLUTIONS:
        raise CompogenError(f"--resolution must be from {RESOLUTIONS[0]} to {RESOLUTIONS[-1]}, not {resolution}.")


class Sprite:
    """An RGBA cut-out, trimmed and scaled for one resolution, that can be drawn between pixels."""

    MARGIN = 3  # output pixels: one for the shift, and two for the filter

    def __init__(self, cutout: Image.Image, resolution: int) -> None:
        # Erasers leave nearly invisible specks, which must not count towards the object's size.
        cutout = cutout.crop(cutout.getchannel("A").point(lambda alpha: 255 * (alpha > 8)).getbbox())
        self.detail = 4 if resolution <= 64 else 2  # stored pixels for each output pixel
        scale = OBJECT_SIDE * resolution * self.detail / max(cutout.size)
        width, height = (max(1, round(side * scale)) for side in cutout.size)
        # Premultiplied, so that the colour of transparent pixels cannot bleed into the edge.
        scaled = cutout.convert("RGBa").resize((width, height), Image.Resampling.BICUBIC)
        self.image = ImageOps.expand(scaled, self.MARGIN * self.detail)
        self.half_size = np.array([width, height]) / (2 * self.detail)

    def draw(self, canvas: np.ndarray, mask: np.ndarray, centre: np.ndarray, number: int) -> None:
        """Draw on a float canvas [H, W, 3] around `centre` (x, y in pixels), and write `number` into the mask."""
        corner = (centre - self.half_size).tolist()
        left, top = (max(0, math.floor(value) - 1) for value in corner)
        right, bottom = (min(len(canvas), math.ceil(value) + 1) for value in centre + self.half_size)
        x0, y0, x1, y1 = (
            (edge - origin + self.MARGIN) * self.detail
            for edge, origin in zip((left, top, right, bottom), corner * 2, strict=True)
        )
        patch = self.image.resize((right - left, bottom - top), Image.Resampling.BICUBIC, (x0, y0, x1, y1))
        pixels = np.asarray(patch, dtype=np.float32)
        behind = canvas[top:bottom, left:right]
        behind *= 1 - pixels[..., 3:] / 255
        behind += pixels[..., :3]
        mask[top:bottom, left:right][pixels[..., 3] >= 128] = number


def crop_background(image: Image.Image, resolution: int) -> np.ndarray:
    """The central square of an RGB image, as floats [H, W, 3]."""
    return np.asarray(ImageOps.fit(image, (resolution, resolution), Image.Resampling.BICUBIC), dtype=np.float32)


def build_scenes(
    sprites: Mapping[tuple[str, str | None], Sprite],
    backgrounds: Mapping[str, np.ndarray],
    out: PathLike,
    *,
    size: int,
    seed: int,
    by: str,
    provenance: Mapping[str, Any],
) -> Dataset:
    """Write `size` anchored scenes with masks, labels and a split. Sprites are keyed by (class, texture)."""
    object_names = tuple(dict.fromkeys(name for name, _ in sprites))
    texture_names = tuple(dict.fromkeys(texture for _, texture in sprites if texture is not None))
    catalogue = Catalogue(
        np.array([object_names.index(name) for name, _ in sprites]),
        np.array([ABSENT if texture is None else texture_names.index(texture) for _, texture in sprites]),
        object_names,
        texture_names,
        tuple(backgrounds),
    )
    rng = seeded(seed)
    cast = cast_scenes(catalogue, size, by, rng)
    sprite_list, background_list = list(sprites.values()), list(backgrounds.values())
    centres = _anchored_centres(size, rng)

    def paint(scene: list[int], places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        *shown, background = scene
        canvas = background_list[background].copy()
        mask = np.zeros(canvas.shape[:2], dtype=np.uint8)
        for place, sprite in enumerate(shown):
            if sprite != ABSENT:
                sprite_list[sprite].draw(canvas, mask, places[place] * len(canvas), place + 1)
        return np.minimum(canvas + 0.5, 255).astype(np.uint8), mask

    settings = {"layout": "anchored", "size": size, "seed": seed}
    with create_dataset(out, {**provenance, **settings}) as writer, progress("Drawing scenes", size) as advance:
        for scene, places in zip(cast.scenes.tolist(), centres, strict=True):
            writer.add_image(*paint(scene, places))
            advance(1)
        # Drawn last, so that the scenes of a seed do not depend on them.
        _add_pairs(writer, catalogue, paint, min(MOST_PAIRS, max(FEWEST_PAIRS, size // 20)), rng)
        writer.set_labels(catalogue.labels(cast.scenes))
        writer.set_splits(cast.splits, {**cast.rule, "seed": seed})
    return Dataset(out)


def _anchored_centres(count: int, rng: np.random.Generator) -> np.ndarray:
    """Centres [scene, place, xy]. Either place takes either side, so a lone object stands at any of the four."""
    arrangements, first_sides = rng.integers(2, size=(2, count, 1))
    return ANCHORS[arrangements, first_sides ^ [0, 1]] + rng.uniform(-JITTER, JITTER, (count, 2, 2))


def _add_pairs(
    writer: DatasetWriter,
    catalogue: Catalogue,
    paint: Callable[[list[int], np.ndarray], tuple[np.ndarray, np.ndarray]],
    count: int,
    rng: np.random.Generator,
) -> None:
    """Scenes of two different objects, before and after one of them takes a step. They belong to no split."""
    chosen = np.sort(rng.permutation(len(catalogue.object_names))[:PAIRED_OBJECTS])
    writer.properties["object_names"] = [catalogue.object_names[thing] for thing in chosen]
    writer.properties["change_names"] = ["left", "right", "up", "down"]
    for number, before in enumerate(_anchored_centres(count, rng)):
        moved, place, axis = number % len(chosen), int(rng.integers(2)), int(rng.integers(2))
        things = np.roll([chosen[moved], rng.choice(np.delete(chosen, moved))], place)
        sprites = [int(rng.choice(np.flatnonzero(catalogue.sprite_objects == thing))) for thing in things]
        scene = [*sprites, int(rng.integers(len(catalogue.background_names)))]
        # The step crosses the anchor, so that the object stays within its jitter.
        anchors = ANCHORS[..., axis].ravel()
        forwards = bool(before[place, axis] < anchors[np.abs(anchors - before[place, axis]).argmin()])
        after = before.copy()
        after[place, axis] += JITTER if forwards else -JITTER
        writer.add_pair(paint(scene, before)[0], paint(scene, after)[0], moved, 2 * axis + forwards)
