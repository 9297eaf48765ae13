"""Open-loop prediction on held-out clips, and its ranking at each horizon."""

import warnings
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from compogen.data.store.dataset import Dataset
from compogen.interfaces.videos import VideoModel
from compogen.metrics.ranking import CollapseWarning, Ranking, rank_predictions
from compogen.training.clips import clip_starts, episode_lengths, read_clips


@dataclass(frozen=True)
class Trials:
    """Held-out clips: `seen` frames are shown, and the `horizon` after them are predicted."""

    starts: np.ndarray
    seen: int
    horizon: int

    def frames(self, step: int) -> np.ndarray:
        """The index of each clip's frame at `step`; step 0 is the last one seen."""
        return self.starts + self.seen - 1 + step


@dataclass(frozen=True)
class Rollouts:
    true: Tensor  # [clip, step, slots, dim], from step 0
    predicted: Tensor  # the same; step 0 is encoded, not predicted

    def without_dynamics(self) -> "Rollouts":
        """The baseline that predicts no change."""
        return Rollouts(self.true, self.true[:, :1].expand_as(self.true))

    def rankings(self) -> dict[int, Ranking]:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", CollapseWarning)  # the report has its own
            steps = range(1, self.true.shape[1])
            return {step: rank_predictions(self.predicted[:, step], self.true[:, step]) for step in steps}


def held_out_trials(model: VideoModel, dataset: Dataset, split: str = "id") -> Trials:
    """One clip from the start of each episode. Too few episodes give further clips, which never overlap."""
    horizon = model.config.horizon
    seen = min(model.network.context, int(episode_lengths(dataset, split).min()) - horizon)
    return Trials(clip_starts(dataset, split, seen + horizon, seen + horizon)[: model.config.candidates], seen, horizon)


@torch.no_grad()
def roll_out(model: VideoModel, dataset: Dataset, trials: Trials) -> Rollouts:
    length = trials.seen + trials.horizon
    at_once = max(1, model.batch // length)
    latents, actions = [], []
    for first in range(0, len(trials.starts), at_once):
        clips = read_clips(dataset, trials.starts[first : first + at_once], length, model.size, model.device)
        latents.append(model.network.encode(clips.frames))
        actions.append(clips.actions)
    true = torch.cat(latents)
    predicted = model.network.rollout(true[:, : trials.seen], torch.cat(actions))
    true = true[:, trials.seen - 1 :]
    return Rollouts(true, torch.cat([true[:, :1], predicted], dim=1))
