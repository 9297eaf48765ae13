"""Three balls under their own gravity, with the constants of Kipf et al. (2019). A frame stacks two pictures."""

from typing import Any

import numpy as np

from compogen.worlds.video.world import Change, Counts, Episode, checked_resolution

SIDE = 50  # of the box, which is one pixel a unit at the default resolution
RADIUS = 3
GRAVITY = 9.8  # each mass is 1
TIME_STEP, SUBSTEPS = 2.0, 10
CLOSEST = 4
PICTURES = 12
PARTNERS = ((0, 1), (0, 2), (1, 2))


def simulate(positions: list[complex], velocities: list[complex]) -> np.ndarray | None:
    """States [picture, ball, (x, y, vx, vy)], or None if a ball meets a wall or comes too close to another.

    A point is x + iy. With only three of them, Python's own numbers are many times faster than arrays.
    """
    positions, velocities = list(positions), list(velocities)
    tick = TIME_STEP / SUBSTEPS
    path = [list(zip(positions, velocities, strict=True))]
    for _ in range(PICTURES - 1):
        for _ in range(SUBSTEPS):
            for one, other in PARTNERS:
                gap = positions[other] - positions[one]
                if abs(gap) <= CLOSEST:
                    return None
                kick = tick * GRAVITY * gap / abs(gap) ** 3
                velocities[one] += kick
                velocities[other] -= kick
            positions = [position + tick * velocity for position, velocity in zip(positions, velocities, strict=True)]
        path.append(list(zip(positions, velocities, strict=True)))
    states = np.array(path, dtype=np.complex128).view(np.float64)
    return states if (np.abs(states[..., :2] - SIDE / 2) < SIDE / 2 - RADIUS).all() else None


def random_orbit(rng: np.random.Generator) -> np.ndarray:
    """Balls start about evenly spaced on a ring, circling it either way, with a drift that they share."""
    while True:
        angles = rng.uniform(0, 2 * np.pi) + np.arange(3) * 2 * np.pi / 3 + rng.uniform(-0.25, 0.25, 3)
        outward = np.exp(1j * angles)
        positions = complex(SIDE / 2, SIDE / 2) + SIDE / 4 * rng.uniform(0.75, 1.25) * outward
        velocities = rng.choice([-0.5, 0.5]) * 1j * outward + complex(*rng.uniform(-0.5, 0.5, 2))
        states = simulate(positions.tolist(), velocities.tolist())
        if states is not None:
            return states


class ThreeBody:
    name = "three-body"
    counts = Counts(train=5000)

    def __init__(self, resolution: int | None = None) -> None:
        self.resolution = checked_resolution(resolution, SIDE)
        self.properties: dict[str, Any] = {
            "object_count": 3,
            "object_names": ["red ball", "green ball", "blue ball"],
            "state_names": ["x", "y", "vx", "vy"],
            "markov": True,
            "horizon": PICTURES - 2,
        }

    def draw(self, states: np.ndarray) -> np.ndarray:
        """Pictures [T, H, W, 3]. Each ball has a colour channel to itself, and a soft rim that shows small moves."""
        pixel = SIDE / self.resolution
        centres = (np.arange(self.resolution) + 0.5) * pixel
        across, down = (np.square(centres[:, None] - states[:, None, :, axis], dtype=np.float32) for axis in (0, 1))
        distance = np.sqrt(down[:, :, None] + across[:, None])
        return np.rint(255 * np.clip(0.5 + (RADIUS - distance) / (1.5 * pixel), 0, 1)).astype(np.uint8)

    def episode(self, rng: np.random.Generator, held_out: bool) -> Episode:
        states = random_orbit(rng)
        pictures = self.draw(states)
        masks = np.zeros(pictures[1:].shape[:3], dtype=np.uint8)
        for ball in range(3):
            masks[pictures[1:, ..., ball] > 127] = ball + 1
        return Episode(np.concatenate([pictures[:-1], pictures[1:]], axis=-1), masks, states[1:])

    def change(self, rng: np.random.Generator, changed: int) -> Change:
        """One ball goes a step along its orbit, in both stacked pictures, while the others wait."""
        states, time = random_orbit(rng), rng.integers(PICTURES - 2)
        shown = states[[time, time + 1, time, time + 1]]
        shown[2:, changed] = states[time + 1 : time + 3, changed]
        pictures = self.draw(shown)
        return Change(np.concatenate([pictures[::2], pictures[1::2]], axis=-1), shown[1::2])
