"""Scores a run on small videos beside its baselines: its predictions, its reconstructions and probes of its code."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from compogen.data.store.dataset import ABSENT, Dataset, Pairs
from compogen.interfaces.model import Fields
from compogen.interfaces.videos import VideoModel
from compogen.metrics.codes import (
    CollapseWarning,
    Similarity,
    code_changes,
    has_collapsed,
    rank_predictions,
    transition_similarity,
)
from compogen.metrics.probes import FEWEST_PAIRS, object_separability, recoverability
from compogen.metrics.reconstruction import SMALLEST_LPIPS_SIDE, lpips, lpips_network, mse, psnr, ssim
from compogen.metrics.segmentation import foreground_ari
from compogen.nn.protocols import Decoded
from compogen.nn.world_model import WorldModel
from compogen.pipeline.opening import Job
from compogen.pipeline.scoring.measures import Figures, Findings, as_rows, known_means, split_names
from compogen.report.figures import paint_masks
from compogen.runs.report_content import Gallery, Heatmap, Strip
from compogen.support.errors import CompogenError, counted
from compogen.training.frames import (
    MOST_FRAMES,
    Clips,
    clip_starts,
    episode_lengths,
    frame_tensor,
    read_clips,
    sample_frames,
    to_frames,
    to_labels,
)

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

    @classmethod
    @torch.no_grad()
    def of(cls, network: WorldModel, codes: Tensor, actions: Tensor, seen: int) -> "Rollouts":
        """From the `codes` [clip, time, slots, dim], of which the network is shown the first `seen`."""
        true = codes[:, seen - 1 :]
        return cls(true, torch.cat([true[:, :1], network.rollout(codes[:, :seen], actions)], dim=1))

    def without_dynamics(self) -> "Rollouts":
        """The baseline that predicts no change."""
        return Rollouts(self.true, self.true[:, :1].expand_as(self.true))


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
    return Rollouts.of(model.network, torch.cat(latents), torch.cat(actions), trials.seen)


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


def _truth(model: VideoModel, dataset: Dataset, indices: np.ndarray) -> np.ndarray:
    return np.stack([to_frames(frame_tensor(dataset.frames[clip], model.size, model.device)) for clip in indices])


def rollout_film(model: VideoModel, dataset: Dataset, trials: Trials, rollouts: Rollouts) -> Gallery:
    steps = range(trials.horizon + 1)
    captions = [f"step {step}" if step else "last frame seen" for step in steps]
    truth = _truth(model, dataset, np.stack([trials.frames(step)[:SHOWN] for step in steps], axis=1))
    predicted = model.decode(rollouts.predicted[:SHOWN])
    strips = [Strip.reel("truth", truth, captions), Strip.reel("predicted", predicted, captions)]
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
    # Of stacked pictures, the latest is shown.
    strips = [Strip.of("frame", to_frames(images[:, -3:])), Strip.of("decoded", to_frames(values[:, -3:]))]
    if masks is not None:
        strips.append(Strip.of("slots", paint_masks(masks.cpu().numpy())))
    title = "Reconstructions of unseen combinations" if split == "ood" else "Reconstructions"
    return Gallery(title=title, text="Held-out frames, drawn at random.", strips=strips)


def ranking_scores(sets: Sequence[Rollouts]) -> Figures:
    scores = {}
    for step in range(1, sets[0].true.shape[1]):
        with warnings.catch_warnings(action="ignore", category=CollapseWarning):  # the report has its own
            ranks = np.concatenate([rank_predictions(one.predicted[:, step], one.true[:, step]).ranks for one in sets])
        scores[f"hits@1/{step}"] = float((ranks == 1).mean()), len(ranks)
        scores[f"mrr/{step}"] = float((1 / ranks).mean()), len(ranks)
    return scores


BASELINES = UNTRAINED, NO_DYNAMICS, MEAN_FRAME = "untrained", "no-dynamics", "mean-frame"
WITHOUT_DYNAMICS = NO_DYNAMICS, MEAN_FRAME
Models = dict[str, VideoModel]  # by method; the run's own comes first
MOST_PAIRS, MOST_UNSEEN = 3000, 500
COMPARED = 300  # transitions in a similarity matrix, as in Saanum et al.'s figure 6
PREFIX, WORST = "recoverability/object/", "recoverability/worst"
PLACE = "x", "y", "row", "column"  # names of states. Without any of them, all states are read.
FITTED_FRAMES = 2000
MISSING, HELD = 0.5, 0.75


@dataclass(kw_only=True)
class VideoFindings(Findings):
    fields: dict[str, Fields]  # by method
    splits: dict[str, str]

    def add(self, method: str, split: str, scores: Figures, **protocol: Any) -> None:
        self.rows += as_rows(method, self.splits[split], scores, self.fields[method] | protocol)


def score_small_videos(job: Job) -> Findings:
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
        found.film = found.film or rollout_film(model, dataset, trials, rollouts[own])
        for method in [name for name in rollouts if name != UNTRAINED]:
            errors = rollout_error(models.get(method, model), dataset, trials, rollouts[method])
            found.add(method, split, errors, frames_seen=trials.seen, resolution=list(model.size))
    if count < 2:
        found.notes.append("Only one clip is held out, and hits need two or more to choose between. Add videos.")
        return

    last_hits = {}
    for method, rollout in rollouts.items():
        found.add(method, split, scores := ranking_scores([rollout]), candidates=count, frames_seen=trials.seen)
        last_hits[method] = scores[f"hits@1/{trials.horizon}"][0]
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
    draws: dict[str, Any] = {method: partial(redraw, one) for method, one in models.items()}
    draws[MEAN_FRAME] = lambda clips: Decoded(mean.expand_as(clips.frames[:, -1]))
    if model.lead_in:
        found.notes.append("Each frame is decoded from its predicted code, since the decoder is trained on no other.")
    for split in found.splits:
        for method, draw in draws.items():
            scores = reconstruction_scores(model, dataset, draw, measures, split)
            found.add(method, split, scores, resolution=list(model.size))
        found.galleries.append(reconstruction_gallery(model, dataset, split))
    found.film = found.film or reconstruction_film(model, dataset)


def _score_states(found: VideoFindings, models: Models, dataset: Dataset) -> None:
    scores = {method: recoverabilities(model, dataset) for method, model in models.items()}
    for method, figures in scores.items():
        found.add(method, "id", figures)
    if last := [figures for method, figures in scores.items() if method != UNTRAINED][-1]:
        found.warnings += filter(None, [missing_objects(last)])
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
    pairs, end = dataset.pairs, chosen.max() + 1
    objects = np.asarray(pairs.objects[chosen])
    for method, model in models.items():
        changes = code_changes(pairs.before[:end], pairs.after[:end], model.encode)[chosen]
        beyond = (code_changes(unseen.before, unseen.after, model.encode), unseen.objects) if unseen else None
        probe = object_separability(changes, objects, unseen=beyond)
        protocol = {"l1_strength": probe.strength, "pairs": len(chosen)}
        found.add(method, "id", {"separability": (probe.accuracy, probe.scored)}, chance=probe.chance, **protocol)
        if unseen and probe.unseen_accuracy is not None:
            count = len(unseen.objects)
            chance = int(np.bincount(unseen.objects).max()) / count
            found.add(method, "ood", {"separability": (probe.unseen_accuracy, count)}, chance=chance, **protocol)
        for by, similarity in similarities(changes, pairs, chosen).items():
            scores = {f"similarity/same-{by}": (similarity.within, len(similarity.groups))}
            found.add(method, "id", scores, between=similarity.between)
            if method == next(iter(models)):
                found.heatmaps.append(heatmap(by, similarity, model.data.properties))
    found.notes.append(f"Separability is scored on {probe.scored:,} pairs, where chance is {probe.chance:.3f}.")
    if unseen:
        found.notes.append(f"The same probe is scored on {len(unseen.objects):,} steps that show unseen combinations.")


def usable_pairs(dataset: Dataset) -> np.ndarray:
    """The pairs whose frames differ, of the objects that have enough of them; none unless that is two objects."""
    if dataset.pairs is None:
        return np.arange(0)
    pairs = dataset.pairs
    count = min(MOST_PAIRS, len(pairs.objects))
    changed = np.flatnonzero([not np.array_equal(pairs.before[index], pairs.after[index]) for index in range(count)])
    objects, counts = np.unique(pairs.objects[changed], return_counts=True)
    common = objects[counts >= FEWEST_PAIRS]
    return changed[np.isin(pairs.objects[changed], common)] if len(common) > 1 else np.arange(0)


def unseen_pairs(dataset: Dataset) -> Pairs | None:
    """The first visible steps of the `ood` episodes, where each action is known to change one object."""
    kinds = dataset.manifest["properties"].get("actions_per_object")
    if not kinds or dataset.actions is None:
        return None
    frames = dataset.frames
    visible = (at for at in clip_starts(dataset, "ood", 2) if not np.array_equal(frames[at], frames[at + 1]))
    steps = np.fromiter(islice(visible, MOST_UNSEEN), dtype=np.int64)
    return Pairs(frames[steps], frames[steps + 1], *np.divmod(dataset.actions[steps], kinds)) if len(steps) else None


def similarities(changes: np.ndarray, pairs: Pairs, chosen: np.ndarray) -> dict[str, Similarity]:
    """By object, and by action where every pair says which it was."""
    groups = {"object": pairs.objects[chosen[:COMPARED]], "action": pairs.actions[chosen[:COMPARED]]}
    return {
        by: transition_similarity(changes[:COMPARED], labels)
        for by, labels in groups.items()
        if ABSENT not in labels and 1 < len(np.unique(labels)) < len(labels)
    }


def heatmap(by: str, similarity: Similarity, properties: dict[str, Any]) -> Heatmap:
    names = properties.get("object_names" if by == "object" else "change_names", [])
    groups, sizes = np.unique(similarity.groups, return_counts=True)
    labels = [str(names[group]) if group < len(names) else f"{by} {group}" for group in groups]
    title = f"by {by}: {similarity.within:.2f} within, {similarity.between:.2f} between"
    return Heatmap.of(title, similarity.matrix, labels, sizes.tolist())


def recoverabilities(model: VideoModel, dataset: Dataset) -> Figures:
    """Fitted on frames of `train`, and scored on those of `id`."""
    assert dataset.states is not None
    properties, (_, objects, values) = dataset.manifest["properties"], dataset.states.shape
    kinds, names = properties.get("state_names", []), properties.get("object_names", [])
    axes = [axis for axis, kind in enumerate(kinds[:values]) if kind in PLACE] or list(range(values))
    samples = np.sort(sample_frames(dataset, "train", FITTED_FRAMES)), np.sort(sample_frames(dataset, "id"))
    parts = [(model.codes(dataset, at).flatten(1).cpu().numpy(), dataset.states[at]) for at in samples]
    scores = {}
    for number in range(objects):
        arrays = []
        for codes, states in parts:
            own = states[:, number]
            shown = np.isfinite(own).all(axis=1) & (own[:, kinds.index("present")] > 0 if "present" in kinds else True)
            arrays += [codes[shown], own[shown][:, axes]]
        if np.isfinite(score := recoverability(*arrays)):
            scores[f"{PREFIX}{names[number] if len(set(names)) == objects else number + 1}"] = score, len(arrays[-1])
    return scores and {WORST: min(scores.values())} | scores


def missing_objects(scores: Figures) -> str | None:
    """A warning, unless the probe reads no object at all, as where slots or objects have no fixed order."""
    each = {name.removeprefix(PREFIX): value for name, (value, _) in scores.items() if name != WORST}
    missing = [f"{name} ({value:.2f})" for name, value in each.items() if value < MISSING]
    if not missing or max(each.values()) < HELD:
        return None
    return (
        f"The code leaves out an object, whatever its other scores say. A linear probe reads one's place with an R² of "
        f"{max(each.values()):.2f}, and hardly that of {', '.join(missing)}. Train for longer, or try --preset cswm."
    )
