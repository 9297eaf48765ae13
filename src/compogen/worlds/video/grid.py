"""Five objects pushed around a 5 x 5 grid, by the rules of Kipf et al. (2019), and three ways to draw them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from PIL import Image

from compogen.worlds.creatures.backgrounds import BACKGROUNDS
from compogen.worlds.video.walks import (
    DIRECTIONS,
    HORIZON,
    TRAINING_STEPS,
    Canvas,
    RandomWalk,
    Stamp,
    sample_points,
    shrink,
)
from compogen.worlds.video.world import Change, Counts, Episode, checked_resolution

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


# The grid world as cubes on a floor, seen in perspective from a raised corner, so that near ones hide far ones.
CUBE_COLOURS = {
    "purple cube": (128, 0, 128),
    "green cube": (0, 128, 0),
    "orange cube": (255, 165, 0),
    "blue cube": (0, 0, 255),
    "brown cube": (165, 42, 42),
}
SKY, FLOOR = 255, 128
FACE_LIGHT = np.array([0.8, 0.55, 1.0])  # of the faces across the rows, across the columns, and on top
EDGE_WIDTH, EDGE_LIGHT = 0.03, 0.15
ELEVATION, AZIMUTH, DISTANCE = np.radians(30), np.radians(30), 16.0

# The axes are row, column and height, in cells.
_BACKWARD = np.array([np.cos(ELEVATION) * np.cos(AZIMUTH), np.cos(ELEVATION) * np.sin(AZIMUTH), np.sin(ELEVATION)])
_RIGHT = np.array([-np.sin(AZIMUTH), np.cos(AZIMUTH), 0])
_DOWN = np.cross(_RIGHT, _BACKWARD)
CAMERA = np.array([CELLS / 2, CELLS / 2, 0.5]) + DISTANCE * _BACKWARD


def _rays(resolution: int) -> np.ndarray:
    """A direction for each subpixel. The picture is cropped to the board, and stretched to a square."""
    corners = np.array(list(np.ndindex(2, 2, 2))) * (CELLS, CELLS, 1) - CAMERA
    rays = -_BACKWARD
    for axis, fractions in zip((_DOWN, _RIGHT), sample_points(resolution), strict=True):
        seen = corners @ axis / (corners @ -_BACKWARD)
        rays = rays + (seen.min() + fractions[..., None] * np.ptp(seen)) * axis
    return rays


def _white_cube(rays: np.ndarray, corner: np.ndarray) -> Stamp:
    """A ray is inside the cube from when it has entered the slabs of all three axes until it leaves one."""
    low, high = (corner - CAMERA) / rays, (corner + 1 - CAMERA) / rays
    enters, leaves = np.minimum(low, high), np.maximum(low, high)
    reach = enters.max(axis=-1)
    hit = CAMERA + reach[..., None] * rays - corner
    on_edge = (np.abs(hit - 0.5) > 0.5 - EDGE_WIDTH).sum(axis=-1) >= 2
    light = np.where(on_edge, EDGE_LIGHT, FACE_LIGHT[enters.argmax(axis=-1)])
    return Stamp.cut(reach < leaves.min(axis=-1), light[..., None])


def cubes(resolution: int | None = None) -> GridWorld:
    rays = _rays(checked_resolution(resolution, RESOLUTION))
    ground = (CAMERA - CAMERA[2] / rays[..., 2:] * rays)[..., :2]
    on_floor = ((ground >= 0) & (ground <= CELLS)).all(axis=-1)
    background = np.rint(shrink(np.where(on_floor, FLOOR, SKY))).astype(np.uint8).repeat(3, axis=-1)

    corners = np.array(list(np.ndindex(CELLS, CELLS, 1)))
    white = [_white_cube(rays, corner) for corner in corners]
    stamps = [
        [replace(cube, colour=cube.colour * np.array(colour, dtype=np.float32)) for cube in white]
        for colour in CUBE_COLOURS.values()
    ]
    distance = np.linalg.norm(corners + 0.5 - CAMERA, axis=1)
    return GridWorld("cubes", list(CUBE_COLOURS), background, stamps, distance)


# The grid world seen from above, as flat shapes on black.
SHAPE_COLOURS = {
    "red circle": (228, 26, 28),
    "blue triangle": (55, 126, 184),
    "green square": (77, 175, 74),
    "purple circle": (152, 78, 163),
    "orange triangle": (255, 127, 0),
}


def _covers(shape: str, down: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Which pixels a shape covers, given their first corners as fractions of the cell.

    As in C-SWM's files, a square or a triangle includes its outline, which reaches one pixel into the next cells.
    """
    slack = 1e-6  # pixels fall exactly on the outlines, where rounding must not decide
    in_cell = np.maximum(np.abs(down - 0.5), np.abs(right - 0.5)) <= 0.5 + slack
    if shape == "circle":
        return np.hypot(down - 0.5, right - 0.5) < 0.5 - slack
    if shape == "triangle":
        return in_cell & (np.abs(right - 0.5) <= down / 2 + slack)
    return in_cell


