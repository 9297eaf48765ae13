"""The pieces of work in a study.

Each lives in a folder of the store that is named after all that decides its result, and is done once its `product`
exists. That is all that sharing and skipping need. Only the tasks that use a model import torch.
"""

import hashlib
import json
import shutil
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from compogen.data.splits.assigning import own_test, split_by
from compogen.data.splits.twins import twins_of
from compogen.data.store.dataset import Dataset, array_files, write_splits
from compogen.support.checksums import recording
from compogen.support.errors import CompogenError
from compogen.support.files import new_folder, write_atomically, write_json
from compogen.worlds import make

Variant = Literal["ours", "published"]
# The baselines of runs on images. A study compares the models that it names.
LEFT_OUT = "majority", "blocks", "disc", "full-box", "k-means", "whole-image", "random-paste"


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:12]


class Task(ABC):
    @property
    @abstractmethod
    def folder(self) -> Path:
        """What it writes, within the store. Two tasks never work in one folder at once."""

    @property
    @abstractmethod
    def product(self) -> str:
        """The file that it writes last."""

    @property
    def needs(self) -> tuple["Task", ...]:
        return ()

    @abstractmethod
    def run(self, store: Path, device: str) -> None: ...

    @property
    def key(self) -> str:
        return f"{self.folder.name}.{Path(self.product).stem}"

    def done(self, store: Path) -> bool:
        return (store / self.folder / self.product).exists()


@dataclass(frozen=True)
class World(Task):
    name: str
    options: dict[str, Any]  # of `make`
    files: tuple[str, ...] = ()  # the digests of the user's code
    product = "manifest.json"

    @property
    def folder(self) -> Path:
        return Path("data", f"{self.name}-{digest(self.name, self.options, *self.files)}")

    def run(self, store: Path, device: str) -> None:
        make(self.name, store / self.folder, **self.options)


@dataclass(frozen=True)
class Stored:
    """A dataset of the user's, which is only ever read."""

    path: Path
    hash: str | None  # None if it is not there yet


@dataclass(frozen=True)
class View(Task):
    """Another dataset's arrays, linked, under a split of its own. A smaller `train` is part of every larger one."""

    source: World | Stored
    by: str | None
    seed: int
    train_size: int | None
    product = "frames.npy"  # a link, so a view whose source has gone is made again

    @property
    def folder(self) -> Path:
        source = self.source
        origin = source.folder.name if isinstance(source, World) else source.hash or str(source.path)
        return Path("data", f"view-{digest(origin, self.by, self.seed, self.train_size)}")

    @property
    def needs(self) -> tuple[Task, ...]:
        return (self.source,) if isinstance(self.source, World) else ()

    def done(self, store: Path) -> bool:
        """Not if its source has moved, since other data may now lie where the links point."""
        link = store / self.folder / self.product
        if isinstance(self.source, Stored) and link.is_symlink():
            return link.exists() and link.samefile(self.source.path / self.product)
        return link.exists()

    def run(self, store: Path, device: str) -> None:
        source = self.source
        dataset = Dataset(store / source.folder if isinstance(source, World) else source.path)
        if isinstance(source, Stored) and dataset.hash != source.hash:
            raise CompogenError(f"{source.path} has changed since the study began. Run the same command again.")
        parts, rule = dict(dataset.splits), dataset.split_rule
        if self.by is not None:
            assert dataset.labels is not None
            split = split_by(dataset.labels, self.by, self.seed, own_test(dataset), twins_of(dataset))
            parts, rule = split.parts, split.rule
        if self.train_size is not None:
            if self.train_size > len(parts["train"]):
                raise CompogenError(
                    f"A training size is {self.train_size:,}, and `train` holds {len(parts['train']):,}. "
                    "Lower `train_sizes`, or use more data."
                )
            parts["train"] = np.sort(np.random.default_rng(self.seed).permutation(parts["train"])[: self.train_size])

        shutil.rmtree(store / self.folder, ignore_errors=True)
        with new_folder(store / self.folder) as view:
            # Within the store links are relative, so that it can be moved.
            origin = Path("..", source.folder.name) if isinstance(source, World) else source.path
            for name in (path.name for path in array_files(dataset)):
                try:
                    (view / name).symlink_to(origin / name)
                except OSError:  # a file system without links
                    shutil.copyfile(dataset.path / name, view / name)
            with recording(view):  # not the arrays, which the manifest vouches for
                write_json(view / "manifest.json", dataset.manifest)
                if dataset.sources is not None:
                    write_json(view / "sources.json", dataset.sources, indent=None)
                if origins := dataset.origins:
                    write_json(view / "origins.json", origins, indent=None)
                write_splits(view, parts, rule)


