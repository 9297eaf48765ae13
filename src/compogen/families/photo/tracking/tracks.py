"""Tracks compete for the figure's pixels, each by where it expects to be and how it looks."""

from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np
from scipy import ndimage
from torch.nn import functional

from compogen.families.photo.tracking.figures import Figure
from compogen.families.photo.tracking.palettes import palette
from compogen.families.photo.tracking.sights import Sight, by_patch, by_pixel

SWERVE = 0.6  # of its size: how far from its course a track may be found
EDGE = 0.1  # of its size: how well it knows its outline
CLAIM = 0.1  # of its shape or of a blob, whichever is smaller, that it must cover to compete for the blob
FEATURE_WEIGHT = 4.0
SHAPE_RATE, LOOK_RATE, VELOCITY_RATE = 0.5, 0.1, 0.3


@dataclass
class Track:
    shape: np.ndarray  # [h, w] from 0 to 1, with the parts that other tracks hide
    velocity: np.ndarray  # (x, y), over the scenery
    colours: np.ndarray
    feature: np.ndarray
    unseen: int = 0  # frames

    @classmethod
    def of(cls, region: np.ndarray, figure: Figure) -> "Track":
        cover = by_patch(region)
        velocity = np.average(figure.sight.drift, (0, 1), cover)
        return cls(region.astype(np.float32), velocity, palette(figure.bins[region]), _feature(cover, figure))

    @property
    def size(self) -> float:
        return float(self.shape.sum()) ** 0.5

    def move(self, shift: np.ndarray) -> None:
        self.shape = cv2.warpAffine(self.shape, np.column_stack([np.eye(2), shift]), self.shape.shape[::-1])

    def coast(self, camera: np.ndarray) -> None:
        """On to the next frame, to which `camera` takes points."""
        moments = cv2.moments(self.shape)
        centre = np.array([moments["m10"], moments["m01"]]) / max(moments["m00"], 1e-6)
        self.move(cv2.perspectiveTransform(centre[None, None], camera)[0, 0] - centre + self.velocity)

    def swerve(self, likely: np.ndarray) -> np.ndarray:
        """The shift (x, y) that best lays its shape over `likely` [h, w], at a price for leaving its course."""
        left, top, width, height = cv2.boundingRect((self.shape > 0.1).view(np.uint8))
        if not width:
            return np.zeros(2)
        reach = round(SWERVE * self.size * (1 + self.unseen / 4) ** 0.5) + 1
        around = np.pad(likely, reach)[top : top + height + 2 * reach, left : left + width + 2 * reach]
        shape = self.shape[top : top + height, left : left + width]
        shifts = np.indices((2 * reach + 1,) * 2)[::-1].reshape(2, -1).T - reach
        fit = cv2.matchTemplate(around, shape / shape.sum(), cv2.TM_CCORR).ravel()
        return shifts[(fit - 0.5 * np.square(shifts / reach).sum(axis=1)).argmax()].astype(float)

    def claim(self, figure: Figure, window: tuple[slice, slice]) -> np.ndarray:
        """The log chance of each pixel in the window, were it this track's."""
        edge = 1 + EDGE * self.size
        shape = self.shape[window]
        away = cv2.distanceTransform((shape < shape.max() / 2).view(np.uint8), cv2.DIST_L2, 3)
        alike = by_pixel(_directions(figure.sight) @ self.feature)[window]
        place = np.log(cv2.GaussianBlur(shape, None, 1) + 0.2) - away / edge
        return place + np.log(self.colours)[figure.bins[window]] + FEATURE_WEIGHT * alike

    def learn(self, region: np.ndarray, figure: Figure, swerve: np.ndarray) -> None:
        """From the pixels that it has won."""
        if not region.any():
            self.unseen += 1
            return
        behind = self.shape * (figure.inside & ~region)
        clear = 1 - float(behind.sum()) / max(self.size**2, 1)
        shown = min(1, int(np.count_nonzero(region)) / max(self.size**2, 1))
        self.velocity = self.velocity + VELOCITY_RATE * shown * swerve / (1 + self.unseen)
        self.shape += SHAPE_RATE * shown * (region + 0.8 * behind - self.shape).astype(np.float32)
        self.shape /= self.shape.max()
        rate = LOOK_RATE * shown * clear**4
        self.colours = self.colours + rate * (palette(figure.bins[region]) - self.colours)
        self.feature = self.feature + 2 * rate * (_feature(by_patch(region), figure) - self.feature)
        self.unseen = 0


@lru_cache(maxsize=1)
def _directions(sight: Sight) -> np.ndarray:
    """The features [row, column, dim] less their mean, at length 1. Only one frame's are kept, as they are large."""
    features = sight.features.float()
    return functional.normalize(features - features.mean(dim=(0, 1)), dim=2).numpy()


def _feature(cover: np.ndarray, figure: Figure) -> np.ndarray:
    mean = np.tensordot(cover, _directions(figure.sight), 2)
    return mean / max(np.linalg.norm(mean), 1e-6)


def compete(tracks: dict[int, Track], figure: Figure, camera: np.ndarray) -> tuple[np.ndarray, dict[int, np.ndarray]]:
    """Move the tracks on to this frame. Gives its labels [h, w], 0 on unexpected blobs, and their swerves."""
    labels = np.zeros(figure.inside.shape, dtype=np.int32)
    for track in tracks.values():
        track.coast(camera)
    expected = sum(track.shape for track in tracks.values())
    usual = palette(figure.bins[figure.inside])
    swerves = {}
    for name, track in tracks.items():
        likely = (2 * track.colours / (track.colours + usual)).clip(max=1)[figure.bins] * figure.inside
        swerves[name] = track.swerve(likely * (1 - 0.5 * (expected - track.shape).clip(max=1)))
        track.move(swerves[name])
    blobs = ndimage.label(figure.inside, np.ones((3, 3)))[0]
    areas = {name: track.size**2 for name, track in tracks.items()}
    for number, window in enumerate(ndimage.find_objects(blobs), start=1):
        blob = blobs[window] == number
        rivals = [n for n, t in tracks.items() if t.shape[window][blob].sum() > CLAIM * min(areas[n], blob.sum())]
        if len(rivals) > 1:
            claims = [cv2.GaussianBlur(tracks[name].claim(figure, window), None, 1) for name in rivals]
            labels[window][blob] = np.take(rivals, np.argmax(claims, axis=0))[blob]
        elif rivals:
            labels[window][blob] = rivals[0]
    return labels, swerves
