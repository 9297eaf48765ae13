"""The steps of a job, which are the same for every family: configure, fit and score."""

from collections.abc import Callable

import numpy as np

from compogen.backbones.hub_files import at_revisions
from compogen.data.splits.combinations import coverage
from compogen.data.splits.scorable import LEFT_OUT
from compogen.data.store.dataset import Dataset, sample
from compogen.interfaces.model import Request, Settings, Variant
from compogen.pipeline.opening import Job, ModelRun, started
from compogen.pipeline.scoring.measures import Findings
from compogen.pipeline.scoring.photos import score_photos
from compogen.pipeline.scoring.real_videos import score_real_videos
from compogen.pipeline.scoring.small_images import score_small_images
from compogen.pipeline.scoring.small_videos import score_small_videos
from compogen.registry import family_of, presets
from compogen.runs.folder import BASELINE, Row, Stage
from compogen.runs.report_content import Grid, ReportContent
from compogen.runs.settings import RunConfig, flatten
from compogen.support.errors import CompogenError, counted, unknown_name
from compogen.support.processes import by_first
from compogen.support.progress import say
from compogen.training.loop import weighing

MOST_COUNTED = 500


def configure(preset: str | None, dataset: Dataset, seed: int, steps: int | None, settings: Settings) -> RunConfig:
    asked = {name.replace("-", "_"): value for name, value in flatten(settings).items()}
    suited = {name: one for name, one in presets(preset or "").items() if one.takes_video == dataset.is_video}
    if not preset:
        preset = next(name for name, family in suited.items() if family.default_preset(dataset) == name)
        known = flatten(suited[preset].preset_config(preset).model_dump())
        if foreign := asked.keys() - known.keys():
            hint = f"They are those of {preset}, which suits this data. Choose another model with --preset."
            raise CompogenError(f"{unknown_name('setting', min(foreign), known)} {hint}")
    if preset not in suited:
        raise unknown_name(f"preset for {'videos' if dataset.is_video else 'images'}", preset, suited)
    request = Request(preset, dataset, seed, steps, asked)
    config = suited[preset].configure(request)
    if config.kind != suited[preset].kind:
        raise CompogenError("`kind` is not a setting. Choose the model with --preset.")
    with weighing():
        config = family_of(config).complete(config, request)
    if not dataset.is_video and (slots := getattr(config, "slots", None)):
        _warn_of_too_few(slots, dataset)
    return config


def _warn_of_too_few(slots: int, dataset: Dataset) -> None:
    """Masks set no model up, but they show a mismatch. Photographs often have more small objects than slots."""
    train = sample(dataset.splits["train"], MOST_COUNTED)
    if dataset.annotations is not None:
        counts, tolerated = dataset.annotations.counts[train], 0.5
    elif dataset.masks is not None:
        counts, tolerated = np.array([np.count_nonzero(np.unique(dataset.masks[row])) for row in train]), 0
    else:
        return
    if (share := (counts >= slots).mean()) > tolerated:
        usual = int(np.quantile(counts, 1 - tolerated, method="higher"))
        say(
            f"Warning: {slots} slots hold {counted(slots - 1, 'object')} and the background, and {share:.0%} of the "
            f"training images have more, up to {counts.max()}. Some must share a slot. Try --slots {usual + 1}."
        )


# By what a family sees. Each is told whether the published methods are wanted.
SCORERS: dict[str, Callable[[Job, bool], Findings]] = {
    "photos": lambda job, _: score_photos(job),
    "small images": score_small_images,
    "small videos": lambda job, _: by_first(score_small_videos, job),
    "real videos": lambda job, _: by_first(score_real_videos, job),
}


def fit(job: Job, stage: Stage) -> None:
    run = job.run
    if stage != "train" and (reason := run.family.refusal(run.config, stage)):
        raise CompogenError(f"{run.path} cannot be replayed. {reason}")
    with weighing():
        model = run.untrained(job.device)
    model.remember_pictures()
    is_done = by_first(run.has, stage)
    if not by_first(run.has_work):  # otherwise the stage has first to find that these are the weights it began with
        by_first(run.write_revisions)
    with at_revisions(run.revisions):
        model.run_stage(stage, job.dataset, run)
    if not is_done:
        by_first(run.write_revisions)


def learn(job: Job, steps: int | None) -> None:
    """Train the run's model, replay it if it can be, and train any supervised baseline beside it."""
    run, dataset, device = job
    if replays := run.family.refusal(run.config, "replay") is None:
        by_first(run.promise, "replay")
    fit(job, "train")
    if replays:
        fit(job, "replay")
    if dataset.labels is None or not (baseline := run.family.baseline(run.config)):
        return
    path, (preset, settings) = run.path / BASELINE, baseline
    is_begun = by_first((path / "config.yaml").exists)
    config = ModelRun(path).config if is_begun else configure(preset, dataset, run.config.seed, steps, settings)
    with started(path, config, dataset, device) as inner:
        fit(inner, "train")


def score(job: Job, variant: Variant) -> list[Row]:
    """Also stores the rows, and what the report shows."""
    if variant not in job.run.family.variants:
        say(f"The preset {job.run.config.preset} has no {variant} search, so its usual methods are scored.")
    found, grid = SCORERS[job.run.family.sees](job, variant == "published"), coverage(job.dataset)
    found.warnings[:0] = filter(None, [job.dataset.why_no_score])
    found.notes += [f"{job.dataset.note} {LEFT_OUT} lists them."] * bool(job.dataset.left_out)
    shown = {name: value for name, value in vars(found).items() if name in ReportContent.model_fields}
    sizes = {split: len(indices) for split, indices in job.dataset.splits.items()}
    content = ReportContent(sizes=sizes, coverage=Grid.of(grid) if grid else None, **shown)
    by_first(content.write, job.run.path)
    by_first(job.run.write_results, found.rows)
    return found.rows
