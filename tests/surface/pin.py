"""Describes the public surface. `python -m tests.surface.pin` adds what is new to surface.yaml, and drops nothing.

`calls` holds parameters as Python writes them, and `names` holds lists that may only grow.
"""

import dataclasses
import importlib
import inspect
import sys
import typing
from functools import cached_property
from pathlib import Path

import yaml
from pydantic import BaseModel

import compogen
from compogen.cli.main import COMMANDS, WITHOUT_CODE, function_of
from compogen.cli.parsing import signature_of
from compogen.interfaces.forecasts import Forecast, Track
from compogen.interfaces.model import Prediction, Thing
from compogen.interfaces.parts import DECODER_KINDS, ENCODER_KINDS
from compogen.metrics.codes import Ranking, Similarity
from compogen.metrics.probes import Separability
from compogen.pipeline.predicting import Alignment
from compogen.pipeline.segmenting import FoundObject, Segmentation
from compogen.registry import BUILT_IN
from compogen.runs.classifier_record import Score
from compogen.runs.encoder_record import Audit, AuditConfig, Failure
from compogen.studies.api import StudyOutcome
from compogen.studies.spec import DataSpec, FigureSpec, ModelSpec, StudySpec, built_in
from compogen.tracking.tracker import Tracks
from compogen.worlds.registry import BUILT_IN_IMAGE_WORLDS, BUILT_IN_VIDEO_WORLDS
from tests.presets import IMAGE_PRESETS, PICTURE_PRESETS, REAL_VIDEO_PRESETS, VIDEO_PRESETS

PIN = Path(__file__).with_name("surface.yaml")
PACKAGES = ["compogen", *(f"compogen.{name}" for name in ("data", "inversion", "metrics", "theory", "worlds"))]
# compogen makes these and users only read them, so their fields are pinned and their constructors are not.
RESULTS = [
    *(compogen.TrackedModel, Forecast, Track),
    *(Alignment, Audit, Failure, Prediction, Ranking, Score, Separability, Similarity, StudyOutcome, Thing),
    *(compogen.ImageModel, compogen.VideoModel, compogen.Sizes, compogen.data.Coverage, compogen.data.Labels),
    *(compogen.PhotoModel, FoundObject, Segmentation, Tracks),
    *(compogen.data.Pairs, compogen.inversion.SearchResult, compogen.theory.Construction, compogen.theory.Interaction),
]
METHODS = {
    compogen.ImageModel: ["build", "encode", "loss", "predict"],
    compogen.PhotoModel: ["draw", "encode", "predict", "transplant"],
    Segmentation: ["draw"],
    Tracks: ["mask"],
    compogen.TrackedModel: ["predict"],
    Forecast: ["draw"],
    compogen.VideoModel: ["decode", "encode", "predict", "rollout"],
    compogen.inversion.SlotPrior: ["fit"],
    Audit: ["score"],
}
# Their other members are the interface to the pipeline, which is internal.
MODEL_MEMBERS = {compogen.ImageModel: ["Config", "shape", "size"], compogen.PhotoModel: [], compogen.VideoModel: []}
MODEL_MEMBERS[compogen.TrackedModel] = []
INTERNAL_PARAMETERS = {"self", "checkpoint"}


def parameters(signature):
    plain = [one.replace(annotation=one.empty) for one in signature.parameters.values()]
    text = [f"{one.name}" if one.default is one.empty else f"{one.name}={one.default!r}" for one in plain]
    kinds = [one.kind for one in plain]
    if inspect.Parameter.KEYWORD_ONLY in kinds:
        text.insert(kinds.index(inspect.Parameter.KEYWORD_ONLY), "*")
    if count := kinds.count(inspect.Parameter.POSITIONAL_ONLY):
        text.insert(count, "/")
    return [one for one in text if one.partition("=")[0] not in INTERNAL_PARAMETERS]


def choices(annotation):
    if typing.get_origin(annotation) is typing.Literal:
        return list(typing.get_args(annotation))
    return [choice for part in typing.get_args(annotation) for choice in choices(part)]


def fields(kind):
    if kind in MODEL_MEMBERS:
        return [name for name in MODEL_MEMBERS[kind] if hasattr(kind, name)]
    if issubclass(kind, BaseModel):
        stored = list(kind.model_fields)
    else:
        stored = (
            [one.name for one in dataclasses.fields(kind) if one.name[0] != "_"]
            if dataclasses.is_dataclass(kind)
            else []
        )
    computed = [
        name for name, member in vars(kind).items() if isinstance(member, property | cached_property) and name[0] != "_"
    ]
    return [*stored, *getattr(kind, "_fields", ()), *computed]


