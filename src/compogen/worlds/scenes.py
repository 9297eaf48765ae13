"""Builds a dataset of scenes from cut-outs and backgrounds. What each shows is drawn first, with a valid split."""

import unicodedata
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from PIL import Image

from compogen.data.io.images import list_images, open_image, read_image, say_unread_images, walk_files
from compogen.data.io.pixels import to_rgb
from compogen.data.splits.assigning import seeded
from compogen.data.splits.combinations import count_cells, draw_held_out, shows_any
from compogen.data.store.dataset import ABSENT, Dataset, Labels
from compogen.data.store.writer import DatasetWriter, create_dataset
from compogen.support.errors import CompogenError, plain_arguments
from compogen.support.files import PathLike, refuse_existing
from compogen.support.progress import with_progress
from compogen.worlds.layouts import SceneLayout, Sprite, StagedScene, choose_layout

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


DEFAULT_SIZE = 12_000

# Pairs for separability, among as many objects as Saanum et al. have cubes.
PAIRED_OBJECTS = 5
FEWEST_PAIRS, MOST_PAIRS = 30, 600


def build_scenes(
    sprites: Mapping[tuple[str, str | None], Sprite],
    backgrounds: Mapping[str, Image.Image],
    layout: SceneLayout,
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

    def stager(count: int) -> Callable[[list[int]], StagedScene]:
        stage = layout.stager(count, rng)
        return lambda scene: stage(
            [sprite_list[one] for one in scene[:-1] if one != ABSENT], background_list[scene[-1]]
        )

    settings = {"layout": layout.name, "size": size, "seed": seed}
    with create_dataset(out, {**provenance, **settings}) as writer:
        stage = stager(size)
        for scene in with_progress("Drawing scenes", cast.scenes.tolist(), size):
            writer.add_image(*stage(scene).paint())
        # Drawn last, so that the scenes of a seed do not depend on them.
        _add_pairs(writer, catalogue, layout, stager, min(MOST_PAIRS, max(FEWEST_PAIRS, size // 20)), rng)
        writer.set_labels(catalogue.labels(cast.scenes))
        writer.set_splits(cast.splits, {**cast.rule, "seed": seed})
    return Dataset(out)


def _add_pairs(
    writer: DatasetWriter,
    catalogue: Catalogue,
    layout: SceneLayout,
    stager: Callable[[int], Callable[[list[int]], StagedScene]],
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


Key = TypeVar("Key", bound=Hashable)


@plain_arguments
def compose(
    objects: PathLike,
    backgrounds: PathLike,
    out: PathLike,
    *,
    layout: str = "anchored",
    size: int = DEFAULT_SIZE,
    seed: int = 0,
    resolution: int | None = None,
    by: str = "background",
) -> Dataset:
    """Make scenes from your cut-outs and backgrounds, with masks, labels and a ready split.

    Args:
        objects: A folder of cut-outs with transparency. `cat.png` is the class cat, and `cat/striped.png` a texture.
        backgrounds: A folder with one photograph for each background.
        out: The new dataset folder.
        layout: `anchored` for up to two objects in set places, or `free` for up to four anywhere.
        size: Images in all.
        seed: Draws the scenes and the held-out combinations.
        resolution: The side of an image in pixels, up to 224. The default is 32, or 64 in the free layout.
        by: What objects are held out with: `background`, `texture` or `object`.

    Example:
        >>> data = compogen.worlds.compose("cutouts", "backgrounds", "data/mine", layout="free")
    """
    chosen = choose_layout(layout, resolution)
    refuse_existing(Path(out))
    cutouts = _name_cutouts(Path(objects))
    photographs = _unique(_images_in(Path(backgrounds), recursive=False), lambda path: _name(path.stem))
    return build_scenes(
        {key: chosen.sprite(_read_cutout(path)) for key, path in cutouts.items()},
        {name: chosen.shrink(read_image(path)) for name, path in photographs.items()},
        chosen,
        out,
        size=size,
        seed=seed,
        by=by,
        provenance={"source": "compose", "objects": Path(objects).name, "backgrounds": Path(backgrounds).name},
    )


def _images_in(folder: Path, recursive: bool) -> list[Path]:
    say_unread_images(walk_files(Path(folder)))
    if not (paths := list_images(folder, recursive)):
        raise CompogenError(f"{folder} holds no images. Give a folder with one image file for each class.")
    return paths


def _name(text: str) -> str:
    return unicodedata.normalize("NFC", text)  # macOS stores accents apart from their letters


def _name_cutouts(folder: Path) -> dict[tuple[str, str | None], Path]:
    paths = _images_in(folder, recursive=True)
    plain = "plain" if any(path.parent != folder for path in paths) else None
    if deep := [path for path in paths if folder not in path.parents[:2]]:
        raise CompogenError(f"{deep[0]} lies too deep. Name a cut-out CLASS.png, or CLASS/TEXTURE.png.")

    def key(path: Path) -> tuple[str, str | None]:
        return (_name(path.stem), plain) if path.parent == folder else (_name(path.parent.name), _name(path.stem))

    return _unique(paths, key)


def _unique(paths: list[Path], key: Callable[[Path], Key]) -> dict[Key, Path]:
    named: dict[Key, Path] = {}
    for path in paths:
        if (first := named.setdefault(key(path), path)) != path:
            raise CompogenError(f"{first} and {path} name the same thing. Rename or remove one of them.")
    return named


def _read_cutout(path: Path) -> Image.Image:
    cutout = open_image(path).convert("RGBA")
    colours = to_rgb(cutout.convert("RGB"))  # by its colour profile
    cutout = Image.merge("RGBA", (*colours.split(), cutout.getchannel("A")))
    levels = cutout.getchannel("A").histogram()
    if not any(levels[:128]):
        raise CompogenError(
            f"{path} has no transparent pixels, so the object's outline is unknown. "
            "Erase its background, and save it as PNG or WebP."
        )
    if not any(levels[128:]):
        raise CompogenError(f"{path} is transparent all over. Save it again with an opaque object, or remove it.")
    return cutout
