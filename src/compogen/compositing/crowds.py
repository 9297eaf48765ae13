"""Crowded scenes with known masks, to train a segmenter: photographs side by side, and objects pasted in groups."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter, ImageOps
from scipy import ndimage

from compogen.compositing.cutouts import CutOut
from compogen.runs.replay_config import CrowdConfig

Box = tuple[int, int, int, int]
MARGIN = 0.08  # of a cut-out's side
SEARCHED_SIDE = 32  # of the map in which a vacant square is sought


class Outline(IntEnum):
    NONE = 0  # the background, or a clump of objects
    PART = 1  # an object, or a part of one that it touches
    WHOLE = 2


class Labelled(NamedTuple):
    image: Image.Image
    labels: np.ndarray  # int32 [H, W], in the image's shape at any size; 0 is the background
    objectness: np.ndarray  # [label] from 0 to 1
    outlines: np.ndarray  # uint8 [label], an `Outline`

    def cut_out(self, label: int) -> CutOut:
        """Without its rim, which is mostly its old background. A margin leaves room to blur its edge."""
        cut = CutOut.of(self.image, ndimage.binary_erosion(self.labels == label, border_value=1))
        box = np.array(cut.mask.getbbox()).reshape(2, 2)
        box = (box + [[-MARGIN], [MARGIN]] * (box[1] - box[0])).clip(0, self.image.size)
        return CutOut(*(part.crop(tuple(box.flat)) for part in cut))


def plain(image: Image.Image) -> Labelled:
    return Labelled(image, np.zeros(image.size[::-1], np.int32), np.zeros(1, np.float32), np.zeros(1, np.uint8))


@dataclass(frozen=True)
class Crowds:
    photo: Callable[[int], Labelled]
    count: int  # of photographs
    objects: np.ndarray  # [object, 2]: the photograph and label of each that can be cut out
    codes: np.ndarray  # [object, dim] of unit length
    config: CrowdConfig

    def __call__(self, rng: np.random.Generator, patch: int) -> Labelled:
        """Its sides are multiples of `patch`."""
        config = self.config
        patches, aspect = rng.uniform(*config.patches), config.aspect ** rng.uniform(-0.7, 1)
        width, height = (patch * round(math.sqrt(patches * ratio)) for ratio in (aspect, 1 / aspect))
        is_mosaic = rng.random() < config.mosaic
        scene = plain(Image.new("RGB", (width, height)))
        for box in _tiles((0, 0, width, height), int(rng.integers(2, config.tiles + 1)) if is_mosaic else 1, rng):
            tile = self._tile((box[2] - box[0], box[3] - box[1]), rng)
            scene.image.paste(tile.image, box)
            scene.labels[box[1] : box[3], box[0] : box[2]] = (tile.labels + len(scene.outlines) - 1) * (tile.labels > 0)
            scene = _extended(scene, tile.objectness[1:], tile.outlines[1:])
        may_paste = config.groups and len(self.objects)
        share = config.pasted if is_mosaic else 0.95 if scene.labels.any() else 0.7
        for _ in range(rng.integers(1, config.groups + 1) if may_paste and rng.random() < share else 0):
            scene = self._with_group(scene, rng)
        return scene

    def _tile(self, size: tuple[int, int], rng: np.random.Generator) -> Labelled:
        photo = self.photo(int(rng.integers(self.count)))
        if rng.random() < self.config.vacant:
            return plain(_vacant(photo, size, self.config.own_ground, rng))
        whole, asked = np.array(photo.image.size), np.array(size)
        sides = asked * (whole / asked).min() / self.config.zoom ** (rng.random() ** 2) / whole
        corner = rng.uniform(0, np.maximum(0, 1 - sides))
        window = np.r_[corner, corner + sides].clip(0, 1)
        image, labels = (
            one.resize(size, resampling, tuple(window * np.tile(one.size, 2)))
            for one, resampling in (
                (photo.image, Image.Resampling.BICUBIC),
                (Image.fromarray(photo.labels), Image.Resampling.NEAREST),
            )
        )
        if rng.random() < 0.5:
            image, labels = ImageOps.mirror(image), ImageOps.mirror(labels)
        return photo._replace(image=image, labels=np.array(labels))

    def _with_group(self, scene: Labelled, rng: np.random.Generator) -> Labelled:
        """Like objects side by side, each partly hiding another. A segmenter that groups by features merges these."""
        config, sides = self.config, np.array(scene.image.size)
        first, count = int(rng.integers(len(self.objects))), 1 + int(config.members * rng.random() ** 1.5)
        size = math.sqrt(sides.prod()) * (math.exp(rng.uniform(*np.log(config.size))) if config.size else 1)
        candidates = rng.choice(len(self.objects), min(config.candidates * count, len(self.objects)), replace=False)
        alike = candidates[np.argsort(-self.codes[candidates] @ self.codes[first], kind="stable")]
        placed: list[tuple[CutOut, np.ndarray]] = []
        for index in [first, *np.where(rng.random(count) < config.twins, first, np.resize(alike, count))][:count]:
            photo = self.photo(int(self.objects[index, 0]))
            cut = photo.cut_out(self.objects[index, 1])
            scale = size / math.sqrt(math.prod((cut if config.size else photo).image.size))
            cut = _varied(cut, scale * math.exp(rng.normal(0, 0.15)), config, rng)
            centre = rng.uniform(0.1, 0.9, 2) * sides
            if placed:
                other, place = placed[rng.integers(len(placed))] if rng.random() < 0.3 else placed[-1]
                towards = np.array([1 if placed[0][1][0] < sides[0] / 2 else -1, 0]) + rng.normal(0, 0.5, 2)
                reach = np.add(other.image.size, cut.image.size) / 2 * rng.uniform(*config.step)
                centre = place + reach * towards / np.linalg.norm(towards)
            placed.append((cut, centre))
        for cut, centre in sorted(placed, key=lambda one: one[1][1] + one[0].image.height / 2):  # lower is nearer
            corner, mask = (
                (centre - np.array(cut.image.size) / 2).astype(int).tolist(),
                Image.new("L", scene.image.size),
            )
            scene.image.paste(cut.image, corner, cut.mask.filter(ImageFilter.GaussianBlur(rng.uniform(0, config.blur))))
            mask.paste(cut.mask, corner)
            scene.labels[np.asarray(mask) > 127] = len(scene.outlines)
            scene = _extended(scene, np.ones(1, np.float32), np.full(1, Outline.WHOLE, np.uint8))
        return scene


def _extended(scene: Labelled, objectness: np.ndarray, outlines: np.ndarray) -> Labelled:
    return scene._replace(objectness=np.r_[scene.objectness, objectness], outlines=np.r_[scene.outlines, outlines])


def _tiles(box: Box, count: int, rng: np.random.Generator) -> list[Box]:
    if count == 1:
        return [box]
    (left, top, right, bottom), share = box, count // 2 / count * rng.uniform(0.8, 1.2)
    if right - left > 1.2 * (bottom - top):
        cut = round(left + share * (right - left))
        halves = (left, top, cut, bottom), (cut, top, right, bottom)
    else:
        cut = round(top + share * (bottom - top))
        halves = (left, top, right, cut), (left, cut, right, bottom)
    return _tiles(halves[0], count // 2, rng) + _tiles(halves[1], count - count // 2, rng)


def _vacant(photo: Labelled, size: tuple[int, int], own_ground: bool, rng: np.random.Generator) -> Image.Image:
    """The photograph's largest square without an object, or else a shaded colour with noise."""
    free = np.array(Image.fromarray(photo.labels == 0).resize((SEARCHED_SIDE,) * 2))
    room = ndimage.distance_transform_cdt(np.pad(free, 1))[1:-1, 1:-1]
    if room.max() > SEARCHED_SIDE / 6 and rng.random() < 0.75:
        centre, half = np.array(np.unravel_index(room.argmax(), room.shape)[::-1]) + 0.5, room.max() - 1
        box = np.r_[centre - half, centre + half] * np.tile(photo.image.size, 2) / SEARCHED_SIDE
        return ImageOps.fit(photo.image.crop(tuple(box)), size)
    if own_ground and free.any():
        ground = np.median(np.asarray(photo.image.resize(free.shape))[free], axis=0)
        return Image.fromarray((ground + rng.normal(0, 2, (*size[::-1], 1))).clip(0, 255).astype(np.uint8))
    colour = rng.uniform(0, 330) + rng.normal(0, 40 * rng.random(), 3) + rng.normal(0, 25 * rng.random(), (2, 2, 1))
    shaded = np.asarray(Image.fromarray(colour.clip(0, 255).astype(np.uint8)).resize(size))
    noise = rng.normal(0, 100 * rng.random() ** 4, shaded.shape)
    return Image.fromarray((shaded + noise).clip(0, 255).astype(np.uint8))


def _varied(cut: CutOut, scale: float, config: CrowdConfig, rng: np.random.Generator) -> CutOut:
    cut = cut.resized((max(2, round(scale * cut.image.width)), max(2, round(scale * cut.image.height))))
    angle, is_mirrored = rng.normal(0, config.turn), rng.random() < 0.5
    image, mask = (
        (ImageOps.mirror(one) if is_mirrored else one).rotate(angle, Image.Resampling.BILINEAR, expand=True)
        for one in cut
    )
    return CutOut(ImageEnhance.Brightness(image).enhance(math.exp(rng.normal(0, config.light))), mask)
