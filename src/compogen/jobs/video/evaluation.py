"""Scores a video run beside its baselines, and stores what its report shows."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch

from compogen.data.dataset import Dataset
from compogen.jobs.video import decoding
from compogen.jobs.video.prediction import held_out_trials, roll_out
from compogen.jobs.video.probing import heatmap, pair_changes, similarities, usable_pairs
from compogen.metrics.ranking import has_collapsed
from compogen.metrics.reconstruction import SMALLEST_LPIPS_SIDE, lpips, lpips_network, mse, psnr, ssim
from compogen.metrics.separability import FEWEST_PAIRS, object_separability
from compogen.models.protocols import Decoded
from compogen.runs.exhibits import Exhibits, Gallery, Heatmap
from compogen.runs.folder import Row, Run
from compogen.runs.video_config import VideoConfig
from compogen.runs.video_model import VideoModel
from compogen.support.errors import CompogenError
from compogen.training.clips import episode_lengths

UNTRAINED, NO_DYNAMICS, MEAN_FRAME = "untrained", "no-dynamics", "mean-frame"


@dataclass
class Findings:
    config: VideoConfig
    rows: list[Row] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    galleries: list[Gallery] = field(default_factory=list)
    heatmaps: list[Heatmap] = field(default_factory=list)
    film: Gallery | None = None

    def add(self, method: str, scores: decoding.Scores, **protocol: Any) -> None:
        config = self.config
        own = method == config.method
        decoders = {"ae": "transposed", "seq-ae": "transposed", "slot-attention": "broadcast"}
        shared = {
            "decoder": "slot-decoder" if config.frozen else decoders.get(config.method),
            "dynamics": config.dynamics.kind if config.has_dynamics and method in (config.method, UNTRAINED) else None,
            "variant": config.variant if own else None,
            "preset": config.preset,
            "seed": config.seed,
        }
        for metric, (value, count) in scores.items():
            row = {"method": method, "split": "test", "metric": metric, "value": value, "n": count}
            self.rows.append(row | shared | protocol)


def evaluate_video(run: Run[VideoConfig], dataset: Dataset, device: torch.device) -> list[Row]:
    config, found = run.config, Findings(run.config)
    model, untrained = VideoModel.from_run(run, device), VideoModel(run, device)
    if short := int((episode_lengths(dataset, "train") < config.clip_length).sum()):
        found.notes.append(f"{short} training episodes of under {config.clip_length} frames were not trained on.")
    sample = decoding.sample_frames(dataset, "train", model.batch)
    if len(sample) > 1 and has_collapsed(model.encode(dataset.frames[sample])):
        found.warnings.append(
            "The model has collapsed: it gives every frame the same code. Check that the frames differ, "
            "or lower --training.learning_rate."
        )

    if not len(dataset.splits["id"]):
        found.notes.append("No episode is held out, so neither prediction nor reconstruction is scored.")
    else:
        if config.has_dynamics:
            _score_prediction(found, model, untrained, dataset)
        else:
            found.notes.append(f"The {config.method} model has no dynamics, so there are no hits.")
        if model.network.decoder is not None:
            _score_reconstruction(found, model, untrained, dataset)
    _score_pairs(found, model, untrained, dataset)

    rows = sorted(found.rows, key=lambda row: row["method"] != config.method)
    sizes = {split: len(indices) for split, indices in dataset.splits.items()}
    shown = {name: getattr(found, name) for name in ("warnings", "notes", "galleries", "heatmaps", "film")}
    Exhibits(sizes=sizes, **shown).write(run.path)
    run.write_results(rows)
    return rows


def _score_prediction(found: Findings, model: VideoModel, untrained: VideoModel, dataset: Dataset) -> None:
    trials, own = held_out_trials(model, dataset), model.config.method
    count, learned = len(trials.starts), roll_out(model, dataset, trials)
    rollouts = {own: learned, NO_DYNAMICS: learned.without_dynamics(), UNTRAINED: roll_out(untrained, dataset, trials)}
    if model.network.decoder is not None:
        found.film = decoding.rollout_film(model, dataset, trials, learned)
        for method in own, NO_DYNAMICS:
            errors = decoding.rollout_error(model, dataset, trials, rollouts[method])
            found.add(method, errors, frames_seen=trials.seen, resolution=list(model.size))
    if count < 2:
        found.notes.append("Only one clip is held out, and hits need two or more to choose between. Add videos.")
        return

    last_hits = {}
    for method, rollout in rollouts.items():
        for step, ranked in rollout.rankings().items():
            scores = {f"hits@1/{step}": (ranked.hits(), count), f"mrr/{step}": (ranked.mrr, count)}
            found.add(method, scores, candidates=count, frames_seen=trials.seen)
            last_hits[method] = ranked.hits()
    fewer = f" That is easier than among {model.config.candidates:,}." if count < model.config.candidates else ""
    found.notes.append(f"Each prediction is ranked among {count:,} candidates, with ties counted against it.{fewer}")
    if last_hits[own] <= last_hits[NO_DYNAMICS]:
        found.warnings.append(
            f"At step {trials.horizon} the dynamics score no more hits than predicting no change "
            f"({last_hits[own]:.3f} against {last_hits[NO_DYNAMICS]:.3f}), so they may not have learned. "
            "Train for more steps, or hold out more videos."
        )


def _score_reconstruction(found: Findings, model: VideoModel, untrained: VideoModel, dataset: Dataset) -> None:
    measures: dict[str, Any] = {"mse": mse, "psnr": psnr, "ssim": ssim}
    if min(model.size) < SMALLEST_LPIPS_SIDE:
        found.notes.append(f"There is no LPIPS, which needs frames of {SMALLEST_LPIPS_SIDE} px or more.")
    else:
        try:
            measures["lpips"] = partial(lpips, network=lpips_network())
        except CompogenError as error:
            found.notes.append(f"There is no LPIPS score. {error}")
    mean = decoding.mean_frame(model, dataset)
    draws: dict[str, Any] = {
        model.config.method: partial(decoding.autoencode, model),
        UNTRAINED: partial(decoding.autoencode, untrained),
        MEAN_FRAME: lambda images: Decoded(mean.expand_as(images)),
    }
    for method, draw in draws.items():
        found.add(method, decoding.reconstruction_scores(model, dataset, draw, measures), resolution=list(model.size))
    found.galleries.append(decoding.reconstruction_gallery(model, dataset))
    found.film = found.film or decoding.reconstruction_film(model, dataset)


def _score_pairs(found: Findings, model: VideoModel, untrained: VideoModel, dataset: Dataset) -> None:
    chosen = usable_pairs(dataset)
    if dataset.pairs is None or not len(chosen):
        lacks = "no pairs of frames in which one object changes"
        if dataset.pairs is not None:
            lacks = f"fewer than two objects with {FEWEST_PAIRS} pairs or more whose frames differ"
        found.notes.append(f"There is no separability: the data has {lacks}. Supply them with `data import --pairs`.")
        return
    objects = np.asarray(dataset.pairs.objects[chosen])
    for method, encoder in (model.config.method, model), (UNTRAINED, untrained):
        changes = pair_changes(encoder, dataset, chosen)
        probe = object_separability(changes, objects)
        scores = {"separability": (probe.accuracy, probe.scored)}
        found.add(method, scores, chance=probe.chance, l1_strength=probe.strength, pairs=len(chosen))
        for by, similarity in similarities(changes, dataset, chosen).items():
            count = len(similarity.groups)
            found.add(method, {f"similarity/same-{by}": (similarity.within, count)}, between=similarity.between)
            if encoder is model:
                found.heatmaps.append(heatmap(by, similarity, model.data.properties))
    found.notes.append(f"Separability is scored on {probe.scored:,} pairs, where chance is {probe.chance:.3f}.")
