"""Worlds in which each step applies one random action to one object.

They draw by pasting: an object is rendered once in each pose, and reused in every frame that shows it so.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from compogen.worlds.video.world import Change, Episode

SUPERSAMPLING = 4


def sample_points(pixels: int) -> tuple[np.ndarray, np.ndarray]:
    """The row and column, from 0 to 1, of every subpixel of a square of `pixels`."""
    line = (np.arange(pixels * SUPERSAMPLING) + 0.5) / (pixels * SUPERSAMPLING)
    rows, columns = np.meshgrid(line, line, indexing="ij")
    return rows, columns


def shrink(samples: np.ndarray, factor: int = SUPERSAMPLING) -> np.ndarray:
    """Average [H * factor, W * factor, C] down to [H, W, C]."""
    samples = np.atleast_3d(samples)
    total = np.zeros_like(samples[::factor, ::factor], dtype=np.float32)
    for row, column in np.ndindex(factor, factor):  # several times faster than a mean over two axes
        total += samples[row::factor, column::factor]
    return total / factor**2


@dataclass(frozen=True)
class Stamp:
    colour: np.ndarray  # float32 [h, w, 3] from 0 to 255, already multiplied by `alpha`
    alpha: np.ndarray  # float32 [h, w, 1]
    top: int
    left: int

    @classmethod
    def cut(cls, covered: np.ndarray, colour: np.ndarray, factor: int = SUPERSAMPLING) -> "Stamp":
        """From which subpixels are covered, and one colour for all of them or for each."""
        alpha = shrink(covered, factor)
        rows, columns = np.nonzero(alpha[..., 0])
        box = np.s_[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
        return cls(shrink(covered[..., None] * colour, factor)[box], alpha[box], int(rows.min()), int(columns.min()))


class Canvas:
    """The frames and masks of one episode, painted from back to front."""

    def __init__(self, background: np.ndarray, length: int) -> None:
        self.frames = np.repeat(background[None], length, axis=0)
        self.masks = np.zeros(self.frames.shape[:3], dtype=np.uint8)

    def paint(self, times: np.ndarray, index: int, stamp: Stamp, down: int = 0, right: int = 0) -> None:
        """Show object `index` in the frames at `times`."""
        top, left = stamp.top + down, stamp.left + right
        box = times, slice(top, top + stamp.alpha.shape[0]), slice(left, left + stamp.alpha.shape[1])
        self.frames[box] = np.rint(self.frames[box] * (1 - stamp.alpha) + stamp.colour)
        self.masks[box] = np.where(stamp.alpha[..., 0] >= 0.5, index + 1, self.masks[box])


TRAINING_STEPS = 100
HORIZON = 10
DIRECTIONS = {"up": (-1, 0), "right": (0, 1), "down": (1, 0), "left": (0, -1)}


class RandomWalk(ABC):
    """A state is integers [object, value]. Action `a` makes change `a % kinds` to object `a // kinds`."""

    def __init__(self, objects: Sequence[str], changes: Sequence[str], values: Sequence[str]) -> None:
        self.objects, self.kinds = len(objects), len(changes)
        self.properties: dict[str, Any] = {
            "action_count": self.objects * self.kinds,
            "actions_per_object": self.kinds,
            "object_count": self.objects,
            "object_names": list(objects),
            "change_names": list(changes),
            "state_names": list(values),
            "markov": True,
            "horizon": HORIZON,
        }

    @abstractmethod
    def start(self, rng: np.random.Generator) -> np.ndarray:
        """A state drawn uniformly, which is also how the walk visits them in the long run."""

    @abstractmethod
    def step(self, state: np.ndarray, changed: int, kind: int) -> np.ndarray:
        """The next state, which equals `state` where the change is blocked."""

    @abstractmethod
    def draw(self, states: np.ndarray) -> Canvas: ...

    def episode(self, rng: np.random.Generator, held_out: bool) -> Episode:
        visited = [self.start(rng)]
        actions = rng.integers(self.objects * self.kinds, size=HORIZON if held_out else TRAINING_STEPS)
        for action in actions.tolist():
            visited.append(self.step(visited[-1], *divmod(action, self.kinds)))
        return self.film(visited, actions)

    def film(self, visited: Sequence[np.ndarray], actions: np.ndarray) -> Episode:
        canvas = self.draw(states := np.stack(visited))
        return Episode(canvas.frames, canvas.masks, states, actions)

    def change(self, rng: np.random.Generator, changed: int) -> Change:
        state, kind = self.start(rng), int(rng.integers(self.kinds))
        states = np.stack([state, self.step(state, changed, kind)])
        return Change(self.draw(states).frames, states, kind)
