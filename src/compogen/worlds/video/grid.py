"""Five objects pushed around a 5 x 5 grid, by the rules of Kipf et al. (2019). `cubes` and `shapes` draw it."""

from collections.abc import Sequence

import numpy as np

from compogen.worlds.video.stamps import Canvas, Stamp
from compogen.worlds.video.walks import DIRECTIONS, RandomWalk
from compogen.worlds.video.world import Counts

CELLS = 5
RESOLUTION = 50
MOVES = tuple(DIRECTIONS.values())


class GridWorld(RandomWalk):
    """`stamps[object][cell]` shows an object in cell `row * CELLS + column`; `distance[cell]` is from the camera."""

    counts = Counts(train=1000)

    def __init__(
        self,
        name: str,
        objects: Sequence[str],
        background: np.ndarray,
        stamps: Sequence[Sequence[Stamp]],
        distance: np.ndarray,
    ) -> None:
        super().__init__(objects, list(DIRECTIONS), ["row", "column"])
        self.name, self.background, self.stamps, self.distance = name, background, stamps, distance

    def start(self, rng: np.random.Generator) -> np.ndarray:
        return np.stack(np.divmod(rng.permutation(CELLS**2)[: self.objects], CELLS), axis=1)

    def step(self, state: np.ndarray, changed: int, kind: int) -> np.ndarray:
        places = state.tolist()
        target = [place + move for place, move in zip(places[changed], MOVES[kind], strict=True)]
        if min(target) >= 0 and max(target) < CELLS and target not in places:
            places[changed] = target
        return np.array(places)

    def draw(self, states: np.ndarray) -> Canvas:
        canvas = Canvas(self.background, len(states))
        cells = states[..., 0] * CELLS + states[..., 1]
        shown = {(cell, index) for frame in cells.tolist() for index, cell in enumerate(frame)}
        for cell, index in sorted(shown, key=lambda item: (-self.distance[item[0]], item[1])):
            canvas.paint(np.flatnonzero(cells[:, index] == cell), index, self.stamps[index][cell])
        return canvas
