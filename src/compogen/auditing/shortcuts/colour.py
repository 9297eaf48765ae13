"""Some classes have a colour cast, another brightness or contrast, or fainter colours."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageEnhance

from compogen.auditing.shortcuts.association import associate
from compogen.auditing.shortcuts.degradations import find_degradation
from compogen.auditing.shortcuts.interface import Candidate, Edit, levelling
from compogen.auditing.shortcuts.survey import Survey
from compogen.data.store.annotations import resized
from compogen.support.threads import in_threads

SIDE = 64
LEVELS = 0.01, 0.1, 0.25, 0.5, 0.75, 0.9, 0.99
EVEN, ENDS, GREY = np.ones(len(LEVELS)) / len(LEVELS), np.eye(len(LEVELS))[[0, -1]], np.ones(3) / 3
# Each is a weighted sum of an image's quantiles [level, channel], with words for more of it and for less.
LOOKS = {
    ("more brightness", "less brightness"): np.outer(EVEN, GREY),
    ("brighter highlights", "darker highlights"): np.outer(ENDS[1], GREY),
    ("paler shadows", "deeper shadows"): np.outer(ENDS[0], GREY),
    ("more contrast", "less contrast"): np.outer(np.sign(np.array(LEVELS) - 0.5), GREY),
    ("a warmer colour", "a cooler colour"): np.outer(EVEN, [1, 0, -1]),
    ("a red cast", "a cyan cast"): np.outer(EVEN, [1, -0.5, -0.5]),
    ("a green cast", "a magenta cast"): np.outer(EVEN, [-0.5, 1, -0.5]),
    ("a blue cast", "a yellow cast"): np.outer(EVEN, [-0.5, -0.5, 1]),
}
LEAST_SHIFT = 8  # grey levels
SATURATIONS = 0.6, 0.45, 0.3, 0.15, 0.05, 0.0


@dataclass(frozen=True, kw_only=True)
class Tone(Candidate):
    """Curves between the usual quantiles of the two sides. The control goes as far the other way."""

    curves: tuple[list[int], list[int]]  # towards the classes that have it, and away

    def give(self, index: int, image: Image.Image, rng: np.random.Generator) -> Edit:
        return Edit(image.point(self.curves[0]), image.point(self.curves[1]))

    def take(self, index: int, image: Image.Image) -> Edit:
        return Edit(image.point(self.curves[1]), image.point(self.curves[0]))


def _quantiles(image: Image.Image, mask: np.ndarray | None = None) -> np.ndarray:
    pixels = np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BOX)).reshape(-1, 3)
    inside = None if mask is None else resized(mask, (SIDE, SIDE)).ravel()
    return np.asarray(np.quantile(pixels[inside] if inside is not None and inside.any() else pixels, LEVELS, axis=0))


def _curve(start: np.ndarray, end: np.ndarray) -> list[int]:
    shades = np.arange(256)
    curves = [shades + np.interp(shades, old, new - old) for old, new in zip(start.T, end.T, strict=True)]
    return list(np.rint(curves).clip(0, 255).astype(int).ravel().tolist())


def _paleness(image: Image.Image) -> float:
    pixels = np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BOX), dtype=np.float32)
    return -float(np.log(2 + np.quantile(np.ptp(pixels, axis=2), 0.9)))


def _fade(image: Image.Image, saturation: float, _: np.random.Generator) -> Image.Image:
    return ImageEnhance.Color(image).enhance(saturation)


def _tone(survey: Survey) -> list[Candidate]:
    pictures = survey.levelled
    quantiles = np.array(survey.measure(_quantiles, pictures))
    looks = [(words[sign < 0], sign * weights) for words, weights in LOOKS.items() for sign in (1, -1)]
    options = [(associate(np.tensordot(quantiles, weights), survey.labels), words, weights) for words, weights in looks]
    if not (associated := [(one, words, weights) for one, words, weights in options if one]):
        return []
    found, words, weights = max(associated, key=lambda option: (round(option[0].gap, 2), -len(option[0].classes)))
    is_own = np.isin(survey.labels, found.classes)
    own, rest = (np.median(quantiles[side], axis=0) for side in (is_own, ~is_own))
    if np.abs(own - rest).max() < LEAST_SHIFT:
        return []
    if not survey.shows_scenes:  # a camera's look is on the object too, and a blue sea is a background
        subjects = survey.subjects
        inside = np.array([*in_threads(lambda at: _quantiles(pictures(at), subjects[at]), survey.searched.tolist())])
        shift = np.median(inside[is_own], axis=0) - np.median(inside[~is_own], axis=0)
        if np.tensordot(shift, weights) < np.tensordot(own - rest, weights) / 3:
            return []
    shown = survey.above(lambda image: float(np.tensordot(_quantiles(image), weights)), pictures, found.threshold)
    curves = _curve(rest, own), _curve(own, rest)
    return [Tone(kind="colour", pattern=words, classes=found.classes, shown=shown, curves=curves)]


def find(survey: Survey) -> list[Candidate]:
    pictures = levelling(survey.levelled, tones := _tone(survey))  # dark images have faint colours too
    return tones + find_degradation(survey, pictures, "colour", "fainter colours", _paleness, _fade, SATURATIONS)
