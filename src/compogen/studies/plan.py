"""Expands a study into cells, and refuses what can be seen to be wrong before anything runs."""

import hashlib
import itertools
import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from compogen.data.store.dataset import Dataset
from compogen.interfaces.model import REPLAY_STAGES
from compogen.registry import family_of, presets
from compogen.runs.settings import flatten, override
from compogen.studies.spec import DataSpec, ModelSpec, Study
from compogen.studies.tasks import Align, Score, Stored, Task, Train, View, World
from compogen.support.errors import CompogenError, blaming, unknown_name
from compogen.support.registry import (
    DECODERS,
    ENCODERS,
    OWN_FAMILIES,
    OWN_IMAGE_WORLDS,
    OWN_VIDEO_WORLDS,
    SEGMENTERS,
    Registry,
    Source,
)
from compogen.worlds.registry import VIDEO_WORLDS, check_world

# Training reads none of these, so cells that differ only in them share their weights.
LATER = {"replay", "published_replay", "published_search", "test_images", "theory_images"}
RESERVED = {"seed": "`seeds`", "preset": "`preset`", "kind": "`preset`", "frozen": "`frozen`"}
FOLDERS = "encoder.base", "backbone", "base"  # settings that may name one, from where the study file lies
MOST_CELLS = 100_000


@dataclass(frozen=True)
class Cell:
    """One run of the grid."""

    data: str
    train_size: int | None
    model: str
    varied: tuple[tuple[str, str], ...]  # each varied setting, with its value as text
    seed: int
    score: Score
    align: Align | None

    @property
    def tasks(self) -> tuple[Score | Align, ...]:
        return (self.score, self.align) if self.align else (self.score,)

    @property
    def model_label(self) -> str:
        varied = ", ".join(f"{name}={value}" for name, value in self.varied)
        return f"{self.model} ({varied})" if varied else self.model

    @property
    def group(self) -> tuple[str, int | None, str]:
        """What the cells share that differ only in their seeds."""
        return self.data, self.train_size, self.model_label

    @property
    def label(self) -> str:
        size = f", size {self.train_size}" if self.train_size else ""
        return f"{self.model_label} on {self.data}{size}, seed {self.seed}"


@dataclass(frozen=True)
class Plan:
    study: Study
    cells: list[Cell]
    absent: list[str]  # a message for each dataset that must be imported first

    @property
    def tasks(self) -> list[Task]:
        return [task for cell in self.cells for task in cell.tasks]


@dataclass(frozen=True)
class _Source:
    origin: World | Stored
    is_video: bool | None  # None until it is imported

    def task(self, data: DataSpec, train_size: int | None) -> World | View:
        if isinstance(self.origin, Stored):
            return View(self.origin, data.by, data.seed, train_size)
        return View(self.origin, None, data.seed, train_size) if train_size else self.origin


def plan_study(study: Study) -> Plan:
    """Seeds are outermost, so that a study that is stopped early covers its whole grid."""
    spec, sources, absent = study.spec, {}, []
    for name, data in spec.data.items():
        with blaming(f"{study.source}, data {name!r}"):
            sources[name] = source = _source(data, study.home)
        if isinstance(source.origin, Stored) and source.origin.hash is None:
            path, size = source.origin.path, f" --resolution {data.resolution}" if data.resolution else ""
            absent.append(f"There is no dataset at {path}. Make it: compogen data import FILES --out {path}{size}")
    for name, model in spec.models.items():
        with blaming(f"{study.source}, model {name!r}"):
            _check_model(study, model)
    cells: list[Cell] = []
    for name in spec.models:
        with blaming(f"{study.source}, model {name!r}"):
            cells += itertools.islice(_cells(study, name, sources), MOST_CELLS + 1)
        if len(cells) > MOST_CELLS:
            raise CompogenError(f"{study.source} has over {MOST_CELLS:,} runs. Vary fewer settings.")
    cells.sort(key=lambda cell: spec.seeds_of(cell.data).index(cell.seed))
    return Plan(study, cells, list(dict.fromkeys(absent)))


