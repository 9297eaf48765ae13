"""A study file, as `docs/studies.md` describes it. Reading one runs nothing from it."""

import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveInt,
    ValidationError,
    model_validator,
)

from compogen.data.io.text_files import as_number, read_yaml
from compogen.runs.settings import Section, Seed
from compogen.support.errors import CompogenError, blaming, unknown_name
from compogen.support.files import PathLike

BUILT_IN = Path(__file__).with_name("builtin")
SCALES = "cpu", "paper"
ON_REQUEST = {"photographs"}  # left out of `all`, which needs no data of the user's on a CPU


def _one_line(text: str) -> str:
    if not text.strip() or any(unicodedata.category(letter) in ("Cc", "Cs", "Zl", "Zp") for letter in text):
        raise ValueError("a name is one line of printable text")
    return text


def _distinct(values: list[Any]) -> list[Any]:
    if any(value in values[:index] for index, value in enumerate(values)):
        raise ValueError("a value is listed twice")
    return values


T = TypeVar("T")
Name = Annotated[str, AfterValidator(_one_line)]
Count = Annotated[PositiveInt, BeforeValidator(as_number)]
Value = Annotated[Any, BeforeValidator(as_number)]
# A list, or one value in place of it.
Some = Annotated[
    list[T],
    Field(min_length=1),
    BeforeValidator(lambda value: value if isinstance(value, list) else [value]),
    AfterValidator(_distinct),
]


class Part(Section):
    model_config = ConfigDict(coerce_numbers_to_str=True)


class DataSpec(Part):
    world: str | None = None
    path: str | None = None
    size: Count | None = None
    resolution: Count | None = None
    layout: Literal["anchored", "free"] | None = None
    by: Literal["background", "texture", "object"] | None = None
    seed: Seed = 0
    train_sizes: Some[Count] | None = None
    model_seeds: Some[Seed] | None = None

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.world is None) == (self.path is None):
            raise ValueError("give either `world` or `path`")
        if self.path is not None and (self.size or self.layout):
            raise ValueError("`size` and `layout` are for worlds. To train on part of a dataset, use `train_sizes`")
        if self.size and self.train_sizes and max(self.train_sizes) > self.size:
            raise ValueError("a training size is above `size`")
        return self


class ModelSpec(Part):
    preset: str
    steps: Count | None = None
    settings: dict[str, Value] = Field(default_factory=dict)
    vary: dict[str, Some[Value]] = Field(default_factory=dict)
    data: Some[Name] | None = None
    train_sizes: Some[Count] | None = None
    replay: bool = False
    variants: Some[Literal["ours", "published"]] = Field(default=["ours"])
    frozen: Name | None = None
    align_with: Name | None = None


class FigureSpec(Part):
    metrics: Some[Name]
    text: str = ""
    data: Some[Name] | None = None
    models: Some[Name] | None = None
    methods: Some[Name] | None = None
    splits: Some[Literal["id", "ood", "test"]] | None = None
    against: Name | None = None
    best_of: Some[str] | None = None


class StudySpec(Part):
    title: Name | None = None
    text: str = ""
    seeds: Some[Seed] = Field(default=[0, 1, 2])
    data: dict[Name, DataSpec] = Field(min_length=1)
    models: dict[Name, ModelSpec] = Field(min_length=1)
    figures: dict[Name, FigureSpec] = Field(default_factory=dict)

    def seeds_of(self, data: str) -> list[int]:
        return self.data[data].model_seeds or self.seeds

    @property
    def all_seeds(self) -> list[int]:
        return list(dict.fromkeys(seed for data in self.data for seed in self.seeds_of(data)))

    def check_names(self) -> None:
        """Every reference is to something that the file defines."""
        users: list[ModelSpec | FigureSpec] = [*self.models.values(), *self.figures.values()]
        others = [name for model in self.models.values() for name in (model.frozen, model.align_with) if name]
        varied = dict.fromkeys(name for model in self.models.values() for name in model.vary)
        references = [
            ("data", [name for user in users for name in user.data or ()], list(self.data)),
            ("model", others + [name for f in self.figures.values() for name in f.models or ()], list(self.models)),
            ("varied setting", [name for f in self.figures.values() for name in f.best_of or ()], list(varied)),
        ]
        for kind, names, known in references:
            if unknown := [name for name in names if name not in known]:
                raise unknown_name(kind, unknown[0], known)


@dataclass(frozen=True)
class Study:
    name: str  # of its folder: the file's stem, and the scale where it has scales
    spec: StudySpec
    source: str  # as the user gave it
    home: Path  # where its relative paths start

    @property
    def title(self) -> str:
        return self.spec.title or self.name


def built_in() -> dict[str, str]:
    """Each name, with its title."""
    return {path.stem: read_yaml(path)["title"] for path in sorted(BUILT_IN.glob("*.yaml"))}


def read_study(source: PathLike, scale: str | None, out: Path) -> Study:
    """A built-in study, whose paths start at `out`, or a file, whose paths start beside it."""
    path = Path(source)
    if isinstance(source, str) and source in built_in():
        path, home = BUILT_IN / f"{source}.yaml", out
    elif path.is_file():
        home = path.parent
    elif path.suffix or len(path.parts) > 1:
        raise CompogenError(f"There is no study file {path}. `compogen study --list` names the built-in studies.")
    else:
        raise unknown_name("study", str(source), built_in())

    values, name = read_yaml(path), path.stem
    scales = values.pop("scales", {})
    if not isinstance(scales, dict) or any(key not in SCALES or not isinstance(scales[key], dict) for key in scales):
        raise CompogenError(f"{source}: `scales` should map cpu, paper or both to the fields that they replace.")
    if scales or scale == "paper":
        chosen = scale or "cpu"
        if chosen not in scales:
            raise CompogenError(f"{source} has no scale {chosen!r}. Add it under `scales`, or change --scale.")
        values, name = values | scales[chosen], f"{name}-{chosen}"
    try:
        spec = StudySpec.model_validate(values)
    except ValidationError as error:
        raise CompogenError(f"{source} is not a valid study.{''.join(map(_problem, error.errors()))}") from None
    with blaming(str(source)):
        spec.check_names()
    return Study(name, spec, str(source), home.resolve())


def _problem(problem: Any) -> str:
    place, cause = problem["loc"], problem["msg"].removeprefix("Value error, ")
    if problem["type"] in ("extra_forbidden", "model_type"):
        parts: dict[str, type[Part]] = {"data": DataSpec, "models": ModelSpec, "figures": FigureSpec}
        fields = list(parts[place[0]].model_fields) if len(place) > 1 else [*StudySpec.model_fields, "scales"]
        cause = f"Give `field: value` lines. The fields are: {', '.join(fields)}"
        if problem["type"] == "extra_forbidden":
            cause = str(unknown_name("field", place[-1], fields)).removesuffix(".")
    return f"\n  {'.'.join(map(str, place))}: {cause}."
