"""Fits the masks of moving objects to their pixels, by what other frames show of the scenery behind them."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice, repeat
from typing import NamedTuple

import cv2
import numpy as np

from compogen.data.store.annotations import windows
from compogen.support.threads import in_threads
from compogen.tracking.config import TrackerConfig
from compogen.tracking.motion import CELL, Frame, difference, without_specks

COMPARED = 2, 4, 7, 11, 16  # frames before and after
SHADES = 8  # of each colour, in a palette
MARGIN = 2 * CELL  # around an object, whose colours stand for its surroundings
FAR = 3  # the log odds against a pixel that is well outside the mask
SPARE = np.ones((5, 5), np.uint8)  # around a mask, which is not taken for scenery


class Labelled(NamedTuple):
    frame: Frame
    labels: np.ndarray  # int32 [h, w]
    boxes: dict[int, tuple[int, int, int, int]]

    @classmethod
    def of(cls, frame: Frame, labels: np.ndarray) -> "Labelled":
        labels = labels.copy()
        for name, (left, top, right, bottom) in windows(labels).items():
            own = labels[top:bottom, left:right]
            own[(own == name) & ~without_specks(own == name)] = 0
        return cls(frame, labels, windows(labels))


View = tuple[Labelled, np.ndarray]  # another frame, and the homography to it


def outlined(scene: Iterable[Labelled], config: TrackerConfig) -> Iterator[np.ndarray]:
    """The labels of each frame."""
    return in_threads(lambda one: _outlined(*one, config), _with_views(scene))


def _with_views(scene: Iterable[Labelled]) -> Iterator[tuple[Labelled, list[View]]]:
    ahead = max(COMPARED)
    near: deque[Labelled | None] = deque([None] * ahead, 2 * ahead + 1)
    for one in chain(scene, repeat(None, ahead)):
        near.append(one)
        if len(near) > 2 * ahead and (now := near[ahead]):
            past, coming = ([*filter(None, part)] for part in (islice(near, ahead), islice(near, ahead + 1, None)))
            yield now, [*_views(now, past[::-1], coming)]


def _views(now: Labelled, past: list[Labelled], coming: list[Labelled]) -> Iterator[View]:
    there = np.eye(3)
    for step, (later, other) in enumerate(zip([now, *past], past, strict=False), start=1):
        there = later.frame.camera @ there
        yield from [(other, there)] * (step in COMPARED)
    there = np.eye(3)
    for step, other in enumerate(coming, start=1):
        there = np.linalg.pinv(other.frame.camera) @ there
        yield from [(other, there)] * (step in COMPARED)


def _travel(name: int, now: Labelled, views: list[View]) -> float:
    """The median distance in patches to its box in the other frames, as far as both of two opposite sides moved."""
    corners, gaps = np.reshape(now.boxes[name], (1, 2, 2)).astype(float), [0.0]
    for other, there in views:
        if name in other.boxes:
            shifts = np.reshape(other.boxes[name], (2, 2)) - cv2.perspectiveTransform(corners, there)[0]
            gaps.append(float((np.abs(shifts).min(axis=0) * (shifts.prod(axis=0) > 0)).max()))
    return float(np.quantile(gaps, 0.7)) / CELL


def _outlined(now: Labelled, views: list[View], config: TrackerConfig) -> np.ndarray:
    labels = now.labels.copy()
    moving = [name for name in now.boxes if _travel(name, now, views) > config.moved]
    for name in moving:
        left, top, right, bottom = np.add(now.boxes[name], (-MARGIN, -MARGIN, MARGIN, MARGIN)).clip(0).tolist()
        window = np.s_[top:bottom, left:right]
        pixels, own = now.frame.pixels[window], now.labels[window]
        seen, matched = _matches(pixels, name, views, (left, top), config)
        inside = _odds(pixels, own == name, seen, matched, config) > 0
        labels[window][(labels[window] == name) & ~inside] = 0
        labels[window][inside & (own == 0)] = name
    return labels


def _matches(
    pixels: np.ndarray, name: int, views: list[View], corner: tuple[int, int], config: TrackerConfig
) -> tuple[np.ndarray, np.ndarray]:
    """In how many other frames each pixel's spot of the scenery is free of that track, and has this colour."""
    seen, matched = np.zeros((2, *pixels.shape[:2]), dtype=np.float32)
    alike = np.exp(-0.5 * (np.arange(256, dtype=np.float32) / config.noise) ** 2)
    shift = np.array([[1, 0, corner[0]], [0, 1, corner[1]], [0, 0, 1]])
    for other, there in views:
        if name in other.boxes:
            shown, is_free = (
                cv2.warpPerspective(part, there @ shift, seen.shape[::-1], flags=cv2.WARP_INVERSE_MAP | how)
                for part, how in (
                    (other.frame.pixels, cv2.INTER_LINEAR),
                    ((other.labels != name).view(np.uint8), cv2.INTER_NEAREST),
                )
            )
            is_free = cv2.erode(is_free, SPARE)
            seen += is_free
            matched += is_free * cv2.LUT(difference(pixels, shown), alike)
    return seen, matched


def _odds(
    pixels: np.ndarray, mask: np.ndarray, seen: np.ndarray, matched: np.ndarray, config: TrackerConfig
) -> np.ndarray:
    """The log odds that each pixel is the object's: from its mask, and from a change of the scenery."""
    inside = cv2.GaussianBlur(mask.astype(np.float32), (0, 0), CELL / 4)
    prior = config.trust * (2 * inside - 1) - FAR * (1 - inside) ** 8
    depth = cv2.distanceTransform(np.pad(mask, 1, "edge").view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1] / CELL
    prior += config.solid * (depth - 1.5).clip(0, 1)  # deep within a large object, a match is most likely chance
    known, match = seen.clip(max=1), (2 * matched / (seen + 1e-3)).clip(max=1)
    # Parallax, water and leaves make a mismatch common, and then it says little.
    usual = float(np.clip((known * match)[~mask].sum() / (known[~mask].sum() + 1e-3), 0.05, 0.95))
    # A dark coat matches a dark road. So the likelier a colour is on the object, the less its match says.
    red, green, blue = np.moveaxis(pixels.astype(np.int32) * SHADES // 256, 2, 0)
    bins, surely = (red * SHADES + green) * SHADES + blue, mask * (1 - known * match)
    palette = np.bincount(bins.ravel(), surely.ravel() / (surely.sum() + 1), SHADES**3)
    chance = (config.chance + palette).clip(max=usual).astype(np.float32)[bins]
    change = match * np.log(chance / usual) + (1 - match) * np.log((1 - chance) / (1 - usual))
    return cv2.GaussianBlur(prior + known * change, (0, 0), 1)
