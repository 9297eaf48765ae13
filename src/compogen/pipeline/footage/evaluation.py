"""Scores a run on real video beside its baselines, and stores what its report shows."""

from collections.abc import Sequence

import numpy as np

from compogen.data.store.dataset import Dataset
from compogen.interfaces.footage import CONTRASTIVE, Followed, FootageModel, stretches
from compogen.metrics.separability import FEWEST_PAIRS
from compogen.pipeline.clips.evaluation import NO_DYNAMICS, UNTRAINED, VideoFindings
from compogen.pipeline.footage import codes, films
from compogen.pipeline.footage.masks import BLOCKS, UNLINKED, mask_scores
from compogen.pipeline.footage.positions import STANDING_STILL, ConstantVelocity, Trials
from compogen.pipeline.measures import Findings, split_names
from compogen.pipeline.opening import Job
from compogen.support.errors import counted
from compogen.training.clips import episode_lengths

CONSTANT_VELOCITY = "constant-velocity"
BASELINES = NO_DYNAMICS, CONSTANT_VELOCITY, UNTRAINED, codes.FROZEN, codes.FROZEN_MEAN, BLOCKS, UNLINKED
PHRASES = {NO_DYNAMICS: "assuming that nothing moves", CONSTANT_VELOCITY: "constant velocity"}


def evaluate_footage(job: Job) -> Findings:
    run, dataset, device = job
    model: FootageModel = run.load(None, device)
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
        _score_positions(found, methods[0].name, model, steady, dataset, clips, split)
        _score_codes(found, model, networks, dataset, frames, split)
        if dataset.masks is not None:
            for method, scores in mask_scores(methods[0].name, model, dataset, clips).items():
                found.add(method, split, scores, protocol="whole")
        if split == "id":
            height, width = clips[0].tracks.size
            found.pictures = f"frames of {height} × {width} px"  # noqa: RUF001
            found.galleries.append(films.track_gallery(dataset, clips, model.config.horizon))
            _score_pairs(found, model, networks, dataset, clips)
    found.rows.sort(key=lambda row: list(fields).index(row["method"]))
    found.notes = list(dict.fromkeys(found.notes))
    return found


def _constant_velocity(model: FootageModel, dataset: Dataset) -> tuple[ConstantVelocity, str]:
    """The best on `val`, or on `train` if no track of `val` is long enough, and which of them that was."""
    config = model.config
    for split, most in ("val", config.test_frames), ("train", config.train_frames):
        if clips := [clip.tracks for clip in model.follow(dataset, stretches(dataset, split, most))]:
            trials = Trials.of(clips, config.context, config.horizon)
            if trials.counted.any():
                break
    return trials.best_constant_velocity(), split


def _score_positions(
    found: VideoFindings,
    own: str,
    model: FootageModel,
    steady: tuple[ConstantVelocity, str],
    dataset: Dataset,
    clips: Sequence[Followed],
    split: str,
) -> None:
    trials = Trials.of([clip.tracks for clip in clips], model.config.context, model.config.horizon)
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
    found.film = found.film or films.rollout_film(model, dataset, clips)


def _score_codes(
    found: VideoFindings,
    model: FootageModel,
    networks: codes.Networks,
    dataset: Dataset,
    clips: Sequence[range],
    split: str,
) -> None:
    seen, horizon = model.network.context, model.config.horizon
    sets = codes.candidate_sets([len(clip) for clip in clips], seen + horizon)
    if not sets or (count := len(sets[0])) < 2:
        found.notes.append(f"The {CONTRASTIVE} has no hits, which need two held-out runs of {seen + horizon} frames.")
        return
    rollouts = {
        method: [codes.roll_out(networks[method], latents, starts, horizon) for starts in sets]
        for method, latents in codes.encoded(model, networks, dataset, clips).items()
    }
    rollouts[NO_DYNAMICS] = [one.without_dynamics() for one in rollouts[CONTRASTIVE]]
    scores = {method: codes.ranking_scores(parts) for method, parts in rollouts.items()}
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
    found: VideoFindings, model: FootageModel, networks: codes.Networks, dataset: Dataset, clips: Sequence[Followed]
) -> None:
    scenes, control = (model.scenes(dataset, clips, hollow) for hollow in (False, True))
    if len(scenes) < FEWEST_PAIRS:
        found.notes.append(
            "There is no separability, which needs two moving objects in one held-out frame, and --pairs.scenes of "
            f"{FEWEST_PAIRS} or more."
        )
        return
    for metric, pairs, title in ("separability", scenes, "pairs"), ("separability/control", control, "control pairs"):
        for method, changes in codes.changes(model, networks, pairs, f"encoding {title}").items():
            count, objects, _ = changes.shape
            found.add(method, "id", {metric: codes.separability(changes)}, chance=1 / objects, pairs=count * objects)
    found.notes.append(
        f"Separability is a mean over {codes.PROBES} probes of {count * objects:,} composed pairs, where chance is "
        f"{1 / objects:.3f}. `{codes.FROZEN}` is the whole map of features, and `{codes.FROZEN_MEAN}` their mean."
    )
    found.galleries.append(films.pair_gallery(scenes[0], control[0]))
