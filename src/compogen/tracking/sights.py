"""What one frame shows, and how it moved on from the frame before."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from compogen.data.io.pictures import reduced
from compogen.families.photo.encoder import SceneEncoder, is_blank
from compogen.families.photo.foreground import guess_foreground

CELL = 12  # working pixels along one patch. Lengths in this package are in those.
CAMERA_STRIDE, CAMERA_SLACK = 8, 1.0
MISMATCH = 20  # grey levels, beyond which two pixels are simply different
CAMERA_GAIN = 0.9  # the camera has moved only if that leaves at most this share of the mismatch
LEAST_GAIN = 0.2  # and saves this many grey levels besides
FLOW_NOISE, GREY_NOISE = 0.3, 2.0  # in pixels, and in grey levels
CUT_LIKENESS = 0.65  # fast motion leaves about 0.85, and a cut within one room about 0.5


@dataclass(frozen=True, eq=False)
class Sight:
    """Arrays are at the working size [h, w], unless they are by patch."""

    pixels: np.ndarray  # uint8 [h, w, 3]
    features: Tensor  # [row, column, dim]
    salience: np.ndarray  # [row, column], from 0 to 1: the foreground, were this a photograph
    moving: np.ndarray  # [row, column], from 0 to 1: how surely it moves otherwise than the camera makes it
    drift: np.ndarray  # [row, column, (x, y)], that motion
    camera: np.ndarray  # the homography from this frame's points to those of the frame before
    scene: int  # the count of cuts so far


def sights(frames: Iterable[Image.Image], encoder: SceneEncoder) -> Iterator[Sight]:
    def look(picture: Image.Image) -> tuple[np.ndarray, Tensor, np.ndarray]:
        picture = reduced(picture)
        patches = encoder.patches(picture)
        rows, columns = patches.grid
        salience = guess_foreground(patches).view(rows, columns).numpy() * (not is_blank(picture))
        pixels = picture.resize((CELL * columns, CELL * rows), Image.Resampling.BILINEAR)
        return np.array(pixels), patches.features, salience

    before, opens_scene = None, True
    for pixels, features, salience in encoder.map(look, frames):
        if before is None or _likeness(features, before.features) < CUT_LIKENESS:
            still = np.zeros((*salience.shape, 2), dtype=np.float32)
            now = Sight(pixels, features, salience, still[..., 0], still, np.eye(3), before.scene + 1 if before else 0)
            opens_scene = True
        else:
            now = Sight(pixels, features, salience, *_motion(pixels, before.pixels, salience), before.scene)
            if opens_scene:  # it has no frame before it, so the one after shows its motion
                moving, drift, _ = _motion(before.pixels, pixels, before.salience)
                before, opens_scene = replace(before, moving=moving, drift=-drift), False
        if before is not None:
            yield before
        before = now
    if before is not None:
        yield before


def _likeness(features: Tensor, others: Tensor) -> float:
    """The mean cosine of a patch with its best match in the other frame, wherever that lies."""
    first, second = (part.flatten(0, 1).float() for part in (features, others))
    centre = torch.cat([first, second]).mean(dim=0)
    first, second = (functional.normalize(part - centre, dim=1) for part in (first[::3], second))
    return float((first @ second.T).amax(dim=1).mean())


def _motion(pixels: np.ndarray, earlier: np.ndarray, salience: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`moving`, `drift` and `camera` of a `Sight`."""
    grey, grey_before = (cv2.cvtColor(one, cv2.COLOR_RGB2GRAY) for one in (pixels, earlier))
    here = np.indices(grey.shape, dtype=np.float32)[::-1].transpose(1, 2, 0).copy()
    flow: Any = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)  # its types refuse the usual None
    there = here + flow.calc(grey, grey_before, None)

    def mismatch(sources: np.ndarray) -> np.ndarray:
        moved = cv2.remap(grey_before, sources, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        return cv2.absdiff(moved, grey).clip(max=MISMATCH).astype(np.float32)

    plain = by_pixel(salience) <= max(0.5, np.median(salience))
    points = (one[::CAMERA_STRIDE, ::CAMERA_STRIDE][plain[::CAMERA_STRIDE, ::CAMERA_STRIDE]] for one in (here, there))
    camera = cv2.findHomography(next(points), next(points), cv2.RANSAC, CAMERA_SLACK)[0]
    scenery = here if camera is None else cv2.perspectiveTransform(here, camera)
    # Flow is made up where there is no texture, so the pixels have the last word.
    if mismatch(scenery)[plain].mean() + LEAST_GAIN >= CAMERA_GAIN * mismatch(here)[plain].mean():
        camera, scenery = np.eye(3), here
    drift = scenery - there
    speed = np.hypot(drift[..., 0], drift[..., 1])
    gain = cv2.blur(mismatch(scenery) - mismatch(there), (CELL, CELL))
    was_in_view = cv2.inRange(scenery, (0, 0), (grey.shape[1] - 1, grey.shape[0] - 1)) > 0
    moving = _beyond(speed, FLOW_NOISE + 2 * float(np.median(speed[::4, ::4]))) * _beyond(gain.clip(0), GREY_NOISE)
    return by_patch(moving * was_in_view), by_patch(drift), camera


def _beyond(values: np.ndarray, noise: float) -> np.ndarray:
    """From 0 to 1, and a half at the level of the noise."""
    return values**2 / (values**2 + noise**2)


def by_patch(values: np.ndarray) -> np.ndarray:
    size = values.shape[1] // CELL, values.shape[0] // CELL
    return cv2.resize(values.astype(np.float32), size, interpolation=cv2.INTER_AREA)


def by_pixel(values: np.ndarray) -> np.ndarray:
    return cv2.resize(values, None, fx=CELL, fy=CELL, interpolation=cv2.INTER_LINEAR)
