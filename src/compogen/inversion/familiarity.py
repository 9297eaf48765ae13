"""Two ways to flag an image: by how badly a decoder explains its worst region, and by its colours and roughness."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from compogen.data.io.images import unpadded_place
from compogen.nn.windows import box_means

REGIONS_ACROSS = 4


def most_surprise(held_out: Tensor, flagged: float) -> float:
    """The surprise that about the share `flagged` of new images exceed, from that of `held_out` images.

    One new image in n + 1 exceeds the largest of n. Where that is too many, the tail is continued as an exponential.
    """
    too_many = 1 / (flagged * (len(held_out) + 1)) if flagged else 0
    if too_many <= 1 or len(held_out) < 2:
        return held_out.quantile(1 - flagged).item()
    top = held_out.topk(max(2, len(held_out) // 4 + 1)).values
    return (top[0] + (top[:-1] - top[-1]).mean() * math.log(too_many)).item()


def worst_region(misfit: Tensor) -> Tensor:
    """For each map [image, 1, H, W], its mean in the worst square of a quarter of its side."""
    side = min(max(1, max(misfit.shape[2:]) // REGIONS_ACROSS), *misfit.shape[2:])
    return box_means(misfit, side, max(1, side // 8)).amax(dim=(1, 2, 3))


# Whether a picture is of the training set's kind at all, judged by its colours and roughness. Surprise cannot say: it
# is bounded, a model that explains its own pictures badly is at that bound already, and a blank frame is easily
# explained. These statistics need no decoder, and hardly change when known parts are recombined.
SIDE = 64  # a picture of twice this or more is shrunk
LAGS = 1, 2, 4, 8
STATISTICS = 3 * (2 + 2 * len(LAGS))
OPPONENTS = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])
GREY_LEVEL = 1 / 255
LEAST_SPREAD = 0.01  # of a statistic, so that one which is constant in training does not flag every rounding error
# The limit is this many times the median distance of `val`. Unlike a high quantile, that needs few pictures.
MARGIN = 2.0


@dataclass(frozen=True)
class Familiarity:
    """A Gaussian over the statistics of training frames, and the Mahalanobis distance at which a frame is unlike them.

    Frames are uint8 [H, W, C].
    """

    mean: np.ndarray
    whitening: np.ndarray
    limit: float

    @classmethod
    def fit(cls, train: Iterable[np.ndarray], held_out: Iterable[np.ndarray], flagged: float) -> Self:
        """At most the share `flagged` of `held_out` is beyond the limit, and usually far less."""
        seen = np.stack([_statistics(frame) for frame in train])
        variances, axes = np.linalg.eigh(np.cov(seen.T, bias=True))
        mean, whitening = seen.mean(axis=0), axes / np.sqrt(variances + LEAST_SPREAD**2)
        usual = cls(mean, whitening, np.inf).distances(held_out)
        return cls(mean, whitening, float(max(MARGIN * np.median(usual), np.quantile(usual, 1 - flagged), 1)))

    def distances(self, frames: Iterable[np.ndarray]) -> np.ndarray:
        return np.array([np.linalg.norm((_statistics(frame) - self.mean) @ self.whitening) for frame in frames])

    def unlike(self, frames: Iterable[np.ndarray]) -> list[bool]:
        return [bool(distance > self.limit) for distance in self.distances(frames)]

    def tensors(self) -> dict[str, Tensor]:
        return {name: torch.tensor(value, dtype=torch.float64) for name, value in vars(self).items()}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> Self:
        mean, whitening = tensors["mean"].reshape(STATISTICS), tensors["whitening"].reshape(STATISTICS, STATISTICS)
        return cls(mean.double().numpy(), whitening.double().numpy(), tensors["limit"].item())


def _statistics(frame: np.ndarray) -> np.ndarray:
    """For brightness and two differences of colour: the mean, the spread, and the usual step at each lag."""
    picture = Image.fromarray(np.ascontiguousarray(frame[unpadded_place(frame)][..., -3:]))
    pixels = np.asarray(picture.reduce(max(1, max(picture.size) // SIDE))) / 255
    colours = np.tensordot(OPPONENTS, pixels, axes=(1, 2))
    found = [colours.mean(axis=(1, 2)), np.log(colours.std(axis=(1, 2)) + GREY_LEVEL)]
    for lag in LAGS:
        moved = colours[:, lag:] - colours[:, :-lag], colours[:, :, lag:] - colours[:, :, :-lag]
        steps = np.abs(np.concatenate([part.reshape(3, -1) for part in moved], axis=1))
        steps = GREY_LEVEL + (steps if steps.size else np.zeros((3, 1)))
        # The two means agree in noise, and differ where there are flat areas and edges.
        found += [np.log(steps.mean(axis=1)), np.log(steps).mean(axis=1)]
    return np.concatenate(found)
