"""The steps of a job, which are the same for every family."""

from collections.abc import Callable

from compogen.backbones.hub_files import at_revisions
from compogen.data.splits.coverage import coverage
from compogen.data.splits.scorable import LEFT_OUT
from compogen.interfaces.model import Variant
from compogen.pipeline.configuring import configure
from compogen.pipeline.opening import Job, ModelRun, started
from compogen.pipeline.scoring.measures import Findings
from compogen.pipeline.scoring.photos import score_photos
from compogen.pipeline.scoring.real_videos import score_real_videos
from compogen.pipeline.scoring.small_images import score_small_images
from compogen.pipeline.scoring.small_videos import score_small_videos
from compogen.runs.folder import BASELINE
from compogen.runs.report_content import Grid, ReportContent
from compogen.runs.stages import Row, Stage
from compogen.support.errors import CompogenError
from compogen.support.processes import by_first
from compogen.support.progress import say
from compogen.training.footprint import weighing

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
