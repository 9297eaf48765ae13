"""The grid world as cubes on a floor, seen in perspective from a raised corner, so that near ones hide far ones."""

from dataclasses import replace

import numpy as np

from compogen.worlds.video.grid import CELLS, RESOLUTION, GridWorld
from compogen.worlds.video.stamps import Stamp, sample_points, shrink
from compogen.worlds.video.world import checked_resolution

COLOURS = {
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
        for colour in COLOURS.values()
    ]
    distance = np.linalg.norm(corners + 0.5 - CAMERA, axis=1)
    return GridWorld("cubes", list(COLOURS), background, stamps, distance)
