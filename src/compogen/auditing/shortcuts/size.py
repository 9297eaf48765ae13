"""Some classes have smaller images, or images of another shape."""

import math
from dataclasses import dataclass

import numpy as np
from PIL import Image

from compogen.auditing.shortcuts.association import associate
from compogen.auditing.shortcuts.degradations import find_degradation
from compogen.auditing.shortcuts.interface import Candidate, Edit
from compogen.auditing.shortcuts.survey import Survey

FACTORS = 1.25, 1.6, 2, 3, 4, 6, 10, 16
LEAST_STRETCH = 1.2


def _scaled(image: Image.Image, across: float, down: float) -> Image.Image:
    size = max(2, round(image.width * across)), max(2, round(image.height * down))
    return image.resize(size, Image.Resampling.BICUBIC)


def _smallness(image: Image.Image) -> float:
    return -math.log(image.width * image.height)


def _shrink(image: Image.Image, factor: float, _: np.random.Generator) -> Image.Image:
    return _scaled(image, 1 / factor, 1 / factor)


def _wideness(image: Image.Image) -> float:
    return math.log(image.width / image.height)


@dataclass(frozen=True, kw_only=True)
class Shape(Candidate):
    stretch: float  # of each side

    def give(self, index: int, image: Image.Image, rng: np.random.Generator) -> Edit:
        return Edit(_scaled(image, self.stretch, 1 / self.stretch), _scaled(image, 1 / self.stretch, self.stretch))

    def take(self, index: int, image: Image.Image) -> Edit:
        return Edit(_scaled(image, 1 / self.stretch, self.stretch), _scaled(image, self.stretch, 1 / self.stretch))


def find(survey: Survey) -> list[Candidate]:
    found = find_degradation(survey, survey.picture, "size", "a smaller size", _smallness, _shrink, FACTORS)
    values = np.array(survey.measure(_wideness, survey.picture))
    if wider := associate(values, survey.labels):
        is_own = np.isin(survey.labels, wider.classes)
        if (stretch := math.exp(np.median(values[is_own]) - np.median(values[~is_own]))) > LEAST_STRETCH:
            shown = survey.above(_wideness, survey.picture, wider.threshold)
            found += [
                Shape(kind="size", pattern="a wider shape", classes=wider.classes, shown=shown, stretch=stretch**0.5)
            ]
    return found
