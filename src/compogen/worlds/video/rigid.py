"""Bodies thrown together on a floor, with the settings of Kubric's MOVi-A (Greff et al. 2022).

One frame does not show their velocities, so these worlds are not Markovian.
"""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
from scipy.spatial import ConvexHull

from compogen.support.errors import require
from compogen.worlds.video.walks import shrink
from compogen.worlds.video.world import Change, Counts, Episode, checked_resolution


@dataclass(frozen=True)
class Material:
    friction: float
    restitution: float
    density: float
    shine: float


MATERIALS = {"metal": Material(0.4, 0.3, 2.7, shine=1.0), "rubber": Material(0.8, 0.7, 1.1, shine=0.0)}
SIZES = {"small": 0.7, "large": 1.4}  # a cube's side, a sphere's diameter, a cylinder's diameter and height
SHAPES = {"cube": 1.0, "cylinder": np.pi / 4, "sphere": np.pi / 6}  # the volume at size 1
COLOURS = {
    "blue": (42, 75, 215),
    "brown": (129, 74, 25),
    "cyan": (41, 208, 208),
    "grey": (87, 87, 87),
    "green": (29, 105, 20),
    "purple": (129, 38, 192),
    "red": (173, 35, 35),
    "yellow": (255, 238, 51),
}
TRAITS = {"size": SIZES.keys(), "colour": COLOURS.keys(), "material": MATERIALS.keys(), "shape": SHAPES.keys()}
FEWEST_BODIES, MOST_BODIES = 3, 10
SPAWN_LOW, SPAWN_HIGH = np.array([-5, -5, 1]), np.array([5, 5, 5])


@dataclass(frozen=True)
class Body:
    size: str
    colour: str
    material: str
    shape: str

    @property
    def name(self) -> str:
        return " ".join(getattr(self, trait) for trait in TRAITS)

    @property
    def traits(self) -> list[int]:
        return [list(choices).index(getattr(self, trait)) for trait, choices in TRAITS.items()]

    @property
    def mass(self) -> float:
        return MATERIALS[self.material].density * SHAPES[self.shape] * SIZES[self.size] ** 3

    @property
    def reach(self) -> float:
        """The radius of the smallest sphere around the body."""
        return SIZES[self.size] / 2 * {"cube": 3, "cylinder": 2, "sphere": 1}[self.shape] ** 0.5


FIVE_CUBES = tuple(Body("large", colour, "rubber", "cube") for colour in ("red", "green", "blue", "yellow", "purple"))
MIXED_CAST = (
    Body("large", "red", "metal", "cube"),
    Body("large", "green", "rubber", "cylinder"),
    Body("large", "blue", "rubber", "sphere"),
    Body("small", "yellow", "rubber", "cube"),
    Body("small", "purple", "metal", "sphere"),
)


def random_cast(rng: np.random.Generator) -> tuple[Body, ...]:
    count = rng.integers(FEWEST_BODIES, MOST_BODIES + 1)
    return tuple(Body(*(str(rng.choice(list(choices))) for choices in TRAITS.values())) for _ in range(count))


def throw(cast: tuple[Body, ...], rng: np.random.Generator) -> np.ndarray:
    """Starting motions [body, (position, quaternion, velocity)]: in the air, apart, and heading for the middle."""
    reach = np.array([body.reach for body in cast])
    motions = np.zeros((len(cast), 10))
    for index, own in enumerate(reach):
        while True:
            position = rng.uniform(SPAWN_LOW + own, SPAWN_HIGH - own)
            if (np.linalg.norm(motions[:index, :3] - position, axis=1) > reach[:index] + own).all():
                break
        turn = rng.normal(size=4)
        motions[index] = *position, *turn / np.linalg.norm(turn), *(rng.uniform(-4, 4, 2) - position[:2]), 0
    return motions


# What rigid bodies look like: their surfaces, and their colour under each amount of light.
FLOOR_IN_SHADOW, FLOOR_IN_LIGHT = 105, 140
SEGMENTS = 16