def shapes(resolution: int | None = None) -> GridWorld:
    resolution = checked_resolution(resolution, RESOLUTION)
    rows, columns = np.indices((resolution, resolution)) * CELLS / resolution
    stamps = [
        [
            Stamp.cut(_covers(name.split()[1], rows - row, columns - column), np.array(colour), factor=1)
            for row, column in np.ndindex(CELLS, CELLS)
        ]
        for name, colour in SHAPE_COLOURS.items()
    ]
    background = np.zeros((resolution, resolution, 3), dtype=np.uint8)
    return GridWorld("shapes", list(SHAPE_COLOURS), background, stamps, distance=np.zeros(CELLS**2))


# The `shapes` world on five kinds of ground (ours). Training never shows a shape on one of them.
GROUNDS = BACKGROUNDS[::2]  # one for each column of the grid


def _ground(resolution: int) -> np.ndarray:
    size = resolution, resolution
    pictures = [draw(np.random.default_rng(0)).resize(size, Image.Resampling.BICUBIC) for draw in GROUNDS]
    columns = np.arange(resolution)
    return np.ascontiguousarray(np.array(pictures)[columns * CELLS // resolution, :, columns].swapaxes(0, 1))


def is_unseen(state: np.ndarray) -> bool:
    """Shape k is kept out of column k."""
    return bool((state[:, 1] == np.arange(len(state))).any())


class Habitats(GridWorld):
    """The rules are the same everywhere. Only the choice of actions keeps an episode among seen or unseen frames."""

    counts = Counts(train=1000, pairs=1500)

    def __init__(self, resolution: int | None = None) -> None:
        plain = shapes(resolution)
        super().__init__("habitats", list(SHAPE_COLOURS), _ground(len(plain.background)), plain.stamps, plain.distance)
        self.properties["held_out"] = {name: draw.__name__ for name, draw in zip(SHAPE_COLOURS, GROUNDS, strict=True)}

    def start(self, rng: np.random.Generator, unseen: bool = False) -> np.ndarray:
        while is_unseen(state := super().start(rng)) != unseen:
            pass
        return state

    def _walk(self, rng: np.random.Generator, steps: int, unseen: bool) -> Episode:
        visited, actions = [self.start(rng, unseen)], list[int]()
        while len(actions) < steps:
            action = int(rng.integers(self.objects * self.kinds))
            if is_unseen(state := self.step(visited[-1], *divmod(action, self.kinds))) == unseen:
                visited.append(state)
                actions.append(action)
        return self.film(visited, np.array(actions))

    def episode(self, rng: np.random.Generator, held_out: bool) -> Episode:
        return self._walk(rng, HORIZON if held_out else TRAINING_STEPS, unseen=False)

    def unseen_episode(self, rng: np.random.Generator) -> Episode:
        return self._walk(rng, HORIZON, unseen=True)

    def change(self, rng: np.random.Generator, changed: int) -> Change:
        change = super().change(rng, changed)
        return self.change(rng, changed) if is_unseen(change.states[1]) else change
