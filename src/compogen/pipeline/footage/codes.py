"""Scores the contrastive world model: its predictions, and how separable its code is beside the frozen features."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain, islice

import numpy as np
import torch
from torch import Tensor

from compogen.data.store.dataset import Dataset
from compogen.interfaces.footage import FootageModel, PairedFrames
from compogen.metrics.separability import object_separability
from compogen.nn.world_model import WorldModel
from compogen.pipeline.clips.prediction import Rollouts
from compogen.pipeline.measures import Figures
from compogen.support.progress import progress

FROZEN, FROZEN_MEAN = "frozen-features", "frozen-mean"
PROBES = 5  # on different thirds of the pairs, since there are few
Networks = Mapping[str, WorldModel]  # by method


@torch.no_grad()
def encoded(model: FootageModel, networks: Networks, dataset: Dataset, clips: Sequence[range]) -> dict[str, Tensor]:
    """By method, the codes [frame, 1, dim] of those frames, end to end."""
    codes = defaultdict(list)
    for features in model.features(map(dataset.picture, chain(*clips))):
        for method, network in networks.items():
            codes[method].append(network.encoder(features[None].to(model.device)))
    return {method: torch.cat(parts) for method, parts in codes.items()}


def candidate_sets(lengths: Sequence[int], span: int) -> list[np.ndarray]:
    """First frames of stretches of `span` frames, within clips that lie end to end.

    No two of a set overlap, or one's past could be another's answer. Each set starts a frame later than the last, and
    all are as large, so that their hits compare.
    """
    firsts = np.cumsum([0, *lengths[:-1]])
    clips = [(first, length) for first, length in zip(firsts, lengths, strict=True) if length >= span]
    starts = np.array([first + place for first, length in clips for place in range(0, length - span + 1, span)])
    return [starts + shift for shift in range(min((length % span for _, length in clips), default=-1) + 1)]


@torch.no_grad()
def roll_out(network: WorldModel, codes: Tensor, starts: np.ndarray, horizon: int) -> Rollouts:
    seen = network.context
    true = codes[torch.from_numpy(starts[:, None] + np.arange(seen + horizon))]
    predicted = network.rollout(true[:, :seen], true.new_empty(len(starts), seen - 1 + horizon, 0))
    return Rollouts(true[:, seen - 1 :], torch.cat([true[:, seen - 1 : seen], predicted], dim=1))


def ranking_scores(sets: Sequence[Rollouts]) -> Figures:
    rankings, scores = [rollouts.rankings() for rollouts in sets], {}
    for step in rankings[0]:
        ranks = np.concatenate([ranked[step].ranks for ranked in rankings])
        scores[f"hits@1/{step}"] = float((ranks == 1).mean()), len(ranks)
        scores[f"mrr/{step}"] = float((1 / ranks).mean()), len(ranks)
    return scores


@torch.no_grad()
def changes(
    model: FootageModel, networks: Networks, scenes: Sequence[PairedFrames], title: str
) -> dict[str, np.ndarray]:
    """By method, the absolute change in its code [scene, object, value] (Saanum et al., equation 8)."""
    found, frames = defaultdict(list), 1 + len(scenes[0].after)
    stream = model.features(picture for scene in scenes for picture in (scene.before, *scene.after))
    with progress(title, len(scenes)) as advance:
        while group := list(islice(stream, frames)):
            features = torch.stack(group).to(model.device)
            codes = {method: network.encoder(features).flatten(1) for method, network in networks.items()}
            for method, code in (codes | {FROZEN_MEAN: features.mean(dim=(2, 3))}).items():
                found[method].append((code[1:] - code[0]).abs())
            # The whole map, for a probe that shares its weights between cells: few pairs could not fit each cell's own.
            found[FROZEN].append((features[1:] - features[0]).abs().mean(dim=(2, 3)))
            advance(1)
    return {method: torch.stack(parts).cpu().numpy() for method, parts in found.items()}


def separability(changes: np.ndarray) -> tuple[float, int]:
    """The probe's mean accuracy on changes [scene, object, value], and the pairs on which each probe is scored."""
    scenes, objects, _ = changes.shape
    flat, labels = changes.reshape(scenes * objects, -1), np.tile(np.arange(objects), scenes)
    probes = [object_separability(flat, labels, seed) for seed in range(PROBES)]
    return float(np.mean([probe.accuracy for probe in probes])), probes[0].scored
