"""What rigid bodies look like: their surfaces, and their colour under each amount of light."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import ConvexHull

from compogen.worlds.video.rigid_scenes import COLOURS, MATERIALS, Body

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