def settings(section, prefix=""):
    """Each dotted name, with the values that it is limited to."""
    for name, field in section.model_fields.items():
        if inspect.isclass(field.annotation) and issubclass(field.annotation, BaseModel):
            yield from settings(field.annotation, f"{prefix}{name}.")
        else:
            yield prefix + name, choices(field.annotation)


def current():
    calls, names = {}, {}

    def add_call(title, signature):
        calls[title] = parameters(signature)
        names.update({f"{title}: {one.name}": choices(one.annotation) for one in signature.parameters.values()})

    for package in map(importlib.import_module, PACKAGES):
        names[package.__name__] = list(package.__all__)
        for name in package.__all__:
            thing = getattr(package, name)
            if callable(thing) and thing not in RESULTS and Exception not in getattr(thing, "__mro__", ()):
                add_call(f"{package.__name__}.{name}", inspect.signature(thing))
    for kind, methods in METHODS.items():
        for method in methods:
            add_call(f"{kind.__name__}.{method}", inspect.signature(getattr(kind, method)))
    for kind in RESULTS:
        names[f"fields of {kind.__name__}"] = fields(kind)
        if issubclass(kind, tuple):
            calls[f"unpacking {kind.__name__}"] = [*kind._fields, "/"]  # a new field would break `a, b = result`

    for command in COMMANDS:
        signature = signature_of(function_of(command), command not in WITHOUT_CODE)
        flags = [
            one if one.kind is one.POSITIONAL_ONLY else one.replace(kind=one.KEYWORD_ONLY)
            for one in signature.parameters.values()
        ]
        add_call(f"compogen {command}", signature.replace(parameters=flags))

    sections = {f"settings for {family.kind}": family.Config for family in BUILT_IN}
    sections |= {"settings for audit": AuditConfig, "settings for your own family": compogen.ImageModel.Config}
    sections |= {"study": StudySpec, "study data": DataSpec, "study model": ModelSpec, "study figure": FigureSpec}
    for title, section in sections.items():
        found = dict(settings(section))
        names |= {title: list(found)} | {f"{title}: {name}": values for name, values in found.items()}
    names |= {
        "settings for images: encoder.kind": ENCODER_KINDS,
        "settings for images: decoder.kind": DECODER_KINDS,
        "presets for images": IMAGE_PRESETS,
        "presets for photographs": PICTURE_PRESETS,
        "presets for real video": REAL_VIDEO_PRESETS,
        "presets for videos": VIDEO_PRESETS,
        "worlds of images": BUILT_IN_IMAGE_WORLDS,
        "worlds of videos": BUILT_IN_VIDEO_WORLDS,
        "studies": built_in(),
    }
    return {"calls": calls, "names": {title: sorted(values) for title, values in names.items() if values}}


def call_breaks(old, new):
    """Why a call that fitted the parameters `old` may fail, or mean something else, under `new`."""
    before, after = _by_name(old), _by_name(new)
    for name, (place, by_keyword, default) in before.items():
        if name not in after:
            yield f"{name} is gone"
            continue
        new_place, still_by_keyword, new_default = after[name]
        if place is not None and place != new_place:
            yield f"{name} has moved"
        if by_keyword and not still_by_keyword:
            yield f"{name} can no longer be named"
        if default and default != new_default:
            yield f"{name} had the default {default}"
    yield from (
        f"{name} is new and required" for name, (*_, default) in after.items() if name not in before and not default
    )


def _by_name(written):
    """Each parameter's position, whether it can be named, and its default."""
    found = {}
    for index, text in enumerate(written):
        if text not in ("/", "*"):
            name, _, default = text.partition("=")
            found[name] = None if "*" in written[:index] else len(found), "/" not in written[index:], default
    return found


def breaks(pinned, now):
    found = []
    for title, old in pinned["calls"].items():
        causes = call_breaks(old, now["calls"][title]) if title in now["calls"] else ["it is gone"]
        found += [f"{title}: {cause}" for cause in causes]
    for title, old in pinned["names"].items():
        found += [f"{title}: {name} is gone" for name in old if name not in now["names"].get(title, ())]
    return found


if __name__ == "__main__":
    surface = current()
    if PIN.exists() and (broken := breaks(yaml.safe_load(PIN.read_text()), surface)):
        sys.exit("\n  ".join(["These changes would break users' programs. Undo them:", *broken]))
    text = yaml.safe_dump(surface, default_flow_style=None, width=110)
    PIN.write_text(f"# Written by `python -m tests.surface.pin`.\n{text}")
