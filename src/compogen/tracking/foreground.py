"""What each frame shows, how it moved on from the frame before, and so which of its pixels are foreground."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
import torch
from PIL import Image
from scipy import ndimage
from scipy.special import expit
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


def colour_bins(pixels: np.ndarray, config: TrackerConfig) -> np.ndarray:
    """The bin [h, w] of each pixel."""
    red, green, blue = np.moveaxis(pixels, 2, 0).astype(np.float32) + config.dark
    total = red + green + blue
    places = (total / 3 - config.dark) / 256, red / total / config.widest_share, blue / total / config.widest_share
    sizes = config.shade_bins, config.hue_bins, config.hue_bins
    shade, first, second = ((place * n).astype(np.int16).clip(0, n - 1) for place, n in zip(places, sizes, strict=True))
    return (shade * config.hue_bins + first) * config.hue_bins + second


def histogram(bins: np.ndarray, config: TrackerConfig, weights: np.ndarray | None = None) -> np.ndarray:
    """The chance [bin] of each colour among those pixels."""
    sizes = config.shade_bins, config.hue_bins, config.hue_bins
    counts = np.bincount(bins.ravel(), None if weights is None else weights.ravel(), np.prod(sizes))
    counts = ndimage.gaussian_filter(counts.reshape(sizes).astype(np.float32), (0.7, 0.5, 0.5)).ravel()
    return (1 - config.unseen_colours) * counts / max(counts.sum(), 1e-6) + config.unseen_colours / len(counts)


@dataclass(frozen=True)
class Foreground:
    frame: Frame
    bins: np.ndarray  # [h, w], each pixel's colour
    inside: np.ndarray  # bool [h, w]

    def colours(self, region: np.ndarray) -> np.ndarray:
        return histogram(self.bins[region], self.frame.config)


class _Head:
    """Ridge regression from a patch's features to whether it is salient and moves, over recent frames.

    So an object stays foreground when it stops, and so do its parts that never move.
    """

    def __init__(self) -> None:
        self._moments = torch.zeros(())

    def learn(self, frame: Frame) -> None:
        config = frame.config
        salient, moving = expit(config.salience_sharpness * (frame.salience - 0.5)), frame.moving
        background = (1 - salient) * (1 - moving / 2) + config.still_background * (1 - moving) ** 2
        weights = torch.from_numpy(np.stack([salient * moving, salient, background])).flatten(1).float()
        features = self._features(frame)
        self._moments = (1 - 1 / config.memory) * self._moments + (weights[:, None] * features.T) @ features

    def __call__(self, frame: Frame) -> np.ndarray:
        """About 1 on foreground and 0 on background [row, column]."""
        moving, salient, background = self._moments
        share, lively = float(moving[-1, -1] / salient[-1, -1]), frame.config.lively
        # Where nothing moves, what is salient is foreground. Where little does, that little weighs more.
        foreground = (moving + salient * lively**3 / (lively**2 + share**2)) / (share + lively) ** 0.5
        products = foreground + background
        ridge = frame.config.ridge * products[-1, -1] * torch.eye(len(products))
        weights = torch.linalg.solve(products + ridge, foreground[-1])
        return (self._features(frame) @ weights).view(frame.salience.shape).numpy()

    @staticmethod
    def _features(frame: Frame) -> torch.Tensor:
        return functional.pad(frame.features.flatten(0, 1).float(), (0, 1), value=1)


@dataclass
class _Held:
    frame: Frame
    background: np.ndarray  # uint8 [h, w], how surely each pixel shows background


def foregrounds(scene: Iterable[Frame], config: TrackerConfig) -> Iterator[Foreground]:
    head, ahead = _Head(), max(config.compared)
    past: deque[_Held] = deque(maxlen=ahead)
    coming: deque[_Held] = deque()

    def next_foreground() -> Foreground:
        now = coming.popleft()
        bins = colour_bins(now.frame.pixels, config)
        odds = _odds(head(now.frame), bins, *_matches(now.frame, past, coming), config)
        now.background = _as_background(odds, config)
        past.appendleft(now)
        return Foreground(now.frame, bins, odds > 0)

    for frame in scene:
        head.learn(frame)
        guess = config.head_odds * (by_pixel(head(frame), config.cell) - 0.5)
        coming.append(_Held(frame, _as_background(guess, config)))
        if len(coming) > ahead:
            yield next_foreground()
    while coming:
        yield next_foreground()


def _as_background(odds: np.ndarray, config: TrackerConfig) -> np.ndarray:
    return (255 * expit(2 * (config.background_odds - odds))).astype(np.uint8)


def _matches(frame: Frame, past: Iterable[_Held], coming: Iterable[_Held]) -> tuple[np.ndarray, np.ndarray]:
    """In how many other frames each pixel's spot of the background is seen, and in how many it has this colour."""
    config, views = frame.config, []
    there, later = np.eye(3), frame
    for step, held in enumerate(past, start=1):
        there, later = later.camera @ there, held.frame
        views += [(held, there)] * (step in config.compared)
    there = np.eye(3)
    for step, held in enumerate(coming, start=1):
        there = np.linalg.pinv(held.frame.camera) @ there
        views += [(held, there)] * (step in config.compared)
    seen, matched = np.zeros((2, *frame.pixels.shape[:2]), dtype=np.float32)
    alike = np.exp(-0.5 * (np.arange(256, dtype=np.float32) / config.colour_noise) ** 2)
    for held, there in views:
        pixels, background = (
            cv2.warpPerspective(part, there, seen.shape[::-1], flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
            for part in (held.frame.pixels, held.background)
        )
        red, green, blue = cv2.split(cv2.absdiff(pixels, frame.pixels))
        seen += background
        matched += background * cv2.LUT(cv2.max(red, cv2.max(green, blue)), alike)
    return seen / 255, matched / 255


def _odds(
    guess: np.ndarray, bins: np.ndarray, seen: np.ndarray, matched: np.ndarray, config: TrackerConfig
) -> np.ndarray:
    """The log odds [h, w] of foreground: the head's guess, a change from the background behind, and colour."""
    odds = config.head_odds * (guess.clip(0, 1) - config.even_guess)
    odds = by_pixel(
        np.minimum(odds, cv2.erode(odds, np.ones((3, 3), dtype=np.uint8)).clip(config.rim_odds)), config.cell
    )
    known, match, chance = seen.clip(max=1), (2 * matched / (seen + 1e-3)).clip(max=1), config.chance_match
    background = known * expit(-odds)
    # Parallax, water and leaves make a mismatch common, and then it says little.
    usual = np.clip((background * match).sum() / (background.sum() + 1e-3), chance, config.surest_match).item()
    odds += known * (match * np.log(chance / usual) + (1 - match) * np.log((1 - chance) / (1 - usual)))
    fitted = odds
    for _ in range(config.colour_steps):
        foreground = expit(fitted)
        around = cv2.blur(foreground, (config.around * config.cell,) * 2) * (1 - foreground)
        colours = np.log(histogram(bins, config, foreground) / histogram(bins, config, around))
        fitted = odds + config.colour_weight * colours.clip(-config.colour_odds, config.colour_odds)[bins]
    return cv2.GaussianBlur(fitted, (0, 0), config.blur)