def _source(data: DataSpec, home: Path) -> _Source:
    if data.world is not None:
        check_world(data.world)
        if data.world in VIDEO_WORLDS and (data.by or data.layout):
            raise CompogenError(f"{data.world} is a world of videos. Leave out `by` and `layout`.")
        options = {"by": data.by or "background", "layout": data.layout or "anchored", "seed": data.seed}
        options |= data.model_dump(include={"size", "resolution"})
        return _Source(World(data.world, options, file_digests([data.world])), data.world in VIDEO_WORLDS)

    path = (home / Path(data.path or "").expanduser()).resolve()
    if not path.exists():
        return _Source(Stored(path, None), None)
    dataset = Dataset(path)
    if data.resolution and data.resolution != max(dataset.resolution):
        raise CompogenError(
            f"{path} is stored at {max(dataset.resolution)} px. Import it again with --resolution {data.resolution}."
        )
    if data.by and dataset.labels is None:
        raise CompogenError(f"{path} has no labels, so it cannot be split by {data.by}. Leave out `by`.")
    if not data.by and max(data.train_sizes or [0]) > len(dataset.splits["train"]):
        raise CompogenError(f"`train` of {path} holds {len(dataset.splits['train']):,}. Lower `train_sizes`.")
    return _Source(Stored(path, dataset.hash), dataset.is_video)


def _cells(study: Study, name: str, sources: dict[str, _Source]) -> Iterator[Cell]:
    spec, model = study.spec, study.spec.models[name]
    partner = _recipe(study, spec.models[model.align_with], {}) if model.align_with else None
    names = model.data or list(spec.data)
    offered = [size for data_name in names for size in spec.data[data_name].train_sizes or ()]
    if unknown := [size for size in model.train_sizes or () if size not in offered]:
        raise CompogenError(f"None of its data has the training size {unknown[0]}. Add it to the data's `train_sizes`.")

    for data_name in names:
        data, source = spec.data[data_name], sources[data_name]
        for preset in (model.preset, *([spec.models[model.align_with].preset] if model.align_with else [])):
            if source.is_video is not None and source.is_video != presets()[preset].takes_video:
                raise CompogenError(
                    f"{data_name!r} holds {'videos' if source.is_video else 'images'}, and the preset {preset} is not "
                    "for those. List the data that suits it under the model's `data`."
                )
        sizes: list[int | None] = [*data.train_sizes] if data.train_sizes else [None]
        if model.train_sizes:
            sizes = [size for size in sizes if size in model.train_sizes]
        for values in itertools.product(*model.vary.values()):
            varied = dict(zip(model.vary, values, strict=True))
            texts = [value if isinstance(value, str) else json.dumps(value, default=str) for value in values]
            recipe = _recipe(study, model, varied)
            for size, seed in itertools.product(sizes, spec.seeds_of(data_name)):
                task = source.task(data, size)
                score = recipe(task, seed)
                align = Align(score.trained, partner(task, seed).trained) if partner else None
                yield Cell(data_name, size, name, tuple(zip(varied, texts, strict=True)), seed, score, align)


def _check_model(study: Study, model: ModelSpec) -> None:
    if model.preset not in (known := presets(model.preset)):
        raise unknown_name("preset", model.preset, known)
    family = known[model.preset]
    if set(model.variants) - set(family.variants):
        raise CompogenError(f"{model.preset} has no published search or replay. Leave out `variants`.")
    for other in filter(None, (model.frozen, model.align_with)):
        if study.spec.models[other].vary:
            raise CompogenError(f"{other!r} has `vary`, so it is not one model. Name a model without it.")
    frozen = study.spec.models[model.frozen] if model.frozen else None
    wanted = family.builds_on.get(model.preset)
    if wanted and (frozen is None or frozen.preset not in wanted or frozen.frozen):
        raise CompogenError(f"{model.preset} takes `frozen`: the name of a {wanted[0]} among the `models`.")
    if frozen and not wanted:
        raise CompogenError(f"{model.preset} builds on no other model. Leave out `frozen`.")


