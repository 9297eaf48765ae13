"""Some classes have a frame, bars along their sides, or dark corners."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar

import cv2
import numpy as np
from PIL import Image

from compogen.auditing.shortcuts.association import associate
from compogen.auditing.shortcuts.degradations import as_image, grey
from compogen.auditing.shortcuts.interface import Candidate, Edit
from compogen.auditing.shortcuts.survey import Survey
from compogen.compositing.pasting import inpainted
from compogen.data.store.dataset import sample

SIDE, DEEPEST = 160, 44  # images are measured at this size, and bands up to this depth
LEAST_STEP = 14  # grey levels, across most of a band's inner edge
EVEN = 3  # by how much like bands may differ in depth
DONORS = 24
RINGS = 16
RADIUS = np.hypot(*np.meshgrid(*[np.linspace(-1, 1, SIDE)] * 2)) / np.sqrt(2)  # 1 in the corners
RING = (RADIUS * RINGS).astype(int).clip(max=RINGS - 1)
LEAST_DARKENING, BLACK = 0.75, 0.2  # shares of the brightness


def _steps(image: Image.Image) -> np.ndarray:
    """[side, depth]: the step that most of a line parallel to the top, right, bottom and left shows."""
    pixels = np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BOX), dtype=np.int16)
    sides = np.stack([np.rot90(pixels, turn)[: DEEPEST + 2, SIDE // 8 : -SIDE // 8] for turn in range(4)])
    return np.asarray(np.quantile(np.abs(sides[:, 2:] - sides[:, :-2]).max(axis=3), 0.3, axis=2))


def _straightness(steps: np.ndarray) -> np.ndarray:
    """A texture has steps at every depth, and a frame at few."""
    return np.asarray((steps - 2 * np.median(steps, axis=-1, keepdims=True)).clip(min=0))


def _depths(lines: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """Of the four bands, as shares of the image. A band that its surroundings hide is as deep as the `usual`."""
    is_edge = lines > np.maximum(LEAST_STEP / 2, lines.max(axis=1, keepdims=True) / 2)
    depths = np.where(is_edge.any(axis=1), (DEEPEST + 1 - is_edge[:, ::-1].argmax(axis=1)) / SIDE, 0)
    is_sure = (lines.max(axis=1) > 2 * LEAST_STEP) & ((usual > 0) | (np.abs(depths - np.roll(depths, 2)) < 2 / SIDE))
    return np.where(is_sure, depths, usual)


def _inner(size: tuple[int, int], depths: np.ndarray) -> tuple[int, int, int, int]:
    top, right, bottom, left = np.rint(depths * np.tile(size[::-1], 2)).astype(int).tolist()
    return left, top, size[0] - right, size[1] - bottom


def _unframed(image: Image.Image, depths: np.ndarray) -> Image.Image:
    left, top, right, bottom = box = _inner(image.size, depths)
    widths = (top, image.height - bottom), (left, image.width - right), (0, 0)
    return Image.fromarray(np.pad(np.asarray(image.crop(box)), widths, mode="symmetric"))


@dataclass(frozen=True, kw_only=True)
class Frame(Candidate):
    """The control hides the same pixels, behind a reflection of those further in."""

    depths: Mapping[int, np.ndarray] = field(repr=False)
    donors: Mapping[int, Image.Image] = field(repr=False)
    is_random: ClassVar[bool] = True
    leaves_traces: ClassVar[bool] = True

    def give(self, index: int, image: Image.Image, rng: np.random.Generator) -> Edit:
        donor = int(rng.choice(list(self.donors)))
        framed, box = self.donors[donor].resize(image.size), _inner(image.size, self.depths[donor])
        framed.paste(image.crop(box), box)
        return Edit(framed, _unframed(image, self.depths[donor]), donor)

    def take(self, index: int, image: Image.Image) -> Edit:
        return Edit(_unframed(image, self.depths[index] + (self.depths[index] > 0) / SIDE))

    def where(self, index: int) -> np.ndarray:
        mask = np.full((SIDE, SIDE), float(self.shown[index]))
        left, top, right, bottom = _inner((SIDE, SIDE), self.depths[index])
        mask[top:bottom, left:right] = 0
        return mask


def _is_added(depths: np.ndarray) -> bool:
    """From those [image, side] of the bands. Bars face each other alike, and a frame is as deep in every image.

    The rim of a monitor or a phone is neither.
    """
    expected = np.roll(depths, 2, axis=1), np.median(depths, axis=0)
    return any(np.median(np.abs(depths - one).max(axis=1)) <= EVEN / SIDE for one in expected)


def _frame(survey: Survey) -> list[Candidate]:
    measured = np.array(survey.measure(lambda image: _straightness(_steps(image)), survey.picture, survey.images))
    values, searched = np.log1p(measured.max(axis=(1, 2))), np.searchsorted(survey.images, survey.searched)
    if not (found := associate(values[searched], survey.labels)):
        return []
    threshold = max(found.threshold, np.log1p(LEAST_STEP))
    is_own = np.isin(survey.labels, found.classes)
    framed = searched[is_own & (values[searched] > threshold)]
    if len(framed) < is_own.sum() / 2:
        return []
    usual = np.median([_depths(lines, np.full(4, 1e-9)) for lines in measured[framed]], axis=0).round(6)
    depths = {index: _depths(lines, usual) for index, lines in zip(survey.images.tolist(), measured, strict=True)}
    shown = {
        index: bool(value > threshold and depths[index].any()) for index, value in zip(depths, values, strict=True)
    }
    if not len(donors := np.array([index for index in survey.images[framed] if shown[index]])):
        return []
    if not _is_added(np.array([depths[index] for index in donors.tolist()])):
        return []
    pictures = {index: survey.picture(index) for index in sample(donors, DONORS).tolist()}
    return [
        Frame(
            kind="border", pattern="a frame or bars", classes=found.classes, shown=shown, depths=depths, donors=pictures
        )
    ]


@dataclass(frozen=True, kw_only=True)
class Vignette(Candidate):
    """The control hides what the darkest corners hide."""

    gains: np.ndarray = field(repr=False)  # [SIDE, SIDE]
    leaves_traces: ClassVar[bool] = True

    def give(self, index: int, image: Image.Image, rng: np.random.Generator) -> Edit:
        gains = cv2.resize(self.gains, image.size)
        return Edit(as_image(np.asarray(image) * gains[..., None]), inpainted(image, gains < BLACK))

    def take(self, index: int, image: Image.Image) -> Edit:
        gains = cv2.resize(self.gains, image.size)
        lit = as_image(np.asarray(image) / gains.clip(min=BLACK)[..., None])
        return Edit(inpainted(lit, cv2.resize(cv2.erode(self.gains, np.ones((7, 7))), image.size) < BLACK / 2))

    def where(self, index: int) -> np.ndarray:
        return np.asarray((1 - self.gains) * self.shown[index])


def _rings(image: Image.Image) -> np.ndarray:
    """The log brightness from the centre to the corners."""
    pixels = grey(image.resize((SIDE, SIDE), Image.Resampling.BOX))
    return np.asarray(np.log(2 + np.bincount(RING.ravel(), pixels.ravel()) / np.bincount(RING.ravel())))


def _darkening(rings: np.ndarray) -> np.ndarray:
    return np.asarray(rings[..., 8:10].mean(axis=-1) - rings[..., -2:].mean(axis=-1))


def _vignette(survey: Survey) -> list[Candidate]:
    rings = np.array(survey.measure(_rings, survey.picture))
    if not (found := associate(_darkening(rings), survey.labels)):
        return []
    is_own = np.isin(survey.labels, found.classes)
    if np.median(_darkening(rings[is_own])) < -np.log(LEAST_DARKENING):
        return []
    relative = rings - rings[:, :6].mean(axis=1, keepdims=True)
    profile = np.exp(np.median(relative[is_own], axis=0) - np.median(relative[~is_own], axis=0))
    falling = np.minimum.accumulate(np.r_[np.ones(5), profile[5:]])
    gains = np.interp(RADIUS, (np.arange(RINGS) + 0.5) / RINGS, falling).astype(np.float32)
    shown = survey.above(lambda image: float(_darkening(_rings(image))), survey.picture, found.threshold)
    return [Vignette(kind="border", pattern="dark corners", classes=found.classes, shown=shown, gains=gains)]


def find(survey: Survey) -> list[Candidate]:
    return _frame(survey) or _vignette(survey)
