"""From a preset's name, or from the data alone, to a run's whole config."""

from pathlib import Path
from typing import Any

import numpy as np

from compogen.data.store.dataset import Dataset
from compogen.data.store.sampling import sample
from compogen.families.interface import Request, Settings
from compogen.families.registry import Family, family_of, presets
from compogen.runs.folder import Run
from compogen.runs.settings import RunConfig, flatten
from compogen.support.errors import CompogenError, counted, unknown_name
from compogen.support.progress import say
from compogen.training.footprint import weighing

MOST_COUNTED = 500


def configure(
    preset: str | None, dataset: Dataset, seed: int, steps: int | None, settings: Settings, out: Path | None = None
) -> RunConfig:
    """`out` is where the run will be, or already is."""
    asked = {name.replace("-", "_"): value for name, value in flatten(settings).items()}
    suited = {name: one for name, one in presets(preset or "").items() if one.takes_video == dataset.is_video}
    preset = preset or _default_preset(suited, dataset, set(asked))
    if preset not in suited:
        raise unknown_name(f"preset for {'videos' if dataset.is_video else 'images'}", preset, suited)
    if out is not None:
        kept = _kept(out, preset, suited[preset])
        asked = {name: value for name, value in kept.items() if not (steps and name == "training.steps")} | asked
    request = Request(preset, dataset, seed, steps, asked)
    config = suited[preset].configure(request)
    if config.kind != suited[preset].kind:
        raise CompogenError("`kind` is not a setting. Choose the model with --preset.")
    with weighing():
        config = family_of(config).complete(config, request)
    if not dataset.is_video and (slots := getattr(config, "slots", None)):
        _warn_of_too_few(slots, dataset)
    return config


def _kept(out: Path, preset: str, family: Family) -> dict[str, Any]:
    """The retuned settings of a run there, so that the command which began it under a release still resumes it."""
    if preset not in family.retuned or not (out / "config.yaml").exists():
        return {}
    run = Run(out)
    if run.kind != family.kind or run.settings.get("preset") != preset or not run.has_work():
        return {}
    stored = flatten(run.config_as(family.Config).model_dump())
    is_older = flatten(run.settings).keys() < stored.keys()  # the retuning came with new settings
    return {name: stored[name] for name in family.retuned[preset] if is_older}


def _warn_of_too_few(slots: int, dataset: Dataset) -> None:
    """Masks set no model up, but they show a mismatch. Photographs often have more small objects than slots."""
    train = sample(dataset.splits["train"], MOST_COUNTED)
    if dataset.annotations is not None:
        counts, tolerated = dataset.annotations.counts[train], 0.5
    elif dataset.masks is not None:
        counts, tolerated = np.array([np.count_nonzero(np.unique(dataset.masks[row])) for row in train]), 0
    else:
        return
    if (share := (counts >= slots).mean()) > tolerated:
        usual = int(np.quantile(counts, 1 - tolerated, method="higher"))
        say(
            f"Warning: {slots} slots hold {counted(slots - 1, 'object')} and the background, and {share:.0%} of the "
            f"training images have more, up to {counts.max()}. Some must share a slot. Try --slots {usual + 1}."
        )


def _default_preset(suited: dict[str, Family], dataset: Dataset, asked: set[str]) -> str:
    """The first that has every setting asked for, so that a command for an earlier default keeps its meaning."""
    offered = [name for name, family in suited.items() if family.default_preset(dataset) == name]
    foreign = {name: asked - flatten(suited[name].preset_config(name).model_dump()).keys() for name in offered}
    best, chosen = offered[0], next((name for name in offered if not foreign[name]), offered[0])
    if chosen != best:
        say(f"Using the preset {chosen}, since {min(foreign[best])} is its setting. Such data suits {best} better.")
    return chosen
