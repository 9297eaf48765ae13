"""Some classes are more blurred."""

import cv2
import numpy as np
from PIL import Image, ImageFilter

from compogen.auditing.shortcuts.degradations import find_degradation, grey
from compogen.auditing.shortcuts.interface import Candidate
from compogen.auditing.shortcuts.survey import Survey

SIDE = 256  # about what a classifier sees. Radii are in its pixels.
RADII = 0.5, 0.7, 1.0, 1.4, 2.0, 2.8, 4.0, 6.0


def _softness(image: Image.Image) -> float:
    """How little further blur takes from the steepest edges. That does not depend on how many edges there are."""
    scale = SIDE / min(image.size)
    pixels = grey(image.resize((min(4 * SIDE, round(image.width * scale)), min(4 * SIDE, round(image.height * scale)))))
    ratios = []
    for axis in 0, 1:  # motion blurs one alone
        fine, coarse = (np.abs(np.diff(one, axis=axis)) for one in (pixels, cv2.GaussianBlur(pixels, (0, 0), 2)))
        ratios.append((np.quantile(coarse[::2, ::2], 0.98) + 0.5) / (np.quantile(fine[::2, ::2], 0.98) + 0.5))
    return float(np.log(max(ratios)))


def _blur(image: Image.Image, radius: float, _: np.random.Generator) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(radius * min(image.size) / SIDE))


def find(survey: Survey) -> list[Candidate]:
    return find_degradation(survey, survey.levelled, "sharpness", "more blur", _softness, _blur, RADII)