def mesh(shape: str) -> tuple[np.ndarray, np.ndarray]:
    """Corners of triangles, three by three, and their normals, at size 1.

    PyBullet's own spheres are slow to draw, and its cylinders are shaded as if they had no rims.
    """
    ring = np.exp(2j * np.pi * np.arange(SEGMENTS) / SEGMENTS)
    if shape == "cube":
        points = 2.0 * np.array(list(np.ndindex(2, 2, 2))) - 1
    elif shape == "cylinder":
        points = np.array([(at.real, at.imag, height) for at in ring for height in (-1, 1)])
    else:
        meridian = ring[: SEGMENTS // 2 + 1]
        points = np.array([(at.real * up.imag, at.imag * up.imag, up.real) for at in ring for up in meridian])
    hull = ConvexHull(points)
    corners, facing = points[hull.simplices], hull.equations[:, None, :3]
    turn = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    clockwise = (turn * facing[:, 0]).sum(axis=1) < 0
    corners[clockwise] = corners[clockwise, ::-1]  # the renderer takes these for the backs of faces
    if shape == "cube":
        normals = facing.repeat(3, axis=1)
    elif shape == "cylinder":
        normals = np.where(np.abs(facing[..., 2:]) > 0.5, facing, corners * (1, 1, 0))
    else:
        normals = corners
    return corners.reshape(-1, 3) / 2, normals.reshape(-1, 3)


def palette(cast: Sequence[Body]) -> np.ndarray:
    """Colours [floor and then each body, light from 0 to 255, 3]. Metal has deeper shade and a highlight."""
    light = np.linspace(0, 1, 256)[:, None]
    rows = [np.linspace((FLOOR_IN_SHADOW,) * 3, (FLOOR_IN_LIGHT,) * 3, 256)]
    for body in cast:
        shine = MATERIALS[body.material].shine
        ambient = 0.55 - 0.3 * shine
        lit = np.array(COLOURS[body.colour]) * (ambient + (1 - ambient) * light ** (1 + shine))
        rows.append(lit + (255 - lit) * 0.6 * shine * light**20)
    return np.array(rows, dtype=np.float32)


GRAVITY = 10
FRAME_RATE, STEP_RATE = 12, 240
FLOOR_FRICTION, FLOOR_RESTITUTION = 0.3, 0.5
CAMERA = (7.5, -6.5, 5.3)
FIELD_OF_VIEW = np.degrees(2 * np.arctan(16 / 35))  # a lens of 35 mm on a sensor of 32
LIGHT = np.array([5.0, -1.5, 9.0])
SUPERSAMPLING = 2


@cache  # PyBullet never releases these lists, so fresh ones for every scene would leak gigabytes
def _mesh_lists(shape: str, size: float) -> dict[str, list[Any]]:
    corners, normals = mesh(shape)
    return {
        "vertices": (corners * size).tolist(),
        "normals": normals.tolist(),
        "uvs": [(0, 0)] * len(corners),  # it expects one for each vertex
        "indices": list(range(len(corners))),
    }


class Simulation:
    """A PyBullet scene: bodies above a floor, simulated and rendered on the CPU without a display.

    Motions are [body, 10]: position, quaternion (x, y, z, w) and velocity.
    """

    def __init__(self, resolution: int) -> None:
        self._bullet = require("pybullet", "physics", "Simulating rigid bodies")
        self._client = self._bullet.connect(self._bullet.DIRECT)
        weakref.finalize(self, self._bullet.disconnect, self._client)
        self._side = resolution * SUPERSAMPLING
        self._bodies: list[int] = []
        self._palette = palette([])

    def _call(self, function: str, *args: Any, **kwargs: Any) -> Any:
        return getattr(self._bullet, function)(*args, **kwargs, physicsClientId=self._client)

    def set_up(self, cast: Sequence[Body], motions: np.ndarray) -> None:
        """Start afresh, so that no cached contact carries over from an earlier scene."""
        self._call("resetSimulation")
        self._call("setGravity", 0, 0, -GRAVITY)
        self._call("setPhysicsEngineParameter", fixedTimeStep=1 / STEP_RATE, deterministicOverlappingPairs=1)
        slab = self._call("createCollisionShape", self._bullet.GEOM_BOX, halfExtents=(100, 100, 1))
        floor = self._call("createMultiBody", 0, slab, basePosition=(0, 0, -1), useMaximalCoordinates=True)
        self._call("changeVisualShape", floor, -1, rgbaColor=(0, 0, 0, 0))  # a flat colour is quicker to fill in
        self._set_surface(floor, FLOOR_FRICTION, FLOOR_RESTITUTION)
        self._bodies = [self._add(body) for body in cast]
        self._palette = palette(cast)
        self.place(motions)

    def _add(self, body: Body) -> int:
        size, material = SIZES[body.size], MATERIALS[body.material]
        bullet = self._bullet
        shape = {"cube": bullet.GEOM_BOX, "cylinder": bullet.GEOM_CYLINDER, "sphere": bullet.GEOM_SPHERE}[body.shape]
        solid = self._call("createCollisionShape", shape, radius=size / 2, height=size, halfExtents=(size / 2,) * 3)
        look = self._call(
            "createVisualShape", bullet.GEOM_MESH, rgbaColor=(1, 1, 1, 1), **_mesh_lists(body.shape, size)
        )
        handle: int = self._call("createMultiBody", body.mass, solid, look, useMaximalCoordinates=True)
        self._set_surface(handle, material.friction, material.restitution)
        return handle

    def _set_surface(self, handle: int, friction: float, restitution: float) -> None:
        self._call(
            "changeDynamics",
            handle,
            -1,
            lateralFriction=friction,
            restitution=restitution,
            linearDamping=0,
            angularDamping=0,
            contactProcessingThreshold=0,  # or a body is braked just before it touches, and fails to bounce
        )

    def place(self, motions: np.ndarray) -> None:
        for handle, motion in zip(self._bodies, motions.tolist(), strict=True):
            self._call("resetBasePositionAndOrientation", handle, motion[:3], motion[3:7])
            self._call("resetBaseVelocity", handle, motion[7:], (0, 0, 0))

    def motions(self) -> np.ndarray:
        poses = [self._call("getBasePositionAndOrientation", handle) for handle in self._bodies]
        velocities = [self._call("getBaseVelocity", handle)[0] for handle in self._bodies]
        return np.array([(*at, *turn, *velocity) for (at, turn), velocity in zip(poses, velocities, strict=True)])

    def advance(self, frames: int = 1) -> None:
        for _ in range(frames * STEP_RATE // FRAME_RATE):
            self._call("stepSimulation")

    def _picture(self, view: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How squarely each subpixel faces the light, from 0 to 255, and which body it shows."""
        _, _, colours, _, handles = self._call(
            "getCameraImage",
            self._side,
            self._side,
            view.T.ravel().tolist(),
            self._bullet.computeProjectionMatrixFOV(FIELD_OF_VIEW, 1, 0.1, 200),
            lightDirection=LIGHT.tolist(),
            lightAmbientCoeff=0,
            lightDiffuseCoeff=1,
            lightSpecularCoeff=0,
            renderer=self._bullet.ER_TINY_RENDERER,
        )
        shape = self._side, self._side
        # The floor is handle 0 and the bodies follow in order, which is how masks count. Empty space is -1.
        return np.reshape(colours, (*shape, 4))[..., 0], np.reshape(handles, shape).clip(min=0)

    def render(self) -> tuple[np.ndarray, np.ndarray]:
        """The frame and its mask.

        PyBullet's CPU renderer has no materials, and its shadows break up on a large floor. So it draws white bodies,
        which are coloured here, and then draws them flattened onto the floor along the light, which gives the shadows.
        """
        view = np.reshape(self._bullet.computeViewMatrix(CAMERA, (0, 0, 0), (0, 0, 1)), (4, 4)).T
        flatten = np.eye(4)
        flatten[:3, 2] -= 0.999 * LIGHT / LIGHT[2]  # not quite flat, so that the matrix keeps an inverse
        light, shown = self._picture(view)
        shadow = self._picture(view @ flatten)[1] > 0
        light = np.where(shown > 0, light, np.where(shadow, 0, 255))
        frame = np.rint(shrink(self._palette[shown, light], SUPERSAMPLING))
        return frame.astype(np.uint8), shown[::SUPERSAMPLING, ::SUPERSAMPLING].astype(np.uint8)


FRAMES = 24
RESOLUTION = 64
STATE_NAMES = ("x", "y", "z", "qx", "qy", "qz", "qw", "vx", "vy", "vz", "present", *TRAITS)


class RigidWorld:
    """Pairs always show `cast`, so that "which object" has a meaning. So do episodes, unless they are `varied`."""

    counts = Counts(train=1000, held_out=250, pairs=1500)

    def __init__(self, name: str, cast: tuple[Body, ...], resolution: int | None = None, varied: bool = False) -> None:
        self.name, self.cast, self.varied = name, cast, varied
        self.simulation = Simulation(checked_resolution(resolution, RESOLUTION))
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
        self.simulation.set_up(cast, throw(cast, rng))
        moments = []
        for _ in range(FRAMES):
            moments.append((*self.simulation.render(), self._states(cast, self.simulation.motions())))
            self.simulation.advance()
        return Episode(*(np.stack(part) for part in zip(*moments, strict=True)))

    def change(self, rng: np.random.Generator, changed: int) -> Change | None:
        """One body goes a frame along its path while the others wait."""
        self.simulation.set_up(self.cast, throw(self.cast, rng))
        self.simulation.advance(int(rng.integers(FRAMES - 1)))
        motions = np.stack([self.simulation.motions()] * 2)
        before, mask_before = self.simulation.render()
        self.simulation.advance()
        motions[1, changed] = self.simulation.motions()[changed]
        self.simulation.place(motions[1])
        after, mask_after = self.simulation.render()
        if np.array_equal(mask_before == changed + 1, mask_after == changed + 1):
            return None  # at rest, hidden or out of view
        return Change(np.stack([before, after]), np.stack([self._states(self.cast, part) for part in motions]))


rigid_simple = partial(RigidWorld, "rigid-simple", FIVE_CUBES)
rigid_varied = partial(RigidWorld, "rigid-varied", MIXED_CAST, varied=True)
