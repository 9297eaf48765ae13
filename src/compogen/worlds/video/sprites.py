"""Four sprites in the manner of dSprites (Matthey et al. 2017), on a random walk in position, scale and orientation."""

import numpy as np

from compogen.worlds.video.walks import DIRECTIONS, Canvas, RandomWalk, Stamp, sample_points
from compogen.worlds.video.world import Counts, checked_resolution

COLOURS = {
    "red square": (230, 50, 50),
    "green ellipse": (60, 200, 80),
    "blue heart": (70, 110, 255),
    "yellow triangle": (240, 210, 50),
}
LEVELS = {"row": 12, "column": 12, "scale": 6, "orientation": 20}
CHANGES = {name: (*move, 0, 0) for name, move in DIRECTIONS.items()} | {
    "grow": (0, 0, 1, 0),
    "shrink": (0, 0, -1, 0),
    "turn clockwise": (0, 0, 0, 1),
    "turn anticlockwise": (0, 0, 0, -1),
}
RESOLUTION = 64
BOX = 20 / 64  # the side of the square that holds a sprite at its largest, as a fraction of the frame's


def _covers(shape: str, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Upright shapes, with y pointing up, that stay inside the unit circle and so can turn within their box."""
    if shape == "square":
        return np.maximum(np.abs(x), np.abs(y)) <= 0.7
    if shape == "ellipse":
        return np.hypot(x, y / 0.55) <= 1
    if shape == "heart":
        x, y = x / 0.68, y / 0.68 + 0.05
        return (x * x + y * y - 1) ** 3 <= x * x * y**3
    return (y >= -0.7) & (np.abs(x) <= 0.7 * (1 - y) / 1.7)


class MultiSprites(RandomWalk):
    """Sprites pass over each other, later ones in front. Orientation wraps round; other changes stop at a limit."""

    name = "multi-dsprites"
    counts = Counts(train=500)

    def __init__(self, resolution: int | None = None) -> None:
        super().__init__(list(COLOURS), list(CHANGES), list(LEVELS))
        resolution = checked_resolution(resolution, RESOLUTION)
        self.background = np.zeros((resolution, resolution, 3), dtype=np.uint8)
        self.box = round(BOX * resolution)
        self.places = np.linspace(0, resolution - self.box, LEVELS["row"]).round().astype(int).tolist()
        self._levels, self._changes = np.array(list(LEVELS.values())), np.array(list(CHANGES.values()))
        self._stamps: dict[tuple[int, int, int], Stamp] = {}

    def start(self, rng: np.random.Generator) -> np.ndarray:
        return rng.integers(self._levels, size=(self.objects, len(LEVELS)))

    def step(self, state: np.ndarray, changed: int, kind: int) -> np.ndarray:
        state, target = state.copy(), state[changed] + self._changes[kind]
        target[-1] %= self._levels[-1]
        state[changed] = np.minimum(np.maximum(target, 0), self._levels - 1)
        return state

    def _stamp(self, index: int, scale: int, orientation: int) -> Stamp:
        if (index, scale, orientation) not in self._stamps:
            name, colour = list(COLOURS.items())[index]
            rows, columns = sample_points(self.box)
            points = (2 * columns - 1 + 1j * (1 - 2 * rows)) / np.linspace(0.5, 1, LEVELS["scale"])[scale]
            upright = points * np.exp(2j * np.pi * orientation / LEVELS["orientation"])
            covered = _covers(name.split()[1], upright.real, upright.imag)
            self._stamps[index, scale, orientation] = Stamp.cut(covered, np.array(colour))
        return self._stamps[index, scale, orientation]

    def draw(self, states: np.ndarray) -> Canvas:
        canvas = Canvas(self.background, len(states))
        for index in range(self.objects):
            times: dict[tuple[int, ...], list[int]] = {}
            for time, pose in enumerate(states[:, index].tolist()):
                times.setdefault(tuple(pose), []).append(time)
            for (row, column, scale, orientation), shown in times.items():
                stamp = self._stamp(index, scale, orientation)
                canvas.paint(np.array(shown), index, stamp, self.places[row], self.places[column])
        return canvas
