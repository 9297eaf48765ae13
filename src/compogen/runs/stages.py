"""The stages of a run. Each ends by writing one file of weights, and is skipped where that exists."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, StrictFloat, StrictInt, StrictStr, ValidationError

from compogen.support.errors import CompogenError
from compogen.support.files import PathLike, write_atomically
from compogen.support.processes import by_first
from compogen.training.state import Checkpoint

Stage = Literal["train", "replay", "replay-published"]
Row = dict[str, Any]


class _LogLine(BaseModel):
    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, StrictFloat]  # the loss and its terms

    stage: StrictStr
    step: StrictInt


class Stages:
    """A folder of weights, checkpoints and their log. Of several processes, only the first decides and writes."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)

    def weights(self, stage: Stage) -> Path:
        return self.path / f"{stage}.safetensors"

    def has(self, stage: Stage) -> bool:
        return self.weights(stage).exists()

    def promise(self, stage: Stage) -> None:
        """Note that a command will do this stage, so that the run counts as unfinished until it has."""
        if not self.has(stage):
            write_atomically(self.path / f".{stage}.pending", "")

    def awaits(self, stage: Stage) -> bool:
        signs = f".{stage}.pending", f"{stage}.resume.safetensors"
        return not self.has(stage) and any((self.path / name).exists() for name in signs)

    def once(self, stage: Stage, work: Callable[[Checkpoint], None]) -> None:
        """Do `work`, which ends by writing the stage's weights, unless they are there. Its checkpoint also logs."""
        checkpoint = Checkpoint(self.path / f"{stage}.resume.safetensors", partial(self.write_log, stage))
        if not by_first(self.has, stage):
            by_first(self.promise, stage)
            work(checkpoint)
        by_first(checkpoint.remove)
        by_first(partial((self.path / f".{stage}.pending").unlink, missing_ok=True))

    def log(self) -> list[Row]:
        path = self.path / "log.jsonl"
        try:
            lines = path.read_bytes().splitlines() if path.exists() else []
            entries = [_LogLine.model_validate_json(line).model_dump() for line in lines]
        except ValidationError as error:
            raise CompogenError(f"{path} is damaged ({error.errors()[0]['msg']}). Restore it, or remove it.") from error
        if len({(entry["stage"], frozenset(entry)) for entry in entries}) > len({entry["stage"] for entry in entries}):
            raise CompogenError(f"{path} is damaged (a stage's lines differ in their terms). Restore it, or remove it.")
        return entries

    def write_log(self, stage: str, entries: list[dict[str, float]]) -> None:
        """Replace one stage's lines."""

        def write() -> None:
            lines = [line for line in self.log() if line["stage"] != stage] + [{"stage": stage} | e for e in entries]
            write_atomically(self.path / "log.jsonl", "".join(json.dumps(line) + "\n" for line in lines))

        by_first(write)
