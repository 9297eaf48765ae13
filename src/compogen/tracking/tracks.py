"""Tracks compete for the figure's pixels, each by where it expects to be and how it looks."""

from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np
from scipy import ndimage
from torch.nn import functional

from compogen.tracking.figures import Figure
from compogen.tracking.palettes import palette
from compogen.tracking.sights import Sight, by_patch, by_pixel

# An object's size is the root of its area.
SWERVE = 0.6  # of its size: how far from its course a track may be found
EDGE = 0.1  # of its size: how well it knows its outline
CLAIM = 0.1  # of its shape or of a blob, whichever is smaller, that it must cover to compete for the blob
PRICE = 0.3  # the log chance that it must add to a shared blob, for each pixel of its shape
OFF_SHAPE = 0.2  # the chance of a pixel just outside its shape, against one inside
FEATURE_WEIGHT = 4.0
SHAPE_RATE, LOOK_RATE, VELOCITY_RATE = 0.5, 0.1, 0.3
CROWDED_RATE = 0.2  # how fast it learns while it touches another, against while it is alone
SHRINKING = 0.985  # an area that falls faster from frame to frame is being hidden
KEPT_BEHIND = 0.9  # of the part of its shape that another hides


@dataclass
class Track:
    shape: np.ndarray  # [h, w] from 0 to 1, with the parts that are hidden
    velocity: np.ndarray  # (x, y), over the scenery
    colours: np.ndarray
    feature: np.ndarray
    whole: float  # its area when nothing hides it
    unseen: int = 0  # frames

    @classmethod
    def of(cls, region: np.ndarray, figure: Figure) -> "Track":
        cover = by_patch(region)
        velocity = np.average(figure.sight.drift, (0, 1), cover)
        look = palette(figure.bins[region]), _feature(cover, figure.sight)
        return cls(region.astype(np.float32), velocity, *look, float(region.sum()))

    @property
    def area(self) -> float:
        return float(self.shape.sum())

    def coast(self, camera: np.ndarray) -> None:
        """On to the next frame, to which `camera` takes points."""
        weights = self.shape.sum(axis=0), self.shape.sum(axis=1)
        centre = np.array([np.average(np.arange(len(along)), weights=along + 1e-9) for along in weights])
        self._move(cv2.perspectiveTransform(centre[None, None], camera)[0, 0] - centre + self.velocity)

    def swerve(self, likely: np.ndarray) -> np.ndarray:
        """Lay its shape over `likely` [h, w], at a price for leaving its course. Gives the shift (x, y)."""
        left, top, width, height = cv2.boundingRect((self.shape > 0.1).view(np.uint8))
        if not width:
            return np.zeros(2)
        reach = round(SWERVE * (self.area * (1 + self.unseen / 4)) ** 0.5) + 1
        around = np.pad(likely, reach)[top : top + height + 2 * reach, left : left + width + 2 * reach]
        shape = self.shape[top : top + height, left : left + width]
        shifts = np.indices((2 * reach + 1,) * 2)[::-1].reshape(2, -1).T - reach
        fit = cv2.matchTemplate(around, shape / shape.sum(), cv2.TM_CCORR).ravel()
        shift = shifts[(fit - 0.5 * np.square(shifts / reach).sum(axis=1)).argmax()]
        self._move(shift)
        return shift

    def _move(self, shift: np.ndarray) -> None:
        self.shape = cv2.warpAffine(self.shape, np.column_stack([np.eye(2), shift]), self.shape.shape[::-1])

    def claim(self, figure: Figure, window: tuple[slice, slice]) -> np.ndarray:
        """The log chance of each pixel in the window, were it this track's."""
        shape = self.shape[window]
        away = cv2.distanceTransform((shape < shape.max() / 2).view(np.uint8), cv2.DIST_L2, 3)
        place = np.log(shape + OFF_SHAPE) - away / (1 + EDGE * self.area**0.5)
        alike = by_pixel(_directions(figure.sight) @ self.feature)[window]
        return cv2.GaussianBlur(place + np.log(self.colours)[figure.bins[window]] + FEATURE_WEIGHT * alike, (0, 0), 1)

    def learn(self, region: np.ndarray, figure: Figure, swerve: np.ndarray) -> None:
        """From the pixels that it has won."""
        if not region.any():
            self.unseen += 1
            return
        shown = min(1, int(np.count_nonzero(region)) / max(self.area, 1))
        self.velocity = self.velocity + VELOCITY_RATE * shown * swerve / (1 + self.unseen)
        others = figure.inside & ~region
        rate = shown * (CROWDED_RATE if (grown(region, 1) & others).any() else 1)
        self.shape += SHAPE_RATE * rate * (region + KEPT_BEHIND * self.shape * others - self.shape)
        self.shape /= self.shape.max()
        self.colours += LOOK_RATE * rate * (palette(figure.bins[region]) - self.colours)
        self.feature += LOOK_RATE * rate * (_feature(by_patch(region), figure.sight) - self.feature)
        self.unseen, self.whole = 0, max(SHRINKING * self.whole, self.area)


