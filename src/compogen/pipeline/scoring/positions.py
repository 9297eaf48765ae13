"""How far forecasts fall from where the tracks went, and the baselines that need no learning."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from compogen.interfaces.forecasts import Paths, TrackTable
from compogen.pipeline.scoring.measures import Figures, known_means


class ConstantVelocity(NamedTuple):
    """Carries on the motion of the last `window` frames."""

    window: int
    fitted: bool  # along their least-squares line, and not the one through the first and the last

    def __call__(self, seen: np.ndarray, horizon: int) -> np.ndarray:
        """Centres [row, horizon, 2] after boxes [row, context, 4]. An object that was seen once stays."""
        centres, times = seen[:, -self.window :, :2], np.arange(1 - self.window, 1)
        used = ~np.isnan(centres[..., 0])
        if not self.fitted:
            used &= (used.cumsum(axis=1) == 1) | (times == 0)
        weights, centres = used / used.sum(axis=1, keepdims=True), np.nan_to_num(centres)
        middle = weights @ times
        lags = times - middle[:, None]
        spread = (weights * lags**2).sum(axis=1, keepdims=True)
        velocity = np.einsum("rt,rtd->rd", weights * lags, centres) / np.where(spread > 0, spread, 1)
        ahead = np.arange(1, horizon + 1) - middle[:, None]
        return np.einsum("rt,rtd->rd", weights, centres)[:, None] + ahead[..., None] * velocity[:, None]


STANDING_STILL = ConstantVelocity(1, False)


@dataclass(frozen=True)
class PathTrials:
    """Every object in every frame of some clips. Those seen for the first time have no motion to go by."""

    paths: Paths
    objects: np.ndarray  # [row], the same for the rows of one track

    @classmethod
    def of(cls, clips: Sequence[TrackTable], context: int, horizon: int) -> Self:
        seen, future = map(np.concatenate, zip(*(clip.paths(context, horizon) for clip in clips), strict=True))
        future[np.isnan(seen[:, :-1, 0]).all(axis=1)] = np.nan
        owners = np.concatenate([clip.numbers * len(clips) + number for number, clip in enumerate(clips)])
        return cls(Paths(seen, future), owners)

    @property
    def horizon(self) -> int:
        return self.paths.future.shape[1]

    @property
    def counted(self) -> np.ndarray:
        """The rows whose object is seen again at the horizon."""
        return ~np.isnan(self.paths.future[:, -1, 0])

    def errors(self, predicted: np.ndarray) -> np.ndarray:
        """Distances [row, step] in pixels, which are NaN where there is nothing to compare with."""
        return np.linalg.norm(predicted[..., :2] - self.paths.future[..., :2], axis=2)

    def scores(self, predicted: np.ndarray) -> Figures:
        steps = enumerate(self.errors(predicted).T, start=1)
        return known_means({f"position-error/{step}": errors for step, errors in steps})

    def lead(self, predicted: np.ndarray, rival: np.ndarray) -> tuple[float, float]:
        """How much nearer it ends than the rival, and the standard error. A track's rows overlap, so it is one draw."""
        gains = (self.errors(rival) - self.errors(predicted))[self.counted, -1]
        tracks, members = np.unique(self.objects[self.counted], return_inverse=True)
        sums = np.bincount(members, gains - gains.mean())
        return float(gains.mean()), float(np.sqrt(sums @ sums * len(tracks) / max(1, len(tracks) - 1)) / len(gains))

    def best_constant_velocity(self) -> ConstantVelocity:
        """Of every window that a model's context allows."""
        seen = self.paths.seen
        choices = [ConstantVelocity(size, fit) for size in range(2, seen.shape[1] + 1) for fit in (False, True)]
        return min(choices, key=lambda one: self.errors(one(seen, self.horizon))[self.counted, -1].sum())
