"""The run folder, which `docs/formats.md` describes. Opening one executes nothing from it.

Each stage ends by writing one file of weights, and is skipped where that exists.
"""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

import yaml
from pydantic import BaseModel, ConfigDict, StrictFloat, StrictInt, StrictStr, ValidationError

from compogen.data.io.text_files import read_yaml
from compogen.data.splits.scorable import LEFT_OUT, Scorable
from compogen.data.store.dataset import Dataset
from compogen.runs.settings import Section, differences, explain
from compogen.support.checksums import contents, recording
from compogen.support.errors import CompogenError
from compogen.support.files import (
    PathLike,
    clear_unfinished,
    exclusive,
    needing_room,
    read_json,
    visible_names,
    write_atomically,
    write_json,
)
from compogen.support.processes import by_first
from compogen.support.version import VERSION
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


FORMAT = 1
# `demo` makes its data here, inside the run, before the run itself begins.
DEMO_DATA = "data"
LOCK = ".lock"
REVISIONS = "revisions.json"
BASELINE = "supervised"  # the run inside a run that `learn` trains for comparison

ConfigT = TypeVar("ConfigT", bound=Section)


class DataRecord(Section):
    """What a run remembers of its dataset: enough to find it again, and to predict without it."""

    path: str
    relative_path: str
    hash: str
    resolution: tuple[int, int]
    channels: int
    objects: tuple[str, ...]
    backgrounds: tuple[str, ...]
    properties: dict[str, Any]  # in a run that a release began, also the `protocol` that it is scored by
    action_values: int = 0  # the length of a continuous action

    @classmethod
    def of(cls, dataset: Dataset, run: Path) -> Self:
        labels, path = dataset.labels, dataset.path.resolve()
        return cls(
            path=str(path),
            # On Windows no relative path leads to another drive.
            relative_path=os.path.relpath(path, run.resolve()) if path.drive == run.resolve().drive else str(path),
            hash=dataset.hash,
            resolution=dataset.resolution,
            channels=dataset.frames.shape[3],
            objects=labels.object_names if labels else (),
            backgrounds=labels.background_names if labels else (),
            properties={name: value for name, value in dataset.manifest["properties"].items() if name != "protocol"},
            action_values=0 if dataset.actions is None or dataset.actions.ndim < 2 else dataset.actions.shape[1],
        )


class _Score(BaseModel):
    """What a report relies on in a row."""

    method: StrictStr
    split: StrictStr
    metric: StrictStr
    value: StrictFloat
    n: StrictInt
    variant: StrictStr | None = None


class _Results(BaseModel):
    rows: list[_Score]


class Run(Stages):
    def __init__(self, path: PathLike) -> None:
        super().__init__(path)
        if not (self.path / "config.yaml").is_file():
            cause = "is not a compogen run" if self.path.exists() else "does not exist"
            raise CompogenError(f"{self.path} {cause}. Make one with `compogen learn` or `compogen train`.")
        _refuse_ways_out(self.path)
        stored = read_yaml(self.path / "config.yaml")
        _check_format(self.path / "config.yaml", stored)
        try:
            self.data = DataRecord.model_validate(stored["data"])
            self.settings: dict[str, Any] = stored["config"]
            self.kind = str(self.settings["kind"])
        except (KeyError, TypeError, ValidationError) as error:
            raise self.unreadable(explain(error) if isinstance(error, ValidationError) else repr(error)) from error

    def config_as(self, schema: type[ConfigT], otherwise: str | None = None) -> ConfigT:
        """`otherwise` says why it might not fit, where that is not damage."""
        try:
            return schema.model_validate(self.settings)
        except ValidationError as error:
            raise (
                CompogenError(otherwise + explain(error)) if otherwise else self.unreadable(explain(error))
            ) from error

    def unreadable(self, cause: str) -> CompogenError:
        return CompogenError(
            f"{self.path / 'config.yaml'} is damaged, or is from a newer compogen than this one ({VERSION}). "
            f"Restore it, or upgrade. {cause}"
        )

    def has_work(self) -> bool:
        """One that failed before it saved anything has none, so other settings lose nothing."""
        names, inner = contents(self.path)
        return set(names) - {LEFT_OUT, REVISIONS} != {"config.yaml"} or any(
            folder.name != DEMO_DATA for folder in inner
        )

    @cached_property
    def revisions(self) -> dict[str, str]:
        """The commit of each model on the Hub that the run is built on."""
        stored = read_json(path) if (path := self.path / REVISIONS).exists() else {}
        if not isinstance(stored, dict) or not all(re.fullmatch("[0-9a-f]{40}", str(one)) for one in stored.values()):
            raise CompogenError(f"{path} is damaged. Restore it, or remove it.")
        return stored

    def write_revisions(self) -> None:
        if self.revisions:
            write_json(self.path / REVISIONS, self.revisions)

    def locked(self) -> AbstractContextManager[None]:
        return _locked(self.path)

    def dataset(self, path: PathLike | Dataset | None = None) -> Dataset:
        """The data that the run was trained on: at `path`, or beside the run as before, or where it was."""
        path = path.path if isinstance(path, Dataset) else path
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

    def results(self) -> list[Row]:
        path = self.path / "results.json"
        if not path.exists():
            raise CompogenError(f"{self.path} has not been scored. Run `compogen eval` on it first.")
        stored = read_json(path)
        _check_format(path, stored)
        try:
            _Results.model_validate(stored)
        except ValidationError as error:
            raise CompogenError(f"{path} is damaged. Score the run again, as with `compogen eval`.") from error
        return list(stored["rows"])

    def write_results(self, rows: list[Row]) -> None:
        """Rows are changed in place, so that those which the caller returns say the same."""
        if self.settings.get("segmenter") == "sam2" and self.settings.get("masks") != "own":
            for row in rows:
                row["segmenter_has_seen"] = "masks drawn by people"
        write_json(self.path / "results.json", {"format": FORMAT, "rows": rows})


