"""What the kinds share whose pattern is a loss that cannot be undone: blur, noise, compression and a small size."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from compogen.auditing.shortcuts.association import associate
from compogen.auditing.shortcuts.interface import Candidate, Edit, Pictures
from compogen.auditing.shortcuts.survey import Survey

Degrade = Callable[[Image.Image, float, np.random.Generator], Image.Image]
CALIBRATING = 16  # images


@dataclass(frozen=True, kw_only=True)
class Degradation(Candidate):
    degrade: Degrade
    amount: float

    def give(self, index: int, image: Image.Image, rng: np.random.Generator) -> Edit:
        return Edit(self.degrade(image, self.amount, rng))


def find_degradation(
    survey: Survey,
    pictures: Pictures,
    kind: str,
    pattern: str,
    measure: Callable[[Image.Image], float],
    degrade: Degrade,
    amounts: Sequence[float],
) -> list[Candidate]:
    """Its amount is what makes the other classes measure alike. The first of the `amounts` is too slight to count."""
    values = np.array(survey.measure(measure, pictures))
    if not (found := associate(values, survey.labels)):
        return []
    is_own, is_shown = np.isin(survey.labels, found.classes), values > found.threshold
    clean = np.flatnonzero(~is_own & ~is_shown)
    clean = clean[values[clean].argsort()][np.linspace(0, len(clean) - 1, CALIBRATING).astype(int)]
    # Sides of a threshold always differ, so those of the classes bound how far apart they are taken to be.
    wanted = min(np.median(values[is_own & is_shown]), np.quantile(values[is_own], 0.6))
    images, rng = list(map(pictures, survey.searched[clean].tolist())), np.random.default_rng(0)
    reached = [np.median([measure(degrade(image, amount, rng)) for image in images]) for amount in amounts]
    if wanted <= reached[0]:
        return []
    amount = float(np.interp(wanted, np.maximum.accumulate(reached), amounts))
    shown = survey.above(measure, pictures, found.threshold)
    return [Degradation(kind=kind, pattern=pattern, classes=found.classes, shown=shown, degrade=degrade, amount=amount)]


def grey(image: Image.Image) -> np.ndarray:
    return np.asarray(image.convert("L"), dtype=np.float32)


def as_image(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(np.rint(pixels).clip(0, 255).astype(np.uint8))
