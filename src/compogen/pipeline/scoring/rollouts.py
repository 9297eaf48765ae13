"""What a model of small videos predicts and draws for held-out clips."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from compogen.data.store.dataset import Dataset
from compogen.interfaces.videos import VideoModel
from compogen.metrics.ranking import CollapseWarning, Ranking, rank_predictions
from compogen.metrics.reconstruction import mse
from compogen.metrics.segmentation import foreground_ari
from compogen.nn.protocols import Decoded
from compogen.pipeline.scoring.measures import Figures, known_means
from compogen.report.colours import paint_masks
from compogen.runs.report_content import Gallery, Strip
from compogen.training.clips import MOST_FRAMES, Clips, clip_starts, episode_lengths, read_clips, sample_frames
from compogen.training.frames import frame_tensor, to_frames, to_labels

Measures = Mapping[str, Callable[[Tensor, Tensor], np.ndarray]]
SHOWN = 6
FILM_FRAMES = 11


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


def redraw(model: VideoModel, clips: Clips) -> Decoded:
    """The last frame of each clip, by the path that the decoder was trained on."""
    network = model.network
    assert network.decoder is not None
    if clips.frames.shape[1] == 1:
        return network.decoder(network.encoder(clips.frames[:, 0]))
    return network.decoder(network.predict(network.encode(clips.frames[:, :-1]), clips.actions)[:, -1])


def _sampled_clips(model: VideoModel, dataset: Dataset, split: str, most: int = MOST_FRAMES) -> Iterator[Clips]:
    length = min(model.lead_in + 1, int(episode_lengths(dataset, split).max()))
    starts, at_once = sample_frames(dataset, split, most, length), max(SHOWN, model.batch // length)
    for first in range(0, len(starts), at_once):
        yield read_clips(dataset, starts[first : first + at_once], length, model.size, model.device)


@torch.no_grad()
def reconstruction_scores(
    model: VideoModel, dataset: Dataset, draw: Callable[[Clips], Decoded], measures: Measures, split: str
) -> Figures:
    found = defaultdict(list)
    for clips in _sampled_clips(model, dataset, split):
        (values, masks, _), images = draw(clips), clips.frames[:, -1]
        indices = clips.starts.cpu().numpy() + clips.frames.shape[1] - 1
        for name, measure in measures.items():
            found[name].append(measure(values.clamp(0, 1), images))
        if masks is not None and dataset.masks is not None:
            found["fg-ari"].append(foreground_ari(to_labels(masks, dataset.resolution), dataset.masks[indices]))
    return known_means({name: np.concatenate(parts) for name, parts in found.items()})


@torch.no_grad()
def rollout_error(model: VideoModel, dataset: Dataset, trials: Trials, rollouts: Rollouts) -> Figures:
    """The error of the frame decoded from the last predicted latent."""
    truths = model.frames(dataset, trials.frames(trials.horizon))
    errors = [
        mse(model.network.decode(latents)[:, 0].clamp(0, 1), images)
        for latents, (_, images) in zip(rollouts.predicted[:, -1:].split(model.batch), truths, strict=True)
    ]
    return {f"mse/{trials.horizon}": (float(np.concatenate(errors).mean()), len(trials.starts))}


def _pictures(images: Tensor) -> np.ndarray:
    return to_frames(images[:, -3:])  # of stacked pictures, the latest


def _truth(model: VideoModel, dataset: Dataset, indices: np.ndarray) -> np.ndarray:
    return np.stack([to_frames(frame_tensor(dataset.frames[clip], model.size, model.device)) for clip in indices])


def rollout_film(model: VideoModel, dataset: Dataset, trials: Trials, rollouts: Rollouts) -> Gallery:
    steps = range(trials.horizon + 1)
    captions = [f"step {step}" if step else "last frame seen" for step in steps]
    truth = _truth(model, dataset, np.stack([trials.frames(step)[:SHOWN] for step in steps], axis=1))
    strips = [
        Strip.reel("truth", truth, captions),
        Strip.reel("predicted", model.decode(rollouts.predicted[:SHOWN]), captions),
    ]
    text = "The first held-out clips, decoded from latents predicted in open loop. No frame is seen after the start."
    return Gallery(title="Roll-out", text=text, strips=strips)


def reconstruction_film(model: VideoModel, dataset: Dataset) -> Gallery:
    length = min(FILM_FRAMES, int(episode_lengths(dataset, "id").max()))
    truth = _truth(model, dataset, clip_starts(dataset, "id", length, length)[:SHOWN, None] + np.arange(length))
    captions = [f"frame {time}" for time in range(length)]
    strips = [Strip.reel("truth", truth, captions), Strip.reel("decoded", model.decode(model.encode(truth)), captions)]
    text = "This model has no dynamics, so each frame of the first held-out clips is encoded and decoded by itself."
    return Gallery(title="Reconstructed clips", text=text, strips=strips)


@torch.no_grad()
def reconstruction_gallery(model: VideoModel, dataset: Dataset, split: str) -> Gallery:
    (clips,) = _sampled_clips(model, dataset, split, SHOWN)
    (values, masks, _), images = redraw(model, clips), clips.frames[:, -1]
    strips = [Strip.of("frame", _pictures(images)), Strip.of("decoded", _pictures(values))]
    if masks is not None:
        strips.append(Strip.of("slots", paint_masks(masks.cpu().numpy())))
    title = "Reconstructions of unseen combinations" if split == "ood" else "Reconstructions"
    return Gallery(title=title, text="Held-out frames, drawn at random.", strips=strips)


def ranking_scores(sets: Sequence[Rollouts]) -> Figures:
    rankings, scores = [rollouts.rankings() for rollouts in sets], {}
    for step in rankings[0]:
        ranks = np.concatenate([ranked[step].ranks for ranked in rankings])
        scores[f"hits@1/{step}"] = float((ranks == 1).mean()), len(ranks)
        scores[f"mrr/{step}"] = float((1 / ranks).mean()), len(ranks)
    return scores
