"""Scores a run on real video beside its baselines: its forecasts, its tracks, and the world model's code."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple, Self

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from compogen.data.io.images import pad_to_fit
from compogen.data.io.overlays import at_side, overlay
from compogen.data.store.annotations import Annotation
from compogen.data.store.dataset import Dataset
from compogen.interfaces.forecasts import Paths, TrackTable
from compogen.interfaces.real_videos import (
    CONTRASTIVE,
    Followed,
    PairedFrames,
    RealVideoModel,
    paired_scenes,
    rolled_out,
    stretches,
)
from compogen.metrics.probes import FEWEST_PAIRS, object_separability
from compogen.metrics.segmentation import VideoTally, fixed_blocks, unlinked
from compogen.nn.world_model import WorldModel
from compogen.pipeline.opening import Job
from compogen.pipeline.scoring.measures import Figures, Findings, known_means, split_names
from compogen.pipeline.scoring.small_videos import NO_DYNAMICS, UNTRAINED, Rollouts, VideoFindings, ranking_scores
from compogen.runs.report_content import Gallery, Strip
from compogen.support.errors import counted
from compogen.support.progress import progress
from compogen.support.threads import in_threads
from compogen.training.frames import episode_lengths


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


CONSTANT_VELOCITY = "constant-velocity"
PHRASES = {NO_DYNAMICS: "assuming that nothing moves", CONSTANT_VELOCITY: "constant velocity"}
FROZEN, FROZEN_MEAN = "frozen-features", "frozen-mean"
PROBES = 5  # on different thirds of the pairs, since there are few
Tuned = tuple[ConstantVelocity, str]  # with the split that chose it
Networks = Mapping[str, WorldModel]  # by method
BLOCKS, UNLINKED = "blocks", "unlinked"
BASELINES = NO_DYNAMICS, CONSTANT_VELOCITY, UNTRAINED, FROZEN, FROZEN_MEAN, BLOCKS, UNLINKED
METRICS = "video-mbo", "video-fg-ari"
FILM_SIDE, GALLERY_SIDE = 420, 240
FILMED, SHOWN = 2, 5
RING = 5  # its radius in pixels


def score_real_videos(job: Job) -> Findings:
    run, dataset, device = job
    model: RealVideoModel = run.load(None, device)
    model.remember_pictures()
    methods = run.methods(False)
    fields = {method.name: model.fields(method) for method in methods} | dict.fromkeys(BASELINES, model.fields(None))
    found = VideoFindings(fields=fields, splits=split_names(dataset), notes=list(model.notes))
    if not len(dataset.splits["id"]):
        found.notes.append("No episode is held out, so nothing is scored.")
        return found

    networks = {CONTRASTIVE: model.network, UNTRAINED: run.untrained(device).network}
    steady = _constant_velocity(model, dataset)
    for split, name in found.splits.items():
        frames = stretches(dataset, split, model.config.test_frames)
        if (scored := sum(map(len, frames))) < (held_out := episode_lengths(dataset, split).sum()):
            found.notes.append(f"{scored:,} of the {held_out:,} frames in {name} are scored. --test-frames sets that.")
        clips = model.follow(dataset, frames)
        _score_positions(found, model, steady, dataset, clips, split)
        _score_codes(found, model, networks, dataset, frames, split)
        if dataset.masks is not None:
            for method, scores in mask_scores(methods[0].name, model, dataset, clips).items():
                found.add(method, split, scores, protocol="whole")
        if split == "id":
            height, width = clips[0].tracks.size
            found.pictures = f"frames of {height} × {width} px"  # noqa: RUF001
            found.galleries.append(track_gallery(dataset, clips, model.config.horizon))
            _score_pairs(found, model, networks, dataset, clips)
    found.rows.sort(key=lambda row: list(fields).index(row["method"]))
    found.notes = list(dict.fromkeys(found.notes))
    return found


def _constant_velocity(model: RealVideoModel, dataset: Dataset) -> Tuned:
    """The best on `val`, or on `train` if no track of `val` is long enough."""
    config = model.config
    for split, most in ("val", config.test_frames), ("train", config.train_frames):
        if clips := [clip.tracks for clip in model.follow(dataset, stretches(dataset, split, most))]:
            trials = PathTrials.of(clips, config.context, config.horizon)
            if trials.counted.any():
                break
    return trials.best_constant_velocity(), split


def _score_positions(
    found: VideoFindings, model: RealVideoModel, steady: Tuned, dataset: Dataset, clips: Sequence[Followed], split: str
) -> None:
    own = next(iter(found.fields))  # the run's own method comes first
    trials = PathTrials.of([clip.tracks for clip in clips], model.config.context, model.config.horizon)
    horizon, seen, (rule, chosen_on) = trials.horizon, trials.paths.seen, steady
    if not trials.counted.any():
        found.warnings.append(
            f"No object of {found.splits[split]} was followed for {horizon + 2} frames, so no forecast is scored. "
            "Look at the tracks in the report, then lower --horizon or hold out more video."
        )
        return
    predicted = {
        own: np.concatenate([model.ahead(clip.tracks) for clip in clips]),
        NO_DYNAMICS: STANDING_STILL(seen, horizon),
        CONSTANT_VELOCITY: rule(seen, horizon),
    }
    tracks = len(np.unique(trials.objects[trials.counted]))
    for method, centres in predicted.items():
        settings = rule._asdict() | {"chosen_on": chosen_on} if method == CONSTANT_VELOCITY else {}
        found.add(method, split, trials.scores(centres), truth="own tracks", tracks=tracks, **settings)
    errors = {method: trials.errors(centres)[trials.counted, -1].mean() for method, centres in predicted.items()}
    for rival, phrase in PHRASES.items():
        lead, noise = trials.lead(predicted[own], predicted[rival])
        if lead <= noise:
            verdict = f"do not beat {phrase}" if lead <= 0 else f"lead {phrase} by less than a standard error"
            found.warnings.append(
                f"The dynamics {verdict} on {found.splits[split]}: after {counted(horizon, 'frame')} they are "
                f"{errors[own]:.1f} px off, against {errors[rival]:.1f}. Look at the tracks in the report, then train "
                "on more video."
            )
    found.notes.append(
        "Positions are those of the model's own tracks, and not ground truth, so the tracker's mistakes count against "
        f"every forecast. Constant velocity draws on the last {rule.window} frames, which did best on {chosen_on}."
    )
    found.film = found.film or rollout_film(model, dataset, clips)


def _score_codes(
    found: VideoFindings,
    model: RealVideoModel,
    networks: Networks,
    dataset: Dataset,
    clips: Sequence[range],
    split: str,
) -> None:
    seen, horizon = model.network.context, model.config.horizon
    sets = candidate_sets([len(clip) for clip in clips], seen + horizon)
    if not sets or (count := len(sets[0])) < 2:
        found.notes.append(f"The {CONTRASTIVE} has no hits, which need two held-out runs of {seen + horizon} frames.")
        return
    rollouts = {
        method: [roll_out(networks[method], latents, starts, horizon) for starts in sets]
        for method, latents in encoded(model, networks, dataset, clips).items()
    }
    rollouts[NO_DYNAMICS] = [one.without_dynamics() for one in rollouts[CONTRASTIVE]]
    scores = {method: ranking_scores(parts) for method, parts in rollouts.items()}
    for method, figures in scores.items():
        found.add(method, split, figures, candidates=count, frames_seen=seen)
    found.notes.append(
        f"The {CONTRASTIVE} is the contrastive world model of Saanum et al. on the same frozen features. Each of its "
        f"predictions is ranked among {count:,} candidates, with ties counted against it."
    )
    own, still = (
        np.mean([scores[method][f"hits@1/{step + 1}"][0] for step in range(horizon)])
        for method in (CONTRASTIVE, NO_DYNAMICS)
    )
    if split == "id" and own <= still:
        found.warnings.append(
            f"On average over the steps, the {CONTRASTIVE} scores no more hits than predicting no change in its code "
            f"({own:.3f} against {still:.3f}). It needs more video than the tracked dynamics do."
        )


def _score_pairs(
    found: VideoFindings, model: RealVideoModel, networks: Networks, dataset: Dataset, clips: Sequence[Followed]
) -> None:
    asked = model.config.pairs
    scenes, control = (paired_scenes(dataset, clips, asked.scenes, asked.objects, hollow) for hollow in (False, True))
    if len(scenes) < FEWEST_PAIRS:
        found.notes.append(
            "There is no separability, which needs two moving objects in one held-out frame, and --pairs.scenes of "
            f"{FEWEST_PAIRS} or more."
        )
        return
    for metric, pairs, title in ("separability", scenes, "pairs"), ("separability/control", control, "control pairs"):
        for method, changes in code_changes(model, networks, pairs, f"encoding {title}").items():
            count, objects, _ = changes.shape
            found.add(method, "id", {metric: separability(changes)}, chance=1 / objects, pairs=count * objects)
    found.notes.append(
        f"Separability is a mean over {PROBES} probes of {count * objects:,} composed pairs, where chance is "
        f"{1 / objects:.3f}. `{FROZEN}` is the whole map of features, and `{FROZEN_MEAN}` their mean."
    )
    found.galleries.append(pair_gallery(scenes[0], control[0]))


@torch.no_grad()
def encoded(model: RealVideoModel, networks: Networks, dataset: Dataset, clips: Sequence[range]) -> dict[str, Tensor]:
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


def roll_out(network: WorldModel, codes: Tensor, starts: np.ndarray, horizon: int) -> Rollouts:
    length = network.context + horizon
    clips = codes[torch.from_numpy(starts[:, None] + np.arange(length))]
    return Rollouts.of(network, clips, clips.new_empty(len(starts), length - 1, 0), network.context)


@torch.no_grad()
def code_changes(
    model: RealVideoModel, networks: Networks, scenes: Sequence[PairedFrames], title: str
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


def _truth(annotation: Annotation | None) -> np.ndarray:
    assert annotation is not None
    numbers = np.array(annotation.numbers, np.int64)[:, None, None]
    return np.where(annotation.void | annotation.crowd, -1, (annotation.instances * numbers).max(axis=0, initial=0))


def mask_scores(own: str, model: RealVideoModel, dataset: Dataset, clips: Sequence[Followed]) -> dict[str, Figures]:
    """By method, as means over the clips."""
    scores = defaultdict(list)
    with progress("scoring masks", sum(len(clip.frames) for clip in clips)) as advance:
        for clip in clips:
            tallies = {method: VideoTally() for method in (own, BLOCKS, UNLINKED)}
            blocks = fixed_blocks(clip.tracks.size, model.config.slots) + 1
            for at, alone in enumerate(in_threads(model.unlinked, map(dataset.picture, clip.frames))):
                truth = _truth(dataset.annotation(clip.frames[at]))
                for tally, mask in zip(tallies.values(), (clip.numbered(at), blocks, unlinked(alone)), strict=True):
                    tally.add(mask, truth)
                advance(1)
            for method, tally in tallies.items():
                scores[method].append(tally.scores())
    return {
        method: known_means({name: np.array([one[name] for one in found]) for name in METRICS})
        for method, found in scores.items()
    }


def _tiles(pictures: Iterable[Image.Image], like: Image.Image, side: int) -> np.ndarray:
    """All of one shape, since clips may differ."""
    width, height = at_side(like, side).size
    return np.array([pad_to_fit(one, (height, width), Image.Resampling.BICUBIC, (255, 255, 255)) for one in pictures])


def _ringed(picture: Image.Image, centres: np.ndarray) -> Image.Image:
    small = at_side(picture, FILM_SIDE)
    for x, y in centres[~np.isnan(centres[:, 0])] * small.width / picture.width:
        ImageDraw.Draw(small).ellipse((x - RING, y - RING, x + RING, y + RING), outline="yellow", width=2)
    return small


def rollout_film(model: RealVideoModel, dataset: Dataset, clips: Sequence[Followed]) -> Gallery:
    """From evenly spaced frames that have objects, a past and a future. There must be one."""
    context, horizon = model.config.context, model.config.horizon
    starts = [
        (clip, at) for clip in clips for at in np.unique(clip.tracks.frames) if 0 < at < len(clip.frames) - horizon
    ]
    starts = [(clip, at) for clip, at in starts if at >= context - 1] or starts
    chosen = [starts[(2 * number + 1) * len(starts) // (2 * FILMED)] for number in range(min(FILMED, len(starts)))]
    like, truths, guesses = dataset.picture(chosen[0][0].frames[0]), [], []
    for clip, at in chosen:
        rows = clip.tracks.rows(at)
        true = [dataset.picture(frame) for frame in clip.frames[at : at + horizon + 1]]
        drawn = [true[0], *rolled_out(true[0], clip.masks[at], model.ahead(clip.tracks)[rows])]
        centres = np.concatenate(clip.tracks.paths(1, horizon), axis=1)[rows, :, :2].swapaxes(0, 1)
        truths.append(_tiles(map(_ringed, true, centres), like, FILM_SIDE))
        guesses.append(_tiles(map(_ringed, drawn, centres), like, FILM_SIDE))
    captions = ["last frame seen", *(f"step {step}" for step in range(1, horizon + 1))]
    strips = [Strip.reel("truth", np.stack(truths), captions), Strip.reel("predicted", np.stack(guesses), captions)]
    text = (
        "The objects of the last frame seen are cut out, and pasted where the model expects them. Rings mark where "
        "their tracks went. An object that enters later is not foreseen."
    )
    return Gallery(title="Roll-out", text=text, strips=strips)


def track_gallery(dataset: Dataset, clips: Sequence[Followed], horizon: int) -> Gallery:
    clip = max(clips, key=lambda one: len(one.frames))
    step = max(1, min(horizon, (len(clip.frames) - 1) // (SHOWN - 1)))
    shown = range(len(clip.frames))[::step][:SHOWN]
    pictures = [overlay(at_side(dataset.picture(clip.frames[at]), GALLERY_SIDE), clip.masks[at]) for at in shown]
    strip = Strip.of("tracks", np.array(pictures), [f"frame {at}" for at in shown])
    text = "The start of a held-out clip. Position errors mean something only if each object keeps its colour."
    return Gallery(title="Tracks", text=text, strips=[strip])


def pair_gallery(scene: PairedFrames, control: PairedFrames) -> Gallery:
    captions = ["before", *(f"object {number + 1} moved" for number in range(len(scene.after)))][:SHOWN]
    strips = [
        Strip.of(label, _tiles([one.before, *one.after][:SHOWN], one.before, GALLERY_SIDE), captions)
        for label, one in (("pairs", scene), ("control", control))
    ]
    text = (
        "Tracked objects are pasted at random places on a held-out frame, and one is moved. The control has the same "
        "outlines and moves, filled with the ground that each object was cut from, so only pasting can be read there."
    )
    return Gallery(title="Pairs for separability", text=text, strips=strips)
