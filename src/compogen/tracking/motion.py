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
from compogen.segmentation.attention import guess_foreground
from compogen.segmentation.encoder import SceneEncoder
from compogen.tracking.config import TrackerConfig


@dataclass(frozen=True, eq=False)
class Frame:
    """Arrays are at the working size [h, w], unless they are by patch."""

    pixels: np.ndarray  # uint8 [h, w, 3]
    features: Tensor  # [row, column, dim]
    salience: np.ndarray  # [row, column], from 0 to 1: the foreground, were this a photograph
    moving: np.ndarray  # [row, column], from 0 to 1: how surely it moves otherwise than the camera makes it
    drift: np.ndarray  # [row, column, (x, y)], that motion
    camera: np.ndarray  # the homography from this frame's points to those of the frame before
    scene: int  # the count of cuts so far
    config: TrackerConfig  # with which it is observed and tracked


def observe(frames: Iterable[Image.Image], encoder: SceneEncoder, config: TrackerConfig) -> Iterator[Frame]:
    def look(picture: Image.Image) -> tuple[np.ndarray, Tensor, np.ndarray]:
        picture = reduced(picture)
        patches = encoder.patches(picture)
        rows, columns = patches.grid
        salience = guess_foreground(patches, encoder.config.foreground).view(rows, columns).numpy()
        salience = salience * (not encoder.is_blank(picture))
        pixels = picture.resize((config.cell * columns, config.cell * rows), Image.Resampling.BILINEAR)
        return np.array(pixels), patches.features, salience

    before, opens_scene = None, True
    for pixels, features, salience in encoder.map(look, frames):
        if before is None or _likeness(features, before.features) < config.cut_likeness:
            still = np.zeros((*salience.shape, 2), dtype=np.float32)
            scene, opens_scene = before.scene + 1 if before else 0, True
            now = Frame(pixels, features, salience, still[..., 0], still, np.eye(3), scene, config)
        else:
            now = Frame(
                pixels, features, salience, *_motion(pixels, before.pixels, salience, config), before.scene, config
            )
            if opens_scene:  # it has no frame before it, so the one after shows its motion
                moving, drift, _ = _motion(before.pixels, pixels, before.salience, config)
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


def _motion(
    pixels: np.ndarray, earlier: np.ndarray, salience: np.ndarray, config: TrackerConfig
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`moving`, `drift` and `camera` of a `Frame`."""
    grey, grey_before = (cv2.cvtColor(one, cv2.COLOR_RGB2GRAY) for one in (pixels, earlier))
    here = np.indices(grey.shape, dtype=np.float32)[::-1].transpose(1, 2, 0).copy()
    flow: Any = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)  # its types refuse the usual None
    there = here + flow.calc(grey, grey_before, None)

    def mismatch(sources: np.ndarray) -> np.ndarray:
        moved = cv2.remap(grey_before, sources, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        return cv2.absdiff(moved, grey).clip(max=config.mismatch).astype(np.float32)

    plain = by_pixel(salience, config.cell) <= max(0.5, np.median(salience))
    sampled = np.s_[:: config.camera_stride, :: config.camera_stride]
    points = (one[sampled][plain[sampled]] for one in (here, there))
    camera = cv2.findHomography(next(points), next(points), cv2.RANSAC, config.camera_slack)[0]
    scenery = here if camera is None else cv2.perspectiveTransform(here, camera)
    # Flow is made up where there is no texture, so the pixels have the last word.
    if mismatch(scenery)[plain].mean() + config.least_gain >= config.camera_gain * mismatch(here)[plain].mean():
        camera, scenery = np.eye(3), here
    drift = scenery - there
    speed = np.hypot(drift[..., 0], drift[..., 1])
    gain = cv2.blur(mismatch(scenery) - mismatch(there), (config.cell, config.cell))
    was_in_view = cv2.inRange(scenery, (0, 0), (grey.shape[1] - 1, grey.shape[0] - 1)) > 0
    noise = config.flow_noise + 2 * float(np.median(speed[::4, ::4]))
    moving = _beyond(speed, noise) * _beyond(gain.clip(0), config.grey_noise)
    return by_patch(moving * was_in_view, config.cell), by_patch(drift, config.cell), camera


def _beyond(values: np.ndarray, noise: float) -> np.ndarray:
    """From 0 to 1, and a half at the level of the noise."""
    return values**2 / (values**2 + noise**2)


def by_patch(values: np.ndarray, cell: int) -> np.ndarray:
    size = values.shape[1] // cell, values.shape[0] // cell
    return cv2.resize(values.astype(np.float32), size, interpolation=cv2.INTER_AREA)


def by_pixel(values: np.ndarray, cell: int) -> np.ndarray:
    return cv2.resize(values, None, fx=cell, fy=cell, interpolation=cv2.INTER_LINEAR)
