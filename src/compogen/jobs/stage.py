from collections.abc import Callable
from functools import partial
from typing import Any

from compogen.runs.folder import Run
from compogen.training.state import Checkpoint


def resumable_stage(run: Run[Any], stage: str, work: Callable[[Checkpoint], None]) -> None:
    """Do `work`, which ends by writing `<stage>.safetensors`, unless that is there. It logs through its checkpoint."""
    checkpoint = Checkpoint(run.path / f"{stage}.resume.safetensors", partial(run.write_log, stage))
    if not (run.path / f"{stage}.safetensors").exists():
        work(checkpoint)
    checkpoint.path.unlink(missing_ok=True)
