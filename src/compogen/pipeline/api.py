"""The public functions behind the commands. Each resumes where an earlier call stopped."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from compogen.data.splits.scorable import scorable
from compogen.data.store.dataset import Dataset
from compogen.interfaces.model import REPLAY_STAGES, Variant
from compogen.pipeline import stages
from compogen.pipeline.opening import Job, ModelRun, held, started
from compogen.pipeline.predicting import Alignment, align_models, export_arrays
from compogen.report.classifier_report import RECORDS, write_classifier_report
from compogen.report.encoder_report import write_audit_report
from compogen.report.page import write_report
from compogen.runs.folder import DEMO_DATA, Row, Run, Stage, refuse_foreign
from compogen.support.devices import choose_device
from compogen.support.errors import CompogenError, plain_arguments
from compogen.support.files import PathLike
from compogen.support.processes import by_first, together
from compogen.support.progress import say
from compogen.worlds import make

Settings = Mapping[str, Any] | None


@contextmanager
def _started(
    preset: str | None,
    data: PathLike | Dataset,
    out: PathLike,
    seed: int,
    steps: int | None,
    settings: Settings,
    device: str,
) -> Iterator[Job]:
    with together(device) as own_device:
        dataset = scorable(data)
        if not len(dataset.splits["train"]):
            raise CompogenError(f"{dataset.path} has nothing in `train`. Split it with `compogen data split`.")
        if not dataset.is_video and not len(dataset.splits["val"]):  # an import of a few images leaves it so
            say(f"Warning: {dataset.path} has nothing in `val`, so thresholds and checks use `train`. Add images.")
        chosen = choose_device(own_device)
        config = stages.configure(preset, dataset, seed, steps, settings or {})
        with started(out, config, dataset, chosen) as job:
            yield job


@contextmanager
def _reopened(run: PathLike, data: PathLike | Dataset | None, device: str) -> Iterator[Job]:
    with together(device) as own_device:
        opened = ModelRun(run)
        job = Job(opened, scorable(opened.dataset(data)), choose_device(own_device))
        with held(opened.locked(), opened.config, job.dataset):
            by_first(job.dataset.list_left_out, opened.path)
            yield job


def _score(job: Job, variant: Variant, protocol: str | None = None) -> list[Row]:
    job.dataset.protocol = protocol or job.run.data.properties.get("protocol", "whole")
    rows = stages.score(job, variant)
    by_first(write_report, job.run)
    return rows


@plain_arguments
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
    """Train, replay, score and report.

    Args:
        data: A dataset, or its folder.
        out: The run folder. The same call resumes it, and one with other settings is refused.
        preset: The model; by default the one that suits the data.
        seed: Seeds the weights and the batches.
        steps: Training steps, in place of the preset's. Later stages are shortened or lengthened alike.
        settings: Changes to the preset by dotted name, such as `{"training.learning_rate": 1e-3}`.
        device: auto, cpu, cuda or mps.

    Returns:
        The rows of `results.json`, each with at least `method`, `split`, `metric`, `value` and `n`.

    Example:
        >>> rows = compogen.learn("data/pets", "runs/pets", settings={"slots": 4})
        >>> {row["method"]: row["value"] for row in rows if row["metric"] == "mbo"}
    """
    with _started(preset, data, out, seed, steps, settings, device) as job:
        stages.learn(job, steps)
        return _score(job, "ours")


@plain_arguments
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
    """Make a built-in `world` inside `out`, then `learn` from it, with the same arguments and result.

    Example:
        >>> rows = compogen.demo("runs/cubes", world="cubes")
    """
    with together(device) as own_device:
        choose_device(own_device)
        data = by_first(_demo_data, Path(out), world, seed)
    return learn(data, out, preset=preset, seed=seed, steps=steps, settings=settings, device=device)


def _demo_data(out: Path, world: str, seed: int) -> Path:
    refuse_foreign(out)
    data = out / DEMO_DATA
    if not data.exists() and not (out / "config.yaml").exists():
        make(world, data, seed=seed)
    made = Dataset(data).manifest["provenance"] if data.exists() else {}
    if (made.get("world"), made.get("seed")) != (world, seed):
        raise CompogenError(
            f"{out} holds something other than a demo of {world} with seed {seed}. Choose another --out."
        )
    return data


@plain_arguments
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
    """The first step of `learn`, with the same arguments: train one preset on the `train` split.

    Example:
        >>> compogen.train("cross-attention", "data/scenes", "runs/vae")
    """
    with _started(preset, data, out, seed, steps, settings, device) as job:
        stages.fit(job, "train")


@plain_arguments
def replay_run(
    run: PathLike, *, variant: Variant = "ours", data: PathLike | Dataset | None = None, device: str = "auto"
) -> None:
    """Retrain a copy of a run's encoder on recombined scenes. The first encoder is kept.

    Args:
        run: A trained run.
        variant: Our replay, or the `published` one of Brady et al.
        data: Where the run's dataset is, if it has moved.
        device: auto, cpu, cuda or mps.

    Example:
        >>> compogen.replay_run("runs/vae", variant="published")
    """
    with _reopened(run, data, device) as job:
        stages.fit(job, REPLAY_STAGES[variant])


@plain_arguments
def evaluate(
    run: PathLike,
    *,
    variant: Variant = "ours",
    data: PathLike | Dataset | None = None,
    device: str = "auto",
    protocol: Literal["whole", "spot"] | None = None,
) -> list[Row]:
    """Score a run, write `results.json` and `report.html`, and return the rows as `learn` does.

    Args:
        run: A trained run.
        variant: `published` also scores the search of Brady et al., which is much slower.
        data: Where the run's dataset is, if it has moved.
        device: auto, cpu, cuda or mps.
        protocol: How masks of images are scored: on the `whole` image, or on its central square as SPOT and most
            papers on COCO and VOC do (`spot`). The default is `whole`, unless an earlier compogen scored it by `spot`.

    Example:
        >>> rows = compogen.evaluate("runs/vae")
    """
    with _reopened(run, data, device) as job:
        if protocol == "spot" and job.dataset.is_video:
            raise CompogenError("Videos are scored on whole frames. Leave out --protocol.")
        by_first(job.run.refuse_unfinished)
        return _score(job, variant, protocol)


@plain_arguments
def load(run: PathLike, *, stage: Stage | None = None, device: str = "auto") -> Any:
    """A run's `PhotoModel`, `ImageModel`, `TrackedModel` or `VideoModel`. The dataset is not needed.

    Args:
        run: A trained run.
        stage: `train`, `replay` or `replay-published`; by default `replay` if that has run.
        device: auto, cpu, cuda or mps.

    Example:
        >>> before_replay = compogen.load("runs/pets", stage="train")
    """
    return ModelRun(run).load(stage, choose_device(device))


@plain_arguments
def align(
    first: PathLike, second: PathLike, *, data: PathLike | Dataset | None = None, device: str = "auto"
) -> Alignment:
    """How far the codes of two runs agree on held-out frames.

    Args:
        first: A trained run.
        second: Another.
        data: The dataset whose frames both encode; by default the first run's.
        device: auto, cpu, cuda or mps.

    Returns:
        `rsa`, linear `cka`, and the number of `frames` compared.

    Example:
        >>> compogen.align("runs/cwm", "runs/cswm").rsa
    """
    dataset = scorable(Run(first).dataset() if data is None else data)
    channels = [Run(first).data.channels, Run(second).data.channels, dataset.frames.shape[3]]
    if len(set(channels)) > 1:
        raise CompogenError(f"The two runs and {dataset.path} have {channels} channels. Compare runs on one world.")
    return align_models(load(first, device=device), load(second, device=device), dataset)


@plain_arguments
def export(
    run: PathLike,
    out: PathLike,
    *,
    split: str | None = None,
    search: bool = False,
    data: PathLike | Dataset | None = None,
    device: str = "auto",
) -> None:
    """Save the slots and masks of a run's dataset as NumPy arrays.

    Args:
        run: A trained run.
        out: A new folder for `slots.npy` [frame, slots, dim], the `indices.npy` of those frames in `Dataset.frames`,
            and, where the model gives them, `masks.npy` [frame, H, W] over those frames.
        split: train, val, id or ood; by default everything.
        search: Refine the encoder's slots by search.
        data: Where the run's dataset is, if it has moved.
        device: auto, cpu, cuda or mps.

    Example:
        >>> compogen.export("runs/demo", "slots", split="ood")
    """
    opened = ModelRun(run)
    export_arrays(opened.load(None, choose_device(device)), opened.dataset(data), Path(out), split, search)


@plain_arguments
def make_report(run: PathLike) -> Path:
    """Write `report.html` again from what a run or an audit stored, and return its path.

    Example:
        >>> compogen.make_report("runs/demo")
    """
    opened = Run(run)
    with opened.locked():
        if opened.kind in RECORDS:
            return write_classifier_report(opened)
        if opened.kind == "audit":
            return write_audit_report([opened], opened.path / "report.html")
        return write_report(ModelRun(run))
