"""Scores a video run beside its baselines, and stores what its report shows."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from compogen.data.store.dataset import Dataset
from compogen.interfaces.model import Fields
from compogen.interfaces.videos import VideoModel
from compogen.metrics.codes import code_changes
from compogen.metrics.ranking import has_collapsed
from compogen.metrics.reconstruction import SMALLEST_LPIPS_SIDE, lpips, lpips_network, mse, psnr, ssim
from compogen.metrics.separability import FEWEST_PAIRS, object_separability
from compogen.nn.protocols import Decoded
from compogen.pipeline.clips import decoding, recovering
from compogen.pipeline.clips.prediction import held_out_trials, roll_out
from compogen.pipeline.clips.probing import heatmap, pair_changes, similarities, unseen_pairs, usable_pairs
from compogen.pipeline.measures import Figures, Findings, as_rows, split_names
from compogen.pipeline.opening import Job
from compogen.support.errors import CompogenError, counted
from compogen.training.clips import episode_lengths, sample_frames

BASELINES = UNTRAINED, NO_DYNAMICS, MEAN_FRAME = "untrained", "no-dynamics", "mean-frame"
WITHOUT_DYNAMICS = NO_DYNAMICS, MEAN_FRAME
Models = dict[str, VideoModel]  # by method; the run's own comes first


@dataclass(kw_only=True)
class VideoFindings(Findings):
    fields: dict[str, Fields]  # by method
    splits: dict[str, str]

    def add(self, method: str, split: str, scores: Figures, **protocol: Any) -> None:
        self.rows += as_rows(method, self.splits[split], scores, self.fields[method] | protocol)


def evaluate_clips(job: Job) -> Findings:
    run, dataset, device = job
    methods, untrained = run.methods(False), run.untrained(device)
    models: Models = {method.name: run.load(method.stage, device) for method in methods} | {UNTRAINED: untrained}
    for method in methods:
        if method.search:
            models[method.name].use_search()
    model, fields = models[methods[0].name], {method.name: untrained.fields(method) for method in methods}
    fields |= dict.fromkeys(WITHOUT_DYNAMICS, model.fields(None) | {"dynamics": None})
    found = VideoFindings(fields=fields | {UNTRAINED: model.fields(None)}, splits=split_names(dataset))
    if short := int((episode_lengths(dataset, "train") < model.clip_length).sum()):
        found.notes.append(f"Training left out {counted(short, 'episode')} of under {model.clip_length} frames.")
    sample = sample_frames(dataset, "train", model.batch)
    if len(sample) > 1 and has_collapsed(model.encode(dataset.frames[sample])):
        found.warnings.append(
            "The model has collapsed: it gives every frame the same code. Check that the frames differ, "
            "or lower --training.learning_rate."
        )

    if not len(dataset.splits["id"]):
        found.notes.append("No episode is held out, so neither prediction nor reconstruction is scored.")
    else:
        if model.has_dynamics:
            for split in found.splits:
                _score_prediction(found, models, dataset, split)
        else:
            found.notes.append(f"The {methods[0].name} model has no dynamics, so there are no hits.")
        if model.network.decoder is not None:
            _score_reconstruction(found, models, dataset)
        if dataset.states is not None:
            _score_states(found, models, dataset)
    _score_pairs(found, models, dataset)

    found.rows.sort(key=lambda row: row["method"] in BASELINES)
    found.notes = list(dict.fromkeys(found.notes))
    return found


def _score_prediction(found: VideoFindings, models: Models, dataset: Dataset, split: str) -> None:
    own, model = next(iter(models.items()))
    trials = held_out_trials(model, dataset, split)
    rollouts = {method: roll_out(one, dataset, trials) for method, one in models.items()}
    rollouts |= {NO_DYNAMICS: rollouts[own].without_dynamics(), UNTRAINED: rollouts.pop(UNTRAINED)}
    count = len(trials.starts)
    if model.network.decoder is not None:
        found.film = found.film or decoding.rollout_film(model, dataset, trials, rollouts[own])
        for method in [name for name in rollouts if name != UNTRAINED]:
            errors = decoding.rollout_error(models.get(method, model), dataset, trials, rollouts[method])
            found.add(method, split, errors, frames_seen=trials.seen, resolution=list(model.size))
    if count < 2:
        found.notes.append("Only one clip is held out, and hits need two or more to choose between. Add videos.")
        return

    last_hits = {}
    for method, rollout in rollouts.items():
        for step, ranked in rollout.rankings().items():
            scores = {f"hits@1/{step}": (ranked.hits(), count), f"mrr/{step}": (ranked.mrr, count)}
            found.add(method, split, scores, candidates=count, frames_seen=trials.seen)
            last_hits[method] = ranked.hits()
    fewer = f" That is easier than among {model.config.candidates:,}." if count < model.config.candidates else ""
    found.notes.append(f"Each prediction is ranked among {count:,} candidates, with ties counted against it.{fewer}")
    if split == "id" and last_hits[own] <= last_hits[NO_DYNAMICS]:
        found.warnings.append(
            f"At step {trials.horizon} the dynamics score no more hits than predicting no change "
            f"({last_hits[own]:.3f} against {last_hits[NO_DYNAMICS]:.3f}), so they may not have learned. "
            "Train for more steps, or hold out more videos."
        )


def _score_reconstruction(found: VideoFindings, models: Models, dataset: Dataset) -> None:
    model = next(iter(models.values()))
    measures: dict[str, Any] = {"mse": mse, "psnr": psnr, "ssim": ssim}
    if min(model.size) < SMALLEST_LPIPS_SIDE:
        found.notes.append(f"There is no LPIPS, which needs frames of {SMALLEST_LPIPS_SIDE} px or more.")
    else:
        try:
            measures["lpips"] = partial(lpips, network=lpips_network())
        except CompogenError as error:
            found.notes.append(f"There is no LPIPS score. {error}")
    mean = model.mean_frame(dataset)
    draws: dict[str, Any] = {method: partial(decoding.redraw, one) for method, one in models.items()}
    draws[MEAN_FRAME] = lambda clips: Decoded(mean.expand_as(clips.frames[:, -1]))
    if model.lead_in:
        found.notes.append("Each frame is decoded from its predicted code, since the decoder is trained on no other.")
    for split in found.splits:
        for method, draw in draws.items():
            scores = decoding.reconstruction_scores(model, dataset, draw, measures, split)
            found.add(method, split, scores, resolution=list(model.size))
        found.galleries.append(decoding.reconstruction_gallery(model, dataset, split))
    found.film = found.film or decoding.reconstruction_film(model, dataset)


def _score_states(found: VideoFindings, models: Models, dataset: Dataset) -> None:
    scores = {method: recovering.recoverabilities(model, dataset) for method, model in models.items()}
    for method, figures in scores.items():
        found.add(method, "id", figures)
    if last := [figures for method, figures in scores.items() if method != UNTRAINED][-1]:
        found.warnings += filter(None, [recovering.missing_objects(last)])
        found.notes.append(
            "Recoverability is the R² of a linear probe for an object's place. It is low for all objects where they, "
            "or the slots, have no fixed order."
        )


def _score_pairs(found: VideoFindings, models: Models, dataset: Dataset) -> None:
    chosen, unseen = usable_pairs(dataset), unseen_pairs(dataset)
    if dataset.pairs is None or not len(chosen):
        lacks = "no pairs of frames in which one object changes"
        if dataset.pairs is not None:
            lacks = f"fewer than two objects with {FEWEST_PAIRS} pairs or more whose frames differ"
        found.notes.append(f"There is no separability: the data has {lacks}. Supply them with `data import --pairs`.")
        return
    objects = np.asarray(dataset.pairs.objects[chosen])
    for method, model in models.items():
        changes = pair_changes(model, dataset, chosen)
        beyond = (code_changes(unseen.before, unseen.after, model.encode), unseen.objects) if unseen else None
        probe = object_separability(changes, objects, unseen=beyond)
        protocol = {"l1_strength": probe.strength, "pairs": len(chosen)}
        found.add(method, "id", {"separability": (probe.accuracy, probe.scored)}, chance=probe.chance, **protocol)
        if unseen and probe.unseen_accuracy is not None:
            count, commonest = len(unseen.objects), int(np.bincount(unseen.objects).max())
            found.add(
                method, "ood", {"separability": (probe.unseen_accuracy, count)}, chance=commonest / count, **protocol
            )
        for by, similarity in similarities(changes, dataset, chosen).items():
            scores = {f"similarity/same-{by}": (similarity.within, len(similarity.groups))}
            found.add(method, "id", scores, between=similarity.between)
            if method == next(iter(models)):
                found.heatmaps.append(heatmap(by, similarity, model.data.properties))
    found.notes.append(f"Separability is scored on {probe.scored:,} pairs, where chance is {probe.chance:.3f}.")
    if unseen:
        found.notes.append(f"The same probe is scored on {len(unseen.objects):,} steps that show unseen combinations.")