def compete(tracks: dict[int, Track], figure: Figure, camera: np.ndarray) -> tuple[np.ndarray, dict[int, np.ndarray]]:
    """Move the tracks on to this frame. Gives its labels [h, w], 0 on unexpected blobs, and their swerves."""
    for track in tracks.values():
        track.coast(camera)
    expected, usual = sum(track.shape for track in tracks.values()), palette(figure.bins[figure.inside])
    swerves = {}
    for name, track in tracks.items():
        likely = np.zeros_like(track.shape)
        likely[figure.inside] = (2 * track.colours / (track.colours + usual)).clip(max=1)[figure.bins[figure.inside]]
        swerves[name] = track.swerve(likely * (1 - (expected - track.shape).clip(max=1) / 2))
    labels = np.zeros(figure.inside.shape, dtype=np.int32)
    blobs = ndimage.label(figure.inside, np.ones((3, 3)))[0]
    areas = {name: track.area for name, track in tracks.items()}
    for number, window in enumerate(ndimage.find_objects(blobs), start=1):
        blob = blobs[window] == number
        covers = {name: track.shape[window][blob].sum() for name, track in tracks.items()}
        rivals = [name for name in tracks if covers[name] > CLAIM * min(areas[name], blob.sum())]
        if len(rivals) > 1:
            claims = np.stack([tracks[name].claim(figure, window)[blob] for name in rivals])
            prices = PRICE * np.array([areas[name] for name in rivals])
            labels[window][blob] = np.take(rivals, _shared_out(claims, prices))
        elif rivals:
            labels[window][blob] = rivals[0]
    return labels, swerves


def _shared_out(claims: np.ndarray, prices: np.ndarray) -> np.ndarray:
    """The winner [pixel] of claims [rival, pixel]. A rival that adds too little is hidden, and wins none."""
    left = np.arange(len(claims))
    while len(left) > 1:
        second, best = np.sort(claims[left], axis=0)[-2:]
        worth = np.bincount(claims[left].argmax(axis=0), best - second, len(left)) / prices[left]
        if worth.min() >= 1:
            break
        left = np.delete(left, worth.argmin())
    return left[claims[left].argmax(axis=0)]


def grown(region: np.ndarray, reach: float) -> np.ndarray:
    return cv2.dilate(region.view(np.uint8), np.ones((2 * round(reach) + 1,) * 2, dtype=np.uint8)).view(bool)


@lru_cache(maxsize=1)
def _directions(sight: Sight) -> np.ndarray:
    """The features [row, column, dim] less their mean, at length 1. Only one frame's are kept, as they are large."""
    features = sight.features.float()
    return functional.normalize(features - features.mean(dim=(0, 1)), dim=2).numpy()


def _feature(cover: np.ndarray, sight: Sight) -> np.ndarray:
    mean = np.tensordot(cover, _directions(sight), 2)
    return mean / max(np.linalg.norm(mean), 1e-6)
