"""Tells figure from ground in each frame of one scene, by what the frames around it show."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from scipy.special import expit
from torch.nn import functional

from compogen.tracking.palettes import colour_bins, palette
from compogen.tracking.sights import CELL, Sight, by_pixel

COMPARED = 2, 4, 7, 11, 16, 22  # frames before and after, in which the same spot of the scenery is looked up
AHEAD = max(COMPARED)
MEMORY = 60  # frames, over which the head forgets
RIDGE = 0.02
SALIENCE_SHARPNESS = 10
STILL_GROUND = 0.05  # how far being still makes even a salient patch ground
LIVELY = 0.01  # once this share of what is salient moves, the rest of it counts for little
HEAD_ODDS = 10.0  # the log odds between the head's 0 and its 1
EVEN_GUESS = 0.55  # above a half, since flow and attention both spill over an object's edge
RIM_ODDS = 1.0  # the most for a patch on an object's rim, which is only partly the object's
GROUND_ODDS = -1.5  # below which a pixel stands for the scenery in other frames
COLOUR_STEPS, COLOUR_WEIGHT, COLOUR_ODDS = 2, 1.2, 3.0  # the last is the most that a colour can say
COLOUR_NOISE = 14.0  # grey levels
AROUND = 5 * CELL  # the width over which an object's colours are set against the ground's
CHANCE_MATCH, SUREST_MATCH = 0.04, 0.99  # that a pixel has the scenery's colour, if it is figure; and if it is ground
BLUR = 1.0


@dataclass(frozen=True)
class Figure:
    sight: Sight
    bins: np.ndarray  # [h, w], each pixel's colour
    inside: np.ndarray  # bool [h, w]


class _Head:
    """Ridge regression from a patch's features to whether it is salient and moves, over recent frames.

    So an object stays figure when it stops, and so do its parts that never move.
    """

    def __init__(self) -> None:
        self._moments = torch.zeros(())

    def learn(self, sight: Sight) -> None:
        salient, moving = expit(SALIENCE_SHARPNESS * (sight.salience - 0.5)), sight.moving
        ground = (1 - salient) * (1 - moving / 2) + STILL_GROUND * (1 - moving) ** 2
        weights = torch.from_numpy(np.stack([salient * moving, salient, ground])).flatten(1).float()
        features = self._features(sight)
        self._moments = (1 - 1 / MEMORY) * self._moments + (weights[:, None] * features.T) @ features

    def __call__(self, sight: Sight) -> np.ndarray:
        """About 1 on figure and 0 on ground [row, column]."""
        moving, salient, ground = self._moments
        share = float(moving[-1, -1] / salient[-1, -1])
        # Where nothing moves, what is salient is figure. Where little does, that little weighs more.
        figure = (moving + salient * LIVELY**3 / (LIVELY**2 + share**2)) / (share + LIVELY) ** 0.5
        products = figure + ground
        weights = torch.linalg.solve(products + RIDGE * products[-1, -1] * torch.eye(len(products)), figure[-1])
        return (self._features(sight) @ weights).view(sight.salience.shape).numpy()

    @staticmethod
    def _features(sight: Sight) -> torch.Tensor:
        return functional.pad(sight.features.flatten(0, 1).float(), (0, 1), value=1)


@dataclass
class _Held:
    sight: Sight
    ground: np.ndarray  # uint8 [h, w], how surely each pixel shows scenery


def figures(scene: Iterable[Sight]) -> Iterator[Figure]:
    head = _Head()
    past: deque[_Held] = deque(maxlen=AHEAD)
    coming: deque[_Held] = deque()

    def next_figure() -> Figure:
        now = coming.popleft()
        bins = colour_bins(now.sight.pixels)
        odds = _odds(head(now.sight), bins, *_matches(now.sight, past, coming))
        now.ground = _as_ground(odds)
        past.appendleft(now)
        return Figure(now.sight, bins, odds > 0)

    for sight in scene:
        head.learn(sight)
        coming.append(_Held(sight, _as_ground(HEAD_ODDS * (by_pixel(head(sight)) - 0.5))))
        if len(coming) > AHEAD:
            yield next_figure()
    while coming:
        yield next_figure()


def _as_ground(odds: np.ndarray) -> np.ndarray:
    return (255 * expit(2 * (GROUND_ODDS - odds))).astype(np.uint8)


def _matches(sight: Sight, past: Iterable[_Held], coming: Iterable[_Held]) -> tuple[np.ndarray, np.ndarray]:
    """In how many other frames each pixel's spot of the scenery is seen, and in how many it has this colour."""
    views = []
    there, later = np.eye(3), sight
    for step, held in enumerate(past, start=1):
        there, later = later.camera @ there, held.sight
        views += [(held, there)] * (step in COMPARED)
    there = np.eye(3)
    for step, held in enumerate(coming, start=1):
        there = np.linalg.pinv(held.sight.camera) @ there
        views += [(held, there)] * (step in COMPARED)
    seen, matched = np.zeros((2, *sight.pixels.shape[:2]), dtype=np.float32)
    alike = np.exp(-0.5 * (np.arange(256, dtype=np.float32) / COLOUR_NOISE) ** 2)
    for held, there in views:
        pixels, ground = (
            cv2.warpPerspective(part, there, seen.shape[::-1], flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
            for part in (held.sight.pixels, held.ground)
        )
        red, green, blue = cv2.split(cv2.absdiff(pixels, sight.pixels))
        seen += ground
        matched += ground * cv2.LUT(cv2.max(red, cv2.max(green, blue)), alike)
    return seen / 255, matched / 255


def _odds(guess: np.ndarray, bins: np.ndarray, seen: np.ndarray, matched: np.ndarray) -> np.ndarray:
    """The log odds [h, w] of figure: the head's guess, a change from the scenery behind, and colour."""
    odds = HEAD_ODDS * (guess.clip(0, 1) - EVEN_GUESS)
    odds = by_pixel(np.minimum(odds, cv2.erode(odds, np.ones((3, 3), dtype=np.uint8)).clip(RIM_ODDS)))
    known, match = seen.clip(max=1), (2 * matched / (seen + 1e-3)).clip(max=1)
    ground = known * expit(-odds)
    # Parallax, water and leaves make a mismatch common, and then it says little.
    usual = np.clip((ground * match).sum() / (ground.sum() + 1e-3), CHANCE_MATCH, SUREST_MATCH).item()
    odds += known * (match * np.log(CHANCE_MATCH / usual) + (1 - match) * np.log((1 - CHANCE_MATCH) / (1 - usual)))
    fitted = odds
    for _ in range(COLOUR_STEPS):
        figure = expit(fitted)
        around = cv2.blur(figure, (AROUND, AROUND)) * (1 - figure)
        colours = np.log(palette(bins, figure) / palette(bins, around)).clip(-COLOUR_ODDS, COLOUR_ODDS)
        fitted = odds + COLOUR_WEIGHT * colours[bins]
    return cv2.GaussianBlur(fitted, (0, 0), BLUR)
