"""Where a scene's objects stand, and how its background is shown. Lengths are shares of the image's side."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image, ImageOps

from compogen.data.importers.image_import import check_resolution
from compogen.support.errors import CompogenError, unknown_name


class Sprite:
    """An RGBA cut-out, trimmed and scaled so that its longer side is `side` pixels of an image."""

    MARGIN = 3  # output pixels: one for the shift, and two for the filter

    def __init__(self, cutout: Image.Image, side: float, resolution: int) -> None:
        # Erasers leave nearly invisible specks, which must not count towards the object's size.
        cutout = cutout.crop(cutout.getchannel("A").point(lambda alpha: 255 * (alpha > 8)).getbbox())
        self.detail = 4 if resolution <= 64 else 2  # stored pixels for each output pixel
        scale = side * self.detail / max(cutout.size)
        width, height = (max(1, round(side * scale)) for side in cutout.size)
        # Premultiplied, so that the colour of transparent pixels cannot bleed into the edge.
        scaled = cutout.convert("RGBa").resize((width, height), Image.Resampling.BICUBIC)
        self.image = ImageOps.expand(scaled, self.MARGIN * self.detail)
        self.half_size = np.array([width, height]) / (2 * self.detail)

    def draw(self, canvas: np.ndarray, mask: np.ndarray, centre: np.ndarray, number: int, scale: float = 1) -> None:
        """Draw on a float canvas [H, W, 3] around `centre` (x, y in pixels), and write `number` into the mask.

        `scale` is from 2/3 to 1: any smaller, and the margin would not cover the shift.
        """
        corner = (centre - scale * self.half_size).tolist()
        left, top = (max(0, math.floor(value) - 1) for value in corner)
        right, bottom = (min(len(canvas), math.ceil(value) + 1) for value in centre + scale * self.half_size)
        x0, y0, x1, y1 = (
            ((edge - origin) / scale + self.MARGIN) * self.detail
            for edge, origin in zip((left, top, right, bottom), corner * 2, strict=True)
        )
        patch = self.image.resize((right - left, bottom - top), Image.Resampling.BICUBIC, (x0, y0, x1, y1))
        pixels = np.asarray(patch, dtype=np.float32)
        behind = canvas[top:bottom, left:right]
        behind *= 1 - pixels[..., 3:] / 255
        behind += pixels[..., :3]
        mask[top:bottom, left:right][pixels[..., 3] >= 128] = number


RESOLUTIONS = range(8, 225)
STEP = 1 / 24  # how far an object moves between the two frames of a pair


@dataclass(frozen=True)
class StagedScene:
    """One scene, ready to paint. Later objects are in front."""

    backdrop: np.ndarray  # float [H, W, 3]
    sprites: Sequence[Sprite]
    centres: np.ndarray  # [object, xy]
    scales: np.ndarray  # [object]

    def paint(self) -> tuple[np.ndarray, np.ndarray]:
        """The image, and its mask."""
        canvas = self.backdrop.copy()
        mask = np.zeros(canvas.shape[:2], dtype=np.uint8)
        for place, sprite in enumerate(self.sprites):
            sprite.draw(canvas, mask, self.centres[place] * len(canvas), place + 1, self.scales[place])
        return np.minimum(canvas + 0.5, 255).astype(np.uint8), mask


Stager = Callable[[Sequence[Sprite], Image.Image], StagedScene]


class SceneLayout(ABC):
    name: str
    default_resolution: int
    side: float  # of the largest object
    counts: tuple[float, ...]  # the share of scenes with one object, with two, and so on
    homes: np.ndarray  # coordinates that an object can always step towards

    def __init__(self, resolution: int | None) -> None:
        self.resolution = self.default_resolution if resolution is None else resolution
        check_resolution(resolution, RESOLUTIONS)

    def sprite(self, cutout: Image.Image) -> Sprite:
        return Sprite(cutout, self.side * self.resolution, self.resolution)

    @abstractmethod
    def shrink(self, photograph: Image.Image) -> Image.Image:
        """As much of a background as a scene can show."""

    @abstractmethod
    def stager(self, count: int, rng: np.random.Generator) -> Stager:
        """A function that arranges sprites on a background, for up to `count` scenes."""

    def step(self, stage: StagedScene, place: int, axis: int) -> tuple[StagedScene, bool]:
        """The scene after one object has moved along an axis, and whether it went forwards."""
        centres = stage.centres.copy()
        forwards = bool(centres[place, axis] < self.homes[np.abs(self.homes - centres[place, axis]).argmin()])
        centres[place, axis] += STEP if forwards else -STEP
        return replace(stage, centres=centres), forwards


class Anchored(SceneLayout):
    """Scenes as in Brady et al.: up to two objects in set places, on a background that never moves."""

    name, default_resolution, side, counts = "anchored", 32, 0.45, (1 / 4, 3 / 4)
    JITTER = STEP
    _NEAR = side / 2 + JITTER  # the nearest to the frame that no jitter pushes an object out of
    ANCHORS = np.array([[(_NEAR, 0.5), (1 - _NEAR, 0.5)], [(0.5, _NEAR), (0.5, 1 - _NEAR)]])  # [arrangement, side, xy]
    homes = np.unique(ANCHORS)

    def shrink(self, photograph: Image.Image) -> Image.Image:
        return ImageOps.fit(photograph, (self.resolution, self.resolution), Image.Resampling.BICUBIC)

    def stager(self, count: int, rng: np.random.Generator) -> Stager:
        # Either place takes either side, so a lone object stands at any of the four.
        arrangements, first_sides = rng.integers(2, size=(2, count, 1))
        jitter = rng.uniform(-self.JITTER, self.JITTER, (count, 2, 2))
        centres = iter(self.ANCHORS[arrangements, first_sides ^ [0, 1]] + jitter)
        return lambda sprites, background: StagedScene(
            np.asarray(background, np.float32), sprites, next(centres), np.ones(2)
        )


class Free(SceneLayout):
    """Objects anywhere and of many sizes, on a background that is cropped and lit anew."""

    name, default_resolution, side, counts = "free", 64, 0.42, (1 / 4,) * 4
    homes = np.array([0.5])
    SMALLEST_SCALE = 1 / 1.5
    MOST_HIDDEN = 1 / 3  # of an object's pixels
    SMALLEST_CROP = 0.5  # of the photograph's shorter side
    BRIGHTNESS, TINT, SLOPE = 0.3, 0.1, 0.2  # the light's largest change: overall, by colour, and from centre to edge
    ATTEMPTS = 2000

    def shrink(self, photograph: Image.Image) -> Image.Image:
        factor = min(1.0, 2 * self.resolution / self.SMALLEST_CROP / min(photograph.size))
        width, height = (max(1, round(side * factor)) for side in photograph.size)
        return photograph.resize((width, height), Image.Resampling.BICUBIC)

    def stager(self, count: int, rng: np.random.Generator) -> Stager:
        def stage(sprites: Sequence[Sprite], background: Image.Image) -> StagedScene:
            backdrop = np.minimum(self._crop(background, rng) * self._light(rng), 255).astype(np.float32)
            scales = rng.uniform(self.SMALLEST_SCALE, 1, len(sprites))
            return StagedScene(backdrop, sprites, self._places(sprites, scales, rng), scales)

        return stage

    def _crop(self, background: Image.Image, rng: np.random.Generator) -> np.ndarray:
        side = min(background.size) * rng.uniform(self.SMALLEST_CROP, 1)
        left, top = rng.uniform(0, np.array(background.size) - side)
        size, box = (self.resolution, self.resolution), (left, top, left + side, top + side)
        return np.asarray(background.resize(size, Image.Resampling.BICUBIC, box))

    def _light(self, rng: np.random.Generator) -> np.ndarray:
        across = np.linspace(-1, 1, self.resolution)
        angle, slope = rng.uniform(0, 2 * np.pi), rng.uniform(0, self.SLOPE)
        ramp = 1 + slope * (np.cos(angle) * across + np.sin(angle) * across[:, None])
        colour = (1 + rng.uniform(-self.BRIGHTNESS, self.BRIGHTNESS)) * (1 + rng.uniform(-self.TINT, self.TINT, 3))
        return ramp[..., None] * colour

    def _places(self, sprites: Sequence[Sprite], scales: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Centres drawn uniformly from those that keep every object in the frame and hide none of them too much."""
        margins = np.array([sprite.half_size for sprite in sprites]) * scales[:, None] / self.resolution
        scratch = np.zeros((self.resolution, self.resolution, 3), dtype=np.float32)
        for _ in range(self.ATTEMPTS):
            centres = rng.uniform(margins, 1 - margins)
            covered = np.zeros(scratch.shape[:2], dtype=bool)
            for place in reversed(range(len(sprites))):
                own = np.zeros_like(covered)
                sprites[place].draw(scratch, own, centres[place] * self.resolution, 1, scales[place])
                if (own & covered).sum() > self.MOST_HIDDEN * own.sum():
                    break
                covered |= own
            else:
                return centres
        raise CompogenError("The objects cannot be placed without hiding each other. Use a higher --resolution.")


LAYOUTS: dict[str, type[SceneLayout]] = {"anchored": Anchored, "free": Free}


def choose_layout(name: str, resolution: int | None) -> SceneLayout:
    if name not in LAYOUTS:
        raise unknown_name("layout", name, LAYOUTS)
    return LAYOUTS[name](resolution)
