"""A run with the family that it belongs to, and how a job holds it."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, NamedTuple

import torch

from compogen.backbones.hub_files import at_revisions
from compogen.data.splits.scorable import Scorable
from compogen.data.store.dataset import Dataset
from compogen.interfaces.model import Method
from compogen.registry import families, family_of
from compogen.runs.classifier_record import AUDIT, REPAIR
from compogen.runs.folder import Run, Stage, start_run
from compogen.runs.settings import RunConfig
from compogen.support.errors import CompogenError
from compogen.support.files import PathLike
from compogen.support.processes import by_first, from_each
from compogen.support.registry import is_own_name


class ModelRun(Run):
    """Its family is derived from its stored config."""

    def __init__(self, path: PathLike) -> None:
        super().__init__(path)
        if self.kind == REPAIR:
            raise CompogenError(
                f"{self.path} is a repair. Its model, in {self.path / 'model'}, loads with the library that the "
                "original came from, as its report.html shows."
            )
        if self.kind in ("audit", AUDIT):
            raise CompogenError(
                f"{self.path} is an audit, which keeps scores and no model. `compogen report` draws it again, "
                "`compogen audit` measures it again, and `compogen learn` trains a model."
            )
        schemas = {family.kind: family.Config for family in families(self.kind)}
        if self.kind not in schemas:
            raise self.unreadable(f"No family has the kind {self.kind!r}.")
        changed = f"The settings of {self.kind!r} have changed since this run was trained. Name the code as it was. "
        self.config: Any = self.config_as(schemas[self.kind], changed if is_own_name(self.kind) else None)
        self.family = family_of(self.config)

    def untrained(self, device: torch.device) -> Any:
        with at_revisions(self.revisions):
            return self.family(self.config, self.data, device)

    def load(self, stage: Stage | None, device: torch.device) -> Any:
        """The model after `stage`; by default, after our replay if that has run."""
        if stage is None:
            self.refuse_unfinished()
        model = self.untrained(device)
        model.read(self, stage or ("replay" if self.has("replay") else "train"))
        return model

    def refuse_unfinished(self) -> None:
        """Its first stage alone would answer, and worse than the model that was asked for."""
        if self.has("train") and self.awaits("replay"):
            raise CompogenError(
                f"{self.path} has not finished its replay stage. Run the same command again, or `compogen replay` on "
                'it. `compogen.load(run, stage="train")` gives the model from before replay.'
            )

    def methods(self, published: bool) -> list[Method]:
        """Those that its finished stages allow. Published ones stay once they have been asked for."""
        published = published or self.has("replay-published") or any(self.path.glob("latents/search-published-*"))
        offered = [one for one in self.family.methods(self.config) if one.stage == "train" or self.has(one.stage)]
        return [method for method in offered if published or method.search != "published"]


class Job(NamedTuple):
    """A run that no other command can write meanwhile."""

    run: ModelRun
    dataset: Scorable
    device: torch.device


@contextmanager
def held(lock: AbstractContextManager[object], config: RunConfig, dataset: Dataset) -> Iterator[None]:
    """Have the first process hold a run's `lock`, once all agree on what the run is."""
    if len(set(from_each((config.model_dump_json(), dataset.hash)))) > 1:
        raise CompogenError("The processes differ in their settings or data. Give them one command and the same files.")
    with ExitStack() as stack:

        def enter() -> None:
            stack.enter_context(lock)

        by_first(enter)
        yield


@contextmanager
def started(out: PathLike, config: RunConfig, dataset: Scorable, device: torch.device) -> Iterator[Job]:
    with held(start_run(out, config, dataset), config, dataset):
        yield Job(ModelRun(out), dataset, device)
