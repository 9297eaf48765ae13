"""The public functions behind the commands. Each resumes where an earlier call stopped."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from compogen.data.dataset import Dataset
from compogen.jobs.alignment import Alignment, align_models
from compogen.jobs.images.evaluation import evaluate_images
from compogen.jobs.images.exporting import export_images
from compogen.jobs.images.fitting import REPLAY_STAGES, replay_stage, train_stage
from compogen.jobs.images.learning import learn_images
from compogen.jobs.video.evaluation import evaluate_video
from compogen.jobs.video.exporting import export_video
from compogen.jobs.video.fitting import train_video
from compogen.report.audit_page import write_audit_report
from compogen.report.page import write_report
from compogen.runs.audit_config import AuditConfig
from compogen.runs.folder import DEMO_DATA, Row, Run, refuse_foreign, run_with_model, start_run
from compogen.runs.image_model import ImageModel, Stage, Variant
from compogen.runs.presets import image_config
from compogen.runs.video_config import VideoConfig
from compogen.runs.video_model import VideoModel
from compogen.runs.video_presets import video_config
from compogen.support.errors import CompogenError, unknown_name
from compogen.support.files import PathLike
from compogen.training.devices import choose_device
from compogen.worlds import make

Settings = Mapping[str, Any] | None


def _open(data: PathLike | Dataset) -> Dataset:
    dataset = data if isinstance(data, Dataset) else Dataset(data)
    if not len(dataset.splits["train"]):
        raise CompogenError(f"{dataset.path} has nothing in `train`. Split it with `compogen data split`.")
    return dataset


def _config(preset: str | None, dataset: Dataset, seed: int, steps: int | None, settings: Settings) -> Any:
    if dataset.is_video:
        return video_config(preset or "cwm", dataset, seed, steps, settings or {})
    return image_config(preset or "layered", dataset, seed, steps, settings or {})


def learn(
    data: PathLike | Dataset,
    out: PathLike,
    *,
    preset: str | None = None,
    seed: int = 0,
    steps: int | None = None,
    settings: Settings = None,
    device: str = "auto",
) -> list[Row]:
    """Train, repair, score and report, and return the rows of `results.json`.

    `settings` changes any config field by its dotted name, such as `{"loss.kl": 1e-4}`.
    """
    dataset, chosen = _open(data), choose_device(device)
    with start_run(out, _config(preset, dataset, seed, steps, settings), dataset) as run:
        if dataset.is_video:
            train_video(run, dataset, chosen)
        else:
            learn_images(run, dataset, steps, chosen)
        return evaluate(out, data=dataset.path, device=device)


def demo(
    out: PathLike,
    *,
    world: str = "creatures",
    preset: str | None = None,
    seed: int = 0,
    steps: int | None = None,
    settings: Settings = None,
    device: str = "auto",
) -> list[Row]:
    """Make a built-in world inside `out`, then `learn` from it."""
    choose_device(device)
    refuse_foreign(Path(out))
    data = Path(out) / DEMO_DATA
    if not data.exists() and not (Path(out) / "config.yaml").exists():
        make(world, data, seed=seed)
    made = Dataset(data).manifest["provenance"] if data.exists() else {}
    if (made.get("world"), made.get("seed")) != (world, seed):
        raise CompogenError(
            f"{out} holds something other than a demo of {world} with seed {seed}. Choose another --out."
        )
    return learn(data, out, preset=preset, seed=seed, steps=steps, settings=settings, device=device)


def train(
    preset: str,
    data: PathLike | Dataset,
    out: PathLike,
    *,
    seed: int = 0,
    steps: int | None = None,
    settings: Settings = None,
    device: str = "auto",
) -> None:
    """Train one preset on the `train` split."""
    dataset, chosen = _open(data), choose_device(device)
    with start_run(out, _config(preset, dataset, seed, steps, settings), dataset) as run:
        (train_video if dataset.is_video else train_stage)(run, dataset, chosen)


def _check_variant(variant: str) -> None:
    if variant not in REPLAY_STAGES:
        raise unknown_name("variant", variant, REPLAY_STAGES)


def replay_run(run: PathLike, *, variant: Variant = "ours", data: PathLike | None = None, device: str = "auto") -> None:
    """Retrain a copy of the run's encoder by replay. The first encoder is kept."""
    _check_variant(variant)
    opened = run_with_model(run)
    with opened.locked():
        replay_stage(opened, opened.dataset(data), variant, choose_device(device))


def evaluate(
    run: PathLike, *, variant: Variant = "ours", data: PathLike | None = None, device: str = "auto"
) -> list[Row]:
    """Score the run, write `results.json` and `report.html`, and return the rows.

    With `variant="published"`, paper G's own search is scored beside ours. `data` says where the dataset has moved to.
    """
    _check_variant(variant)
    opened = run_with_model(run)
    with opened.locked():
        if isinstance(opened.config, VideoConfig):
            rows = evaluate_video(opened, opened.dataset(data), choose_device(device))
        else:
            rows = evaluate_images(opened, opened.dataset(data), variant == "published", choose_device(device))
        write_report(opened)
    return rows


def load(run: PathLike, *, stage: Stage | None = None, device: str = "auto") -> ImageModel | VideoModel:
    """The run's model: after replay if that has run, or after the `stage` named. The dataset is not needed."""
    opened = run_with_model(run)
    if isinstance(opened.config, VideoConfig) and stage in (None, "train"):
        return VideoModel.from_run(opened, choose_device(device))
    return ImageModel.from_run(opened, stage, choose_device(device))


def align(first: PathLike, second: PathLike, *, data: PathLike | None = None, device: str = "auto") -> Alignment:
    """RSA and CKA between the codes of two runs, on held-out frames of `data`, or else of the first run's dataset."""
    dataset = Run(first).dataset() if data is None else Dataset(data)
    return align_models(load(first, device=device), load(second, device=device), dataset)


def export(
    run: PathLike,
    out: PathLike,
    *,
    split: str | None = None,
    search: bool = False,
    data: PathLike | None = None,
    device: str = "auto",
) -> None:
    """Write `slots.npy`, `masks.npy` and their `indices.npy` in the run's dataset to the new folder `out`."""
    model, dataset = load(run, device=device), Run(run).dataset(data)
    if isinstance(model, VideoModel):
        export_video(model, dataset, Path(out), split, search)
    else:
        export_images(model, dataset, Path(out), split, search)


def make_report(run: PathLike) -> Path:
    """Write `report.html` again from what the run stored, and return its path."""
    opened: Run[Any] = Run(run)
    with opened.locked():
        if isinstance(opened.config, AuditConfig):
            return write_audit_report([opened], opened.path / "report.html")
        return write_report(opened)
