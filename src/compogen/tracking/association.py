"""Tracks compete for the foreground's pixels, each by where it expects to be and how it looks."""

from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np
from scipy import ndimage
from torch.nn import functional

from compogen.tracking.config import TrackerConfig
from compogen.tracking.foreground import Foreground
from compogen.tracking.motion import Frame, by_patch, by_pixel


@dataclass
class TrackState:
    shape: np.ndarray  # [h, w] from 0 to 1, with the parts that are hidden
    velocity: np.ndarray  # (x, y), over the scenery
    colours: np.ndarray
    feature: np.ndarray
    whole: float  # its area when nothing hides it
    config: TrackerConfig
    unseen: int = 0  # frames

    @classmethod
    def of(cls, region: np.ndarray, foreground: Foreground) -> "TrackState":
        cover = by_patch(region, foreground.frame.config.cell)
        velocity = np.average(foreground.frame.drift, (0, 1), cover)
        look = foreground.colours(region), _feature(cover, foreground.frame)
        return cls(region.astype(np.float32), velocity, *look, float(region.sum()), foreground.frame.config)

    @property
    def area(self) -> float:
        return float(self.shape.sum())

    def coast(self, camera: np.ndarray) -> None:
        """On to the next frame, to which `camera` takes points."""
        weights = self.shape.sum(axis=0), self.shape.sum(axis=1)
        centre = np.array([np.average(np.arange(len(along)), weights=along + 1e-9) for along in weights])
        self._move(cv2.perspectiveTransform(centre[None, None], camera)[0, 0] - centre + self.velocity)

    def swerve(self, likely: np.ndarray) -> np.ndarray:
        """Lay its shape over `likely` [h, w], at a price for leaving its path. Gives the shift (x, y)."""
        left, top, width, height = cv2.boundingRect((self.shape > 0.1).view(np.uint8))
        if not width:
            return np.zeros(2)
        reach = round(self.config.swerve * (self.area * (1 + self.unseen / 4)) ** 0.5) + 1
        around = np.pad(likely, reach)[top : top + height + 2 * reach, left : left + width + 2 * reach]
        shape = self.shape[top : top + height, left : left + width]
        shifts = np.indices((2 * reach + 1,) * 2)[::-1].reshape(2, -1).T - reach
        fit = cv2.matchTemplate(around, shape / shape.sum(), cv2.TM_CCORR).ravel()
        shift = shifts[(fit - 0.5 * np.square(shifts / reach).sum(axis=1)).argmax()]
        self._move(shift)
        return shift

    def _move(self, shift: np.ndarray) -> None:
        self.shape = cv2.warpAffine(self.shape, np.column_stack([np.eye(2), shift]), self.shape.shape[::-1])

    def claim(self, foreground: Foreground, window: tuple[slice, slice]) -> np.ndarray:
        """The log chance of each pixel in the window, were it this track's."""
        shape, config = self.shape[window], self.config
        away = cv2.distanceTransform((shape < shape.max() / 2).view(np.uint8), cv2.DIST_L2, 3)
        place = np.log(shape + config.off_shape) - away / (1 + config.edge * self.area**0.5)
        alike = by_pixel(_directions(foreground.frame) @ self.feature, config.cell)[window]
        colour = np.log(self.colours)[foreground.bins[window]]
        return cv2.GaussianBlur(place + colour + config.feature_weight * alike, (0, 0), 1)

    def learn(self, region: np.ndarray, foreground: Foreground, swerve: np.ndarray) -> None:
        """From the pixels that it has won."""
        if not region.any():
            self.unseen += 1
            return
        shown, config = min(1, int(np.count_nonzero(region)) / max(self.area, 1)), self.config
        self.velocity = self.velocity + config.velocity_rate * shown * swerve / (1 + self.unseen)
        others = foreground.inside & ~region
        rate = shown * (config.crowded_rate if (grown(region, 1) & others).any() else 1)
        self.shape += config.shape_rate * rate * (region + config.kept_behind * self.shape * others - self.shape)
        self.shape /= self.shape.max()
        self.colours += config.look_rate * rate * (foreground.colours(region) - self.colours)
        feature = _feature(by_patch(region, config.cell), foreground.frame)
        self.feature += config.look_rate * rate * (feature - self.feature)
        self.unseen, self.whole = 0, max(config.shrinking * self.whole, self.area)


def compete(
    tracks: dict[int, TrackState], foreground: Foreground, camera: np.ndarray
) -> tuple[np.ndarray, dict[int, np.ndarray]]:
    """Move the tracks on to this frame. Gives its labels [h, w], 0 on unexpected blobs, and their swerves."""
    for track in tracks.values():
        track.coast(camera)
    expected, usual = sum(track.shape for track in tracks.values()), foreground.colours(foreground.inside)
    config, swerves = foreground.frame.config, {}
    for name, track in tracks.items():
        likely = np.zeros_like(track.shape)
        likely[foreground.inside] = (2 * track.colours / (track.colours + usual)).clip(max=1)[
            foreground.bins[foreground.inside]
        ]
        swerves[name] = track.swerve(likely * (1 - (expected - track.shape).clip(max=1) / 2))
    labels = np.zeros(foreground.inside.shape, dtype=np.int32)
    blobs = ndimage.label(foreground.inside, np.ones((3, 3)))[0]
    areas = {name: track.area for name, track in tracks.items()}
    for number, window in enumerate(ndimage.find_objects(blobs), start=1):
        blob = blobs[window] == number
        covers = {name: track.shape[window][blob].sum() for name, track in tracks.items()}
        rivals = [name for name in tracks if covers[name] > config.claim * min(areas[name], blob.sum())]
        if len(rivals) > 1:
            claims = np.stack([tracks[name].claim(foreground, window)[blob] for name in rivals])
            prices = config.price * np.array([areas[name] for name in rivals])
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
def _directions(frame: Frame) -> np.ndarray:
    """The features [row, column, dim] less their mean, at length 1. Only one frame's are kept, as they are large."""
    features = frame.features.float()
    return functional.normalize(features - features.mean(dim=(0, 1)), dim=2).numpy()


def _feature(cover: np.ndarray, frame: Frame) -> np.ndarray:
    mean = np.tensordot(cover, _directions(frame), 2)
    return mean / max(np.linalg.norm(mean), 1e-6)
