"""Bodies thrown together on a floor. One frame does not show their velocities, so these worlds are not Markovian."""

from typing import Any

import numpy as np

from compogen.worlds.video.bullet import Stage
from compogen.worlds.video.rigid_scenes import FIVE_CUBES, MIXED_CAST, MOST_BODIES, TRAITS, Body, random_cast, throw
from compogen.worlds.video.world import Change, Counts, Episode, checked_resolution

FRAMES = 24
RESOLUTION = 64
STATE_NAMES = ("x", "y", "z", "qx", "qy", "qz", "qw", "vx", "vy", "vz", "present", *TRAITS)


class RigidWorld:
    """Pairs always show `cast`, so that "which object" has a meaning. So do episodes, unless they are `varied`."""

    counts = Counts(train=1000, held_out=250, pairs=1500)

    def __init__(self, name: str, cast: tuple[Body, ...], varied: bool, resolution: int | None) -> None:
        self.name, self.cast, self.varied = name, cast, varied
        self.stage = Stage(checked_resolution(resolution, RESOLUTION))
        self.properties: dict[str, Any] = {
            "object_count": MOST_BODIES if varied else len(cast),
            "object_names": [body.name for body in cast],
            "state_names": list(STATE_NAMES),
            "markov": False,
            "horizon": 3,
        }

    def _states(self, cast: tuple[Body, ...], motions: np.ndarray) -> np.ndarray:
        states = np.zeros((self.properties["object_count"], len(STATE_NAMES)))
        states[: len(cast)] = np.hstack([motions, [(1, *body.traits) for body in cast]])
        return states

    def episode(self, rng: np.random.Generator, held_out: bool) -> Episode:
        cast = random_cast(rng) if self.varied else self.cast
        self.stage.set_up(cast, throw(cast, rng))
        moments = []
        for _ in range(FRAMES):
            moments.append((*self.stage.render(), self._states(cast, self.stage.motions())))
            self.stage.advance()
        return Episode(*(np.stack(part) for part in zip(*moments, strict=True)))

    def change(self, rng: np.random.Generator, changed: int) -> Change | None:
        """One body goes a frame along its path while the others wait."""
        self.stage.set_up(self.cast, throw(self.cast, rng))
        self.stage.advance(int(rng.integers(FRAMES - 1)))
        motions = np.stack([self.stage.motions()] * 2)
        before, mask_before = self.stage.render()
        self.stage.advance()
        motions[1, changed] = self.stage.motions()[changed]
        self.stage.place(motions[1])
        after, mask_after = self.stage.render()
        if np.array_equal(mask_before == changed + 1, mask_after == changed + 1):
            return None  # at rest, hidden or out of view
        return Change(np.stack([before, after]), np.stack([self._states(self.cast, part) for part in motions]))


def rigid_simple(resolution: int | None = None) -> RigidWorld:
    return RigidWorld("rigid-simple", FIVE_CUBES, varied=False, resolution=resolution)


def rigid_varied(resolution: int | None = None) -> RigidWorld:
    return RigidWorld("rigid-varied", MIXED_CAST, varied=True, resolution=resolution)
