"""Some classes are grainier."""

import cv2
import numpy as np
from PIL import Image

from compogen.auditing.shortcuts.degradations import as_image, find_degradation, grey
from compogen.auditing.shortcuts.interface import Candidate
from compogen.auditing.shortcuts.survey import Survey

DEVIATIONS = 4, 6, 9, 13, 18, 25, 35, 50
TILES = 10  # along each side


def _grain(image: Image.Image) -> float:
    """The finest detail of the plainest tiles, since texture is in some places and noise in all."""
    pixels = grey(image)
    detail = np.abs(cv2.Laplacian(pixels, -1))
    tiles, shades = (cv2.resize(part, (TILES, TILES), interpolation=cv2.INTER_AREA) for part in (detail, pixels))
    unclipped = tiles[(shades > 12) & (shades < 243)]
    return float(np.log(1 + np.quantile(unclipped if unclipped.size > TILES**2 / 2 else tiles, 0.05)))


def _add(image: Image.Image, deviation: float, rng: np.random.Generator) -> Image.Image:
    pixels = np.asarray(image)
    return as_image(pixels + deviation * rng.standard_normal(pixels.shape, dtype=np.float32))


def find(survey: Survey) -> list[Candidate]:
    return find_degradation(survey, survey.picture, "noise", "more noise", _grain, _add, DEVIATIONS)
