"""Some classes were saved at a lower JPEG quality, which leaves steps along a grid of 8 pixels."""

import io

import numpy as np
from PIL import Image

from compogen.auditing.shortcuts.degradations import find_degradation, grey
from compogen.auditing.shortcuts.interface import Candidate
from compogen.auditing.shortcuts.survey import Survey

BLOCK = 8
QUALITIES = 65, 50, 35, 25, 18, 12, 8, 5, 2


def _blockiness(image: Image.Image) -> float:
    """The grid may lie anywhere, as after a crop."""
    pixels, excess = grey(image), []
    for lines in pixels, pixels.T:
        steps = np.abs(np.diff(lines, axis=0)).clip(max=16).mean(axis=1)
        if len(steps) < 2 * BLOCK:
            return 0.0
        phases = steps[: len(steps) // BLOCK * BLOCK].reshape(-1, BLOCK).mean(axis=0)
        excess.append((phases.max() + 0.5) / (np.median(phases) + 0.5))
    return float(np.log(excess).mean())


def _compress(image: Image.Image, quality: float, _: np.random.Generator) -> Image.Image:
    image.save(file := io.BytesIO(), "JPEG", quality=round(quality))
    return Image.open(file).convert("RGB")


def find(survey: Survey) -> list[Candidate]:
    pattern = "stronger JPEG compression"
    return find_degradation(survey, survey.picture, "compression", pattern, _blockiness, _compress, QUALITIES)
