"""Makes a `VideoWorld` of a user's, which may leave parts out, and checks all that it draws."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from compogen.data.store.dataset import Dataset
from compogen.support.errors import CompogenError
from compogen.support.files import PathLike
from compogen.support.registry import running
from compogen.worlds.own_images import require_uint8
from compogen.worlds.video.world import Change, Counts, Episode, write_world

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
            require_uint8("frames", episode.frames, (length, *self._frame))
            require_uint8("masks", episode.masks, (length, *self._frame[:2]))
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
                    require_uint8("frames", change.frames, (2, *self._frame))
                    if not np.array_equal(*change.frames):
                        return change
            raise CompogenError(f"{MOST_DRAWS:,} draws changed no pixel of object {changed}. Make `change` visible.")
