"""The run folder. `docs/formats.md` describes it. Opening one executes nothing from it."""

import json
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

import yaml
from pydantic import ValidationError

from compogen.data.dataset import Dataset
from compogen.runs.audit_config import AuditConfig
from compogen.runs.image_config import ImageConfig
from compogen.runs.settings import Section, differences, explain, read_yaml
from compogen.runs.video_config import VideoConfig
from compogen.support.errors import CompogenError
from compogen.support.files import PathLike, exclusive, read_json, write_atomically, write_json
from compogen.support.processes import by_first
from compogen.support.version import VERSION

FORMAT = 1
CONFIGS: dict[str, type[Section]] = {"images": ImageConfig, "videos": VideoConfig, "audit": AuditConfig}
# `demo` makes its data here, inside the run, before the run itself begins.
DEMO_DATA = "data"
BASELINE = "supervised"  # the run inside a run that `learn` trains for comparison

ConfigT = TypeVar("ConfigT", bound=Section)
Row = dict[str, Any]


class DataRecord(Section):
    """What a run remembers of its dataset: enough to find it again, and to predict without it."""

    path: str
    relative_path: str
    hash: str
    resolution: tuple[int, int]
    channels: int
    objects: tuple[str, ...]
    backgrounds: tuple[str, ...]
    properties: dict[str, Any]
    action_values: int = 0  # the length of a continuous action

    @classmethod
    def of(cls, dataset: Dataset, run: Path) -> Self:
        labels, path = dataset.labels, dataset.path.resolve()
        return cls(
            path=str(path),
            relative_path=os.path.relpath(path, run.resolve()),
            hash=dataset.hash,
            resolution=dataset.resolution,
            channels=dataset.frames.shape[3],
            objects=labels.object_names if labels else (),
            backgrounds=labels.background_names if labels else (),
            properties=dataset.manifest["properties"],
            action_values=0 if dataset.actions is None or dataset.actions.ndim < 2 else dataset.actions.shape[1],
        )


class Run(Generic[ConfigT]):
    config: ConfigT

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        if not (self.path / "config.yaml").is_file():
            cause = "is not a compogen run" if self.path.exists() else "does not exist"
            raise CompogenError(f"{self.path} {cause}. Make one with `compogen learn` or `compogen train`.")
        stored = read_yaml(self.path / "config.yaml")
        if stored.get("format") != FORMAT:
            raise CompogenError(
                f"{self.path} has run format {stored.get('format')!r}, and this compogen reads format {FORMAT}. "
                "Upgrade compogen."
            )
        try:
            self.data = DataRecord.model_validate(stored["data"])
            self.config = CONFIGS[stored["config"]["kind"]].model_validate(stored["config"])  # type: ignore[assignment]
        except (KeyError, TypeError, ValidationError) as error:
            cause = explain(error) if isinstance(error, ValidationError) else repr(error)
            raise CompogenError(f"{self.path / 'config.yaml'} is damaged. Restore it. {cause}") from error

    def locked(self) -> AbstractContextManager[None]:
        return _locked(self.path)

    def dataset(self, path: PathLike | None = None) -> Dataset:
        """The data that the run was trained on: at `path`, or beside the run as before, or where it was."""
        places = [Path(path)] if path else [self.path.resolve() / self.data.relative_path, Path(self.data.path)]
        found = [Dataset(place) for place in places if path or (place / "manifest.json").exists()]
        for dataset in found:
            if dataset.hash == self.data.hash:
                return dataset
        if found:
            raise CompogenError(
                f"{found[0].path} is not the data that {self.path} was trained on: its content or split differs. "
                "Give the original with --data, or train a new run."
            )
        raise CompogenError(f"The data of {self.path} is no longer at {self.data.path}. Say where it is with --data.")

    def log(self) -> list[Row]:
        path = self.path / "log.jsonl"
        try:
            return [json.loads(line) for line in path.read_bytes().splitlines()] if path.exists() else []
        except ValueError as error:
            raise CompogenError(f"{path} is damaged ({error}). Restore it, or remove it.") from error

    def write_log(self, stage: str, entries: list[dict[str, float]]) -> None:
        """Replace one stage's lines."""

        def write() -> None:
            lines = [line for line in self.log() if line["stage"] != stage] + [{"stage": stage} | e for e in entries]
            write_atomically(self.path / "log.jsonl", "".join(json.dumps(line) + "\n" for line in lines))

        by_first(write)

    def results(self) -> list[Row]:
        if not (self.path / "results.json").exists():
            raise CompogenError(f"{self.path} has not been scored. Run `compogen eval` on it first.")
        return read_json(self.path / "results.json")["rows"]

    def write_results(self, rows: list[Row]) -> None:
        write_json(self.path / "results.json", {"format": FORMAT, "rows": rows})


def run_with_model(path: PathLike) -> Run[Any]:
    """Open a run that is to be scored or used, which an audit cannot be."""
    run: Run[Any] = Run(path)
    if isinstance(run.config, AuditConfig):
        raise CompogenError(
            f"{run.path} is an audit, which keeps scores and no model. `compogen report` draws it again, "
            "`compogen audit` measures it again, and `compogen learn` trains a model."
        )
    return run


def _locked(path: Path) -> AbstractContextManager[None]:
    return exclusive(path.resolve() / ".lock", path)


def refuse_foreign(out: Path) -> None:
    """A run may go where there is nothing, or an earlier run to resume."""
    if not out.exists() or (out / "config.yaml").exists():
        return
    if not out.is_dir() or any(entry.name != DEMO_DATA and entry.name[0] != "." for entry in out.iterdir()):
        raise CompogenError(f"{out} already exists and is not a compogen run. Choose another --out.")


@contextmanager
def start_run(out: PathLike, config: ConfigT, dataset: Dataset) -> Iterator[Run[ConfigT]]:
    """Create the run, or reopen it if it has this very config and data, and keep other commands out meanwhile."""
    path = Path(out)
    refuse_foreign(path)
    path.mkdir(parents=True, exist_ok=True)
    with _locked(path):
        if not (path / "config.yaml").exists():
            stored = {
                "format": FORMAT,
                "versions": {"compogen": VERSION} | {name: version(name) for name in ("torch", "numpy")},
                "config": config.model_dump(mode="json"),
                "data": DataRecord.of(dataset, path).model_dump(mode="json"),
            }
            write_atomically(path / "config.yaml", yaml.safe_dump(stored, sort_keys=False, allow_unicode=True))
        run: Run[ConfigT] = Run(path)
        changes = differences(
            run.config.model_dump() | {"data": run.data.hash}, config.model_dump() | {"data": dataset.hash}
        )
        if changes:
            listing = "".join(f"\n  {change}" for change in changes)
            raise CompogenError(f"{path} holds a run with other settings. Choose another --out, or undo:{listing}")
        yield run