def _recipe(study: Study, model: ModelSpec, varied: dict[str, Any]) -> Callable[[World | View, int], Score]:
    """Check one variant of a model, and return what gives its run for any data and seed."""
    settings = _checked_settings(model, flatten(model.settings) | flatten(varied), study.home)
    later = {name: value for name, value in settings.items() if name.split(".")[0] in LATER}
    early = {name: value for name, value in settings.items() if name not in later}
    frozen = _recipe(study, study.spec.models[model.frozen], {}) if model.frozen else None
    files = file_digests([model.preset, *early.values()], map(early.get, FOLDERS))

    def score(data: World | View, seed: int) -> Score:
        below = frozen(data, seed).trained if frozen else None
        trained = Train(data, model.preset, seed, model.steps, early, below, files)
        return Score(trained, later, tuple(sorted(model.variants)), model.replay)

    return score


def _checked_settings(model: ModelSpec, given: dict[str, Any], home: Path) -> dict[str, Any]:
    """As the config would hold them, so that two spellings of a value name one run."""
    settings = {name.replace("-", "_"): value for name, value in given.items()}
    for name in settings.keys() & RESERVED:
        raise CompogenError(f"{name} is not a setting here. Use the field {RESERVED[name]}.")
    for name in FOLDERS:
        if isinstance(folder := settings.get(name), str) and "/" in folder and (home / folder).is_dir():
            settings[name] = str((home / folder).resolve())

    config = override(presets()[model.preset].preset_config(model.preset), settings)
    family = family_of(config)
    for variant in model.variants if model.replay else ():
        if reason := family.refusal(config, REPLAY_STAGES[variant]):
            raise CompogenError(f"Leave out `replay`. {reason}")
    values = flatten(config.model_dump(mode="json"))
    return {name: values[name] for name in settings}


# Finds the user's code that a study's workers must load. They get only what this process has loaded itself.


def file_digests(names: Iterable[object], folders: Iterable[object] = ()) -> tuple[str, ...]:
    """Of the files that register any of the names, and of the weights in any folders. A change makes a new run."""
    registries, names = (OWN_FAMILIES, ENCODERS, DECODERS, SEGMENTERS, OWN_IMAGE_WORLDS, OWN_VIDEO_WORLDS), list(names)
    files = [source.file for one in registries for name, source in one.sources.items() if source and name in names]
    files += [file for one in folders if isinstance(one, str) for file in Path(one).glob("*.safetensors")]
    return tuple(sorted({hashlib.sha256(file.read_bytes()).hexdigest() for file in files}))


def sources_of(tasks: Iterable[Task]) -> tuple[Source, ...]:
    """The modules that register what the tasks, or any that they need, are made from."""
    sources = []
    for name, registry in (found for task in tasks for found in _own_names(task)):
        if (source := registry.sources[name]) is None:
            raise CompogenError(
                f"The {registry.kind} {name!r} is registered in a script or notebook, which a study's workers cannot "
                "import. Move it to a file of its own, and import that."
            )
        sources.append(source)
    return tuple(dict.fromkeys(sources))


def _own_names(task: Task) -> Iterator[tuple[str, Registry]]:
    if isinstance(task, World) and (registry := check_world(task.name)):
        yield task.name, registry
    if isinstance(task, Train):
        if task.preset in OWN_FAMILIES:
            yield task.preset, OWN_FAMILIES
        for setting, registry in ("encoder.kind", ENCODERS), ("decoder.kind", DECODERS), ("segmenter", SEGMENTERS):
            if (name := task.settings.get(setting, "")) in registry:
                yield name, registry
    for need in task.needs:
        yield from _own_names(need)
