"""What all configs share: strict fields, overrides by dotted name, and differences."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveFloat, PositiveInt, ValidationError

from compogen.data.io.text_files import as_number
from compogen.support.errors import CompogenError, plain, unknown_name
from compogen.support.files import read_json

Share = Annotated[float, Field(ge=0, le=1)]
PositiveShare = Annotated[float, Field(gt=0, le=1)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
# Far beyond any published size. Within them, `training.footprint` estimates what fits.
MOST_SLOTS = 256  # a mask's pixel is one byte
MOST_WIDTH = MOST_BATCH = 2**14
Slots = Annotated[int, Field(gt=0, le=MOST_SLOTS)]
Width = Annotated[int, Field(gt=0, le=MOST_WIDTH)]
Batch = Annotated[int, Field(gt=0, le=MOST_BATCH)]
Depth = Annotated[int, Field(gt=0, le=256)]  # layers, heads or iterations
Side = Annotated[int, Field(gt=0, le=128)]  # of a grid of patches, or of a kernel
# On a command line a list is JSON: --encoder.layers '[[32, 5, 5, 0], [16, 1, 1, 0]]'.
Listed = BeforeValidator(lambda value: json.loads(value) if isinstance(value, str) else value)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class RunConfig(Section):
    """What the config of every family has."""

    kind: str  # which schema reads the rest
    preset: str
    seed: Seed = 0


class TrainingConfig(Section):
    steps: PositiveInt
    batch: Batch
    learning_rate: PositiveFloat
    warmup: Share = 0.05
    final_rate: Share = 0.02
    clip: PositiveFloat | None = None
    optimiser: Literal["adam", "muon"] = "adam"


SectionT = TypeVar("SectionT", bound=Section)


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested mappings as one, with dotted names."""
    flat: dict[str, Any] = {}
    for name, value in values.items():
        flat |= flatten(value, f"{prefix}{name}.") if isinstance(value, Mapping) else {f"{prefix}{name}": value}
    return flat


def override(config: SectionT, settings: Mapping[str, Any]) -> SectionT:
    """A copy with fields changed. Names are dotted or nested, and values may be text, as on a command line."""
    values = config.model_dump()
    known = flatten(values)
    for spelling, value in flatten(settings).items():
        name = spelling.replace("-", "_")
        if name not in known:
            raise unknown_name("setting", name, known)
        *sections, field = name.split(".")
        section = values
        for step in sections:
            section = section[step]
        value = os.fspath(value) if isinstance(value, os.PathLike) else plain(value)
        value = value if isinstance(known[name], str) else as_number(value)
        section[field] = None if value in ("none", "None", "null") else value
    try:
        return type(config).model_validate(values)
    except ValidationError as error:
        raise CompogenError(f"Bad setting. {explain(error)}") from None


def explain(error: ValidationError) -> str:
    """A rule over a whole section names its own settings."""
    return " ".join(
        problem["msg"].removeprefix("Value error, ")
        if not problem["loc"] or (problem["type"] == "value_error" and isinstance(problem["input"], dict))
        else f"{'.'.join(map(str, problem['loc']))} = {problem['input']!r}: {problem['msg']}."
        for problem in error.errors()
    )


def differences(stored: Mapping[str, Any], asked: Mapping[str, Any]) -> list[str]:
    old, new = flatten(stored), flatten(asked)
    return [f"{name}: {old.get(name)} -> {new.get(name)}" for name in old | new if old.get(name) != new.get(name)]


def with_folder_resolved(config: SectionT, setting: str) -> SectionT:
    """Where that setting names a folder, and not a Hub model, it then means the same from any working folder."""
    name = flatten(config.model_dump())[setting]
    return override(config, {setting: Path(name).resolve()}) if name and Path(name).is_dir() else config


def read_stored(schema: type[SectionT], path: Path, remedy: str) -> SectionT:
    try:
        return schema.model_validate(read_json(path))
    except ValidationError as error:
        raise CompogenError(f"{path} is damaged. {remedy}") from error
