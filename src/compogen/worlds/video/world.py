"""What a video world must offer, and how one is written as a dataset."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np

from compogen.data.importers.image_import import check_resolution
from compogen.data.store.dataset import ABSENT, Dataset
from compogen.data.store.writer import create_dataset
from compogen.support.errors import require_between
from compogen.support.files import PathLike
from compogen.support.progress import progress
from compogen.worlds.scenes import MOST_SCENES

TINY = 50  # below this many training episodes a dataset is a trial, and its held-out parts shrink with it
RESOLUTIONS = range(16, 513)
STREAMS = ("train", "val", "id", "pairs", "pair order", "ood")


@dataclass(frozen=True)
class Episode:
    """One video, as a world draws it.

    Attributes:
        frames: uint8 [T, H, W, 3].
        masks: uint8 [T, H, W]. 0 is the background, and object i is i + 1.
        states: float [T, object, value].
        actions: Whole numbers [T - 1], taken between the frames.

    Example:
        >>> Episode(np.zeros((5, 32, 32, 3), np.uint8), np.zeros((5, 32, 32), np.uint8), np.zeros((5, 2, 4)))
    """

    frames: np.ndarray
    masks: np.ndarray
    states: np.ndarray
    actions: np.ndarray | None = None


@dataclass(frozen=True)
class Change:
    """Two frames that differ in one object.

    Attributes:
        frames: uint8 [2, H, W, 3], before and after.
        states: float [2, object, value].
        kind: A number for the kind of change, which objects share. -1 is unknown.

    Example:
        >>> Change(np.stack([draw(before), draw(after)]), np.stack([before, after]))
    """

    frames: np.ndarray
    states: np.ndarray
    kind: int = ABSENT


@dataclass(frozen=True)
class Counts:
    """How much of a world is made by default."""

    train: int
    held_out: int = 1000  # episodes in each split but `train`
    pairs: int = 3000


class VideoWorld(Protocol):
    """One that also has `unseen_episode(rng)`, of combinations that `episode` never shows, gets an `ood` split."""

    name: str
    counts: Counts
    properties: dict[str, Any]  # for the manifest; `object_names` are the objects that the pairs change

    def episode(self, rng: np.random.Generator, held_out: bool) -> Episode: ...

    def change(self, rng: np.random.Generator, changed: int) -> Change | None:
        """Change one object of a fresh scene, or give None where this draw cannot be used."""


def checked_resolution(resolution: int | None, default: int) -> int:
    check_resolution(resolution, RESOLUTIONS)
    return resolution or default


def stream(seed: int, name: str, index: int) -> np.random.Generator:
    """Each episode and pair has a generator of its own, so none depends on how many others are made."""
    return np.random.default_rng([seed, STREAMS.index(name), index])


def one_change_pairs(world: VideoWorld, seed: int, count: int) -> Iterator[tuple[int, Change]]:
    """Visible changes with the object changed. Objects come in shuffled rounds, so every prefix is balanced."""
    objects = len(world.properties["object_names"])
    for index in range(count):
        changed = int(stream(seed, "pair order", index // objects).permutation(objects)[index % objects])
        rng = stream(seed, "pairs", index)
        change = world.change(rng, changed)
        while change is None or np.array_equal(*change.frames):
            change = world.change(rng, changed)
        yield changed, change


def write_world(
    world: VideoWorld,
    out: PathLike,
    size: int | None = None,
    seed: int = 0,
    held_out: int | None = None,
    pairs: int | None = None,
) -> Dataset:
    """Write `size` training episodes, `held_out` episodes in each of the other splits, and `pairs` pairs."""
    size = world.counts.train if size is None else size
    if held_out is None:
        held_out = world.counts.held_out if size >= TINY else 2 * size
    if pairs is None:
        pairs = world.counts.pairs if size >= TINY else 10 * size
    require_between("seed", seed, 0)
    for name, value, least in ("size", size, 1), ("held_out", held_out, 1), ("pairs", pairs, 0):
        require_between(name, value, least, MOST_SCENES)

    scored = held_out, partial(world.episode, held_out=True)
    parts: dict[str, tuple[int, Callable[[np.random.Generator], Episode]]]
    parts = {"train": (size, partial(world.episode, held_out=False)), "val": scored, "id": scored}
    if hasattr(world, "unseen_episode"):
        parts["ood"] = held_out, world.unseen_episode

    with (
        create_dataset(out, {"world": world.name, "size": size, "seed": seed}) as writer,
        progress(f"Making {world.name}", sum(count for count, _ in parts.values()) + pairs) as advance,
    ):
        writer.properties.update(world.properties)
        splits = {}
        for split, (count, draw) in parts.items():
            splits[split] = len(writer) + np.arange(count)
            for index in range(count):
                episode = draw(stream(seed, split, index))
                actions = None if episode.actions is None else np.append(episode.actions, ABSENT).astype(np.int64)
                writer.add_frames(episode.frames, episode.masks, actions, episode.states.astype(np.float32))
                writer.end_episode()
                advance(1)
        writer.set_splits(splits, {"by": "episode"})
        for changed, change in one_change_pairs(world, seed, pairs):
            writer.add_pair(change.frames[0], change.frames[1], changed, change.kind)
            advance(1)
    return Dataset(out)