def _check_format(path: Path, stored: Any) -> None:
    found = stored.get("format") if isinstance(stored, dict) else None
    if type(found) is int and found > FORMAT:
        raise CompogenError(f"{path} has format {found}, and this compogen reads format {FORMAT}. Upgrade compogen.")
    if found != FORMAT:
        raise CompogenError(f"{path} is damaged, or is not compogen's: it lacks `format: {FORMAT}`. Restore it.")


def _refuse_ways_out(run: Path) -> None:
    """Writes would follow a link to a folder, and reading a pipe or a device might never end.

    A link to a file is only ever read or replaced. Download caches are made of such links.
    """
    for parent, folders, files in os.walk(run):
        names = [name for name in folders + files if name == LOCK or name[0] != "."]
        entries = [Path(parent, name) for name in names if Path(parent, name) != run / DEMO_DATA]  # that is only read
        folders[:] = [entry.name for entry in entries if entry.name in folders]
        for entry in entries:
            redirects = entry.is_symlink() and (not entry.is_file() or entry.name == LOCK)
            if redirects or entry.is_fifo() or entry.is_char_device() or entry.is_block_device():
                raise CompogenError(f"{entry} is a link or a device, which leads out of the run. Remove it.")


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    with exclusive(path.resolve() / LOCK, path):
        clear_unfinished(path)
        with recording(path):
            yield


def refuse_foreign(out: Path) -> None:
    """A run may go where there is nothing, or an earlier run to resume."""
    if (out / "config.yaml").exists():
        Run(out)  # before anything is written, since a user's project may have a file of that name
    elif out.exists() and (not out.is_dir() or visible_names(out) - {DEMO_DATA}):
        raise CompogenError(f"{out} already exists and is not a compogen run. Choose another --out.")


@contextmanager
def start_run(out: PathLike, config: Section, dataset: Dataset) -> Iterator[Run]:
    """Create the run, or reopen it if it has this very config and data, and keep other commands out meanwhile."""
    path = Path(out)
    refuse_foreign(path)
    with needing_room(path):
        path.mkdir(parents=True, exist_ok=True)
    _refuse_ways_out(path)
    with _locked(path):
        if not (path / "config.yaml").exists() or not Run(path).has_work():
            stored = {
                "format": FORMAT,
                "versions": {"compogen": VERSION} | {name: version(name) for name in ("torch", "numpy")},
                "config": config.model_dump(mode="json"),
                "data": DataRecord.of(dataset, path).model_dump(mode="json"),
            }
            write_atomically(path / "config.yaml", yaml.safe_dump(stored, sort_keys=False, allow_unicode=True))
        run, asked = Run(path), config.model_dump(mode="json")
        if run.kind == asked["kind"]:
            changes = differences(run.config_as(type(config)).model_dump(mode="json"), asked)
        else:
            changes = [f"kind: {run.kind} -> {asked['kind']}"]
        changes += differences({"data": run.data.hash}, {"data": dataset.hash})
        if changes:
            listing = "".join(f"\n  {change}" for change in changes)
            remedy = " To resume it, give each of these its stored value, before the arrow, as in --NAME VALUE:"
            if any(change.startswith(("kind:", "data:", "weights:")) for change in changes):
                remedy = " It is of another model or other data:"
            raise CompogenError(f"{path} holds a run with other settings. Choose another --out.{remedy}{listing}")
        if isinstance(dataset, Scorable):
            dataset.list_left_out(path)
        yield run
