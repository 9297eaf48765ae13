"""How a job holds its run, and does each stage once. Of several processes, only the first locks, decides and writes."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

from compogen.data.dataset import Dataset
from compogen.runs.folder import ConfigT, Run, start_run
from compogen.support.errors import CompogenError
from compogen.support.files import PathLike
from compogen.support.processes import by_first, from_each
from compogen.training.state import Checkpoint


@contextmanager
def held(lock: AbstractContextManager[object], config: Any, dataset: Dataset) -> Iterator[None]:
    """Have the first process hold a run's `lock`, once all agree on what the run is."""
    if len(set(from_each((config.model_dump_json(), dataset.hash)))) > 1:
        raise CompogenError("The processes differ in their settings or data. Give them one command and the same files.")
    with ExitStack() as stack:

        def enter() -> None:
            stack.enter_context(lock)

        by_first(enter)
        yield


@contextmanager
def started(out: PathLike, config: ConfigT, dataset: Dataset) -> Iterator[Run[ConfigT]]:
    with held(start_run(out, config, dataset), config, dataset):
        yield Run(out)


def resumable_stage(run: Run[Any], stage: str, work: Callable[[Checkpoint], None]) -> None:
    """Do `work`, which ends by writing `<stage>.safetensors`, unless that is there. It logs through its checkpoint."""
    checkpoint = Checkpoint(run.path / f"{stage}.resume.safetensors", partial(run.write_log, stage))
    if not by_first((run.path / f"{stage}.safetensors").exists):
        work(checkpoint)
    by_first(lambda: checkpoint.path.unlink(missing_ok=True))