@dataclass(frozen=True)
class Train(Task):
    data: World | View
    preset: str
    seed: int
    steps: int | None
    settings: dict[str, Any]
    frozen: "Train | None" = None
    files: tuple[str, ...] = ()  # the digests of the user's code and backbones
    product = "train.safetensors"

    @property
    def folder(self) -> Path:
        frozen = self.frozen and self.frozen.key
        unique = digest(self.data.key, self.preset, self.seed, self.steps, self.settings, frozen, *self.files)
        return Path("runs", f"{self.preset}-seed{self.seed}-{unique}")

    @property
    def needs(self) -> tuple[Task, ...]:
        return (self.data, self.frozen) if self.frozen else (self.data,)

    def run(self, store: Path, device: str) -> None:
        from compogen.pipeline.api import train
        from compogen.studies.costs import timed

        settings = self.settings | ({"frozen": str(store / self.frozen.folder)} if self.frozen else {})
        data, out = store / self.data.folder, store / self.folder
        with timed(out, "train", device):
            train(self.preset, data, out, seed=self.seed, steps=self.steps, settings=settings, device=device)


@dataclass(frozen=True)
class Score(Task):
    """Replays and scores a trained model. With `later` settings, it does so in a run of its own on the same weights."""

    trained: Train
    later: dict[str, Any]
    variants: tuple[Variant, ...]
    replay: bool

    @property
    def folder(self) -> Path:
        folder = self.trained.folder
        return folder.with_name(f"{folder.name}-{digest(self.later)}") if self.later else folder

    @property
    def product(self) -> str:
        return f"study-{'-'.join(self.variants)}{'-replay' if self.replay else ''}.json"

    @property
    def needs(self) -> tuple[Task, ...]:
        return self.trained.data, self.trained

    def asks_for(self, method: str, variant: str | None) -> bool:
        """The run may also hold the methods that other studies asked for."""
        if method not in ("search", "replay", "replay+search"):
            return method not in LEFT_OUT
        return variant in self.variants and (self.replay or method == "search")

    def run(self, store: Path, device: str) -> None:
        from compogen.interfaces.model import REPLAY_STAGES
        from compogen.pipeline.api import evaluate, replay_run
        from compogen.runs.report_content import ReportContent
        from compogen.studies.costs import cost_rows, timed

        data, out = store / self.trained.data.folder, store / self.folder
        if self.later and not (out / self.trained.product).exists():
            self._copy_weights(store)
        for variant in self.variants if self.replay else ():
            with timed(out, REPLAY_STAGES[variant], device):
                replay_run(out, variant=variant, data=data, device=device)
        widest: Variant = "published" if "published" in self.variants else "ours"
        scored = evaluate(out, variant=widest, data=data, device=device)
        rows = [row for row in scored if self.asks_for(row["method"], row.get("variant"))]
        rows += cost_rows(out, store / self.trained.folder, Dataset(data), rows, device)
        with recording(out):
            write_json(out / self.product, {"rows": rows, "warnings": ReportContent.read(out).warnings})

    def _copy_weights(self, store: Path) -> None:
        from compogen.pipeline.opening import ModelRun
        from compogen.runs.folder import start_run
        from compogen.runs.settings import override

        source = ModelRun(store / self.trained.folder)
        dataset = Dataset(store / self.trained.data.folder)
        with start_run(store / self.folder, override(source.config, self.later), dataset) as run:
            run.revisions.update(source.revisions)
            run.write_revisions()
            run.write_log("train", [line for line in source.log() if line["stage"] == "train"])
            write_atomically(run.path / self.trained.product, (source.path / self.trained.product).read_bytes())


@dataclass(frozen=True)
class Align(Task):
    first: Train
    second: Train

    @property
    def folder(self) -> Path:
        return self.first.folder

    @property
    def product(self) -> str:
        return f"study-align-{digest(self.second.key)}.json"

    @property
    def needs(self) -> tuple[Task, ...]:
        return self.first.data, self.first, self.second

    def run(self, store: Path, device: str) -> None:
        from compogen.pipeline.api import load
        from compogen.pipeline.predicting import align_models
        from compogen.pipeline.scoring.measures import split_names

        first, data = store / self.folder, store / self.first.data.folder
        models = [load(store / one.folder, stage="train", device=device) for one in (self.first, self.second)]
        dataset = Dataset(data)
        found = align_models(models[0], models[1], dataset)
        method = models[0].code_name(models[0].config)
        shared = {"method": method, "split": split_names(dataset)["id"], "n": found.frames}
        rows = [shared | {"metric": metric, "value": getattr(found, metric)} for metric in ("rsa", "cka")]
        with recording(first):
            write_json(first / self.product, {"rows": rows, "warnings": []})
