"""From a preset's name, or from the data alone, to a run's whole config."""

import numpy as np

from compogen.data.store.dataset import Dataset
from compogen.data.store.sampling import sample
from compogen.interfaces.model import Request, Settings
from compogen.registry import family_of, presets
from compogen.runs.settings import RunConfig, flatten
from compogen.support.errors import CompogenError, counted, unknown_name
from compogen.support.progress import say
from compogen.training.footprint import weighing

MOST_COUNTED = 500


def configure(preset: str | None, dataset: Dataset, seed: int, steps: int | None, settings: Settings) -> RunConfig:
    asked = {name.replace("-", "_"): value for name, value in flatten(settings).items()}
    suited = {name: one for name, one in presets(preset or "").items() if one.takes_video == dataset.is_video}
    if not preset:
        preset = next(name for name, family in suited.items() if family.default_preset(dataset) == name)
        known = flatten(suited[preset].preset_config(preset).model_dump())
        if foreign := asked.keys() - known.keys():
            hint = f"They are those of {preset}, which suits this data. Choose another model with --preset."
            raise CompogenError(f"{unknown_name('setting', min(foreign), known)} {hint}")
    if preset not in suited:
        raise unknown_name(f"preset for {'videos' if dataset.is_video else 'images'}", preset, suited)
    request = Request(preset, dataset, seed, steps, asked)
    config = suited[preset].configure(request)
    if config.kind != suited[preset].kind:
        raise CompogenError("`kind` is not a setting. Choose the model with --preset.")
    with weighing():
        config = family_of(config).complete(config, request)
    if not dataset.is_video and (slots := getattr(config, "slots", None)):
        _warn_of_too_few(slots, dataset)
    return config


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
