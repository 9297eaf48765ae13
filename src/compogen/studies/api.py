"""`compogen.study`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock

from compogen.runs.folder import Row
from compogen.studies.page import tidy_rows, write_outputs
from compogen.studies.plan import Plan, plan_study, sources_of
from compogen.studies.scheduling import Fault, LocalPool, Pool, cores, run_tasks, unfinished
from compogen.studies.slurm import SlurmPool
from compogen.studies.spec import ON_REQUEST, built_in, read_study
from compogen.studies.summary import collect
from compogen.studies.tasks import Train
from compogen.support.devices import choose_device
from compogen.support.errors import CompogenError, counted, plain_arguments, require_between, wrong_argument
from compogen.support.files import PathLike, needing_room, write_json
from compogen.support.memory import require_memory
from compogen.support.progress import say

STORE, RECORD = "store", "study.json"
LEAST_WORKER_MEMORY = 2**28  # with torch imported


@dataclass(frozen=True)
class StudyOutcome:
    runs: int  # in the grids; a run that two studies share counts once
    finished: int
    untrained: int  # models that are still to be trained
    rows: list[Row]  # those of results.csv, each with its `study`
    failures: list[str]
    pages: list[Path]


@plain_arguments
def study(
    studies: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    scale: Literal["cpu", "paper"] | None = None,
    executor: Literal["local", "slurm"] = "local",
    dry_run: bool = False,
    workers: int | None = None,
    slurm: Mapping[str, Any] | None = None,
    device: str = "auto",
) -> StudyOutcome:
    """Run grids of models, data and seeds, and write each one's tables, figures and page.

    Workers load the modules that registered any family, part or world of your own that the studies name.

    Args:
        studies: Built-in studies by name, or `all`, or YAML files.
        out: A folder. Whatever it holds already, from any study, is used and not repeated.
        scale: Which sizes of a study that has two.
        executor: Run here, or submit to Slurm.
        dry_run: Check and count, and write nothing.
        workers: How many runs at once.
        slurm: submitit's Slurm parameters.
        device: auto, cpu, cuda or mps.

    Returns:
        The counts `runs`, `finished` and `untrained`, the `rows`, the `pages`, and the `failures`, after which the
            rest go on.

    Example:
        >>> compogen.study("grid.yaml", "results", dry_run=True).runs
    """
    if not isinstance(studies, str | os.PathLike | Iterable):
        raise wrong_argument("studies", "a name, a file, or a list of them", studies)
    out, faults = Path(out), dict[str, Fault]()
    store = out.resolve() / STORE
    _check_options(executor, workers, slurm)
    plans = _plans([studies] if isinstance(studies, str | os.PathLike) else studies, scale, out)
    sources = sources_of(task for plan in plans for task in plan.tasks)
    for plan in plans:
        results = collect(plan, store, faults)
        finished = sum(result.complete for result in results)
        say(f"{plan.study.name}: {counted(len(results), 'run')}, {finished:,} finished")
    absent = list(dict.fromkeys(message for plan in plans for message in plan.absent))
    if dry_run:
        for message in absent:
            say(message)
        return _outcome(plans, store, faults, [])
    if absent:
        raise CompogenError("\n".join(absent))

    tasks = unfinished((task for plan in plans for task in plan.tasks), store)
    if workers:
        at_once = min(workers, len(tasks))
        require_memory(f"Running {at_once:,} workers", at_once * LEAST_WORKER_MEMORY, "Lower --workers.")
    pool = _pool(executor, store, workers, slurm or {}, device) if tasks else None
    for plan in plans:
        with needing_room(out):
            (store / "locks").mkdir(parents=True, exist_ok=True)
            (out / plan.study.name).mkdir(exist_ok=True)
        write_json(out / plan.study.name / RECORD, {"format": 1, "study": plan.study.spec.model_dump(mode="json")})
    unwritten = {plan.study.name: (plan, {task.key for task in plan.tasks}) for plan in plans}

    def write_settled(still_open: set[str]) -> None:
        for name, (plan, keys) in list(unwritten.items()):
            if not keys & still_open:
                del unwritten[name]
                with needing_room(out), FileLock(store / "locks" / f"study-{name}"):
                    say(f"Wrote {write_outputs(plan, collect(plan, store, faults), out / name)}")

    try:
        if pool is not None:
            run_tasks(tasks, store, device, pool, faults, write_settled, sources)
    finally:
        write_settled(set())  # after an interruption too, with the missing runs shown
    return _outcome(plans, store, faults, [out / plan.study.name / "report.html" for plan in plans])


def _check_options(executor: str, workers: int | None, slurm: Mapping[str, Any] | None) -> None:
    if workers is not None:
        require_between("--workers", workers, 1)
    if executor == "local" and slurm:
        raise CompogenError("--slurm sets the options of Slurm's jobs. Add --executor slurm.")
    if executor == "slurm" and workers:
        raise CompogenError("--workers sizes the local pool. To limit an array, use --slurm array_parallelism=N.")


def _plans(sources: Sequence[PathLike], scale: str | None, out: Path) -> list[Plan]:
    usual = [name for name in built_in() if name not in ON_REQUEST]
    named = dict.fromkeys(one for source in sources for one in (usual if source == "all" else [source]))
    if not named:
        raise CompogenError("Name a study or a YAML file. `compogen study --list` names the built-in ones.")
    if out.exists() and not out.is_dir():
        raise CompogenError(f"{out} is a file. Give --out a folder.")
    plans = [plan_study(read_study(source, scale, out)) for source in named]
    names = [plan.study.name for plan in plans]
    for plan in plans:
        folder = out / plan.study.name
        if folder.name == STORE or names.count(folder.name) > 1:
            raise CompogenError(f"{plan.study.source} would write to {folder}, which has another use. Rename the file.")
        if folder.exists() and not (folder / RECORD).exists() and (folder.is_file() or any(folder.glob("[!.]*"))):
            raise CompogenError(f"{folder} already exists and is not a study's. Choose another --out.")
    return plans


def _pool(executor: str, store: Path, workers: int | None, slurm: Mapping[str, Any], device: str) -> Pool:
    if executor == "slurm":
        return SlurmPool(store, slurm)
    on_cpu = choose_device(device).type == "cpu"
    return LocalPool(workers or (cores() if on_cpu else 1))


def _outcome(plans: list[Plan], store: Path, faults: dict[str, Fault], pages: list[Path]) -> StudyOutcome:
    rows, failures, complete = [], [], dict[str, bool]()
    for plan in plans:
        results = collect(plan, store, faults)
        rows += [{"study": plan.study.name} | row for row in tidy_rows(results)]
        for result in results:
            key = result.cell.score.key
            complete[key] = complete.get(key, True) and result.complete
            if fault := result.fault:
                failures.append(f"{plan.study.name}: {result.cell.label}: {fault.cause} Log: {fault.log}")
    left = unfinished((task for plan in plans for task in plan.tasks), store).values()
    untrained = sum(isinstance(task, Train) for task in left)
    return StudyOutcome(len(complete), sum(complete.values()), untrained, rows, failures, pages)
