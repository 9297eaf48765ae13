"""Tells foreground from background in each frame of one scene, by what the frames around it show."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from scipy import ndimage
from scipy.special import expit
from torch.nn import functional

from compogen.tracking.config import TrackerConfig
from compogen.tracking.motion import Frame, by_pixel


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
