"""The bodies of the rigid worlds and how they are thrown, with the settings of Kubric's MOVi-A (Greff et al. 2022)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import ConvexHull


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
