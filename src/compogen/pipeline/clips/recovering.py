"""How well each object's place can be read from a code, where the data has true states."""

import numpy as np

from compogen.data.store.dataset import Dataset
from compogen.interfaces.videos import VideoModel
from compogen.metrics.recoverability import recoverability
from compogen.pipeline.measures import Figures
from compogen.training.clips import sample_frames

PREFIX, WORST = "recoverability/object/", "recoverability/worst"
PLACE = "x", "y", "row", "column"  # names of states. Without any of them, all states are read.
FITTED_FRAMES = 2000
MISSING, HELD = 0.5, 0.75


def recoverabilities(model: VideoModel, dataset: Dataset) -> Figures:
    """Fitted on frames of `train`, and scored on those of `id`."""
    assert dataset.states is not None
    properties, (_, objects, values) = dataset.manifest["properties"], dataset.states.shape
    kinds, names = properties.get("state_names", []), properties.get("object_names", [])
    axes = [axis for axis, kind in enumerate(kinds[:values]) if kind in PLACE] or list(range(values))
    samples = np.sort(sample_frames(dataset, "train", FITTED_FRAMES)), np.sort(sample_frames(dataset, "id"))
    parts = [(model.codes(dataset, at).flatten(1).cpu().numpy(), dataset.states[at]) for at in samples]
    scores = {}
    for number in range(objects):
        arrays = []
        for codes, states in parts:
            own = states[:, number]
            shown = np.isfinite(own).all(axis=1) & (own[:, kinds.index("present")] > 0 if "present" in kinds else True)
            arrays += [codes[shown], own[shown][:, axes]]
        if np.isfinite(score := recoverability(*arrays)):
            scores[f"{PREFIX}{names[number] if len(set(names)) == objects else number + 1}"] = score, len(arrays[-1])
    return scores and {WORST: min(scores.values())} | scores


def missing_objects(scores: Figures) -> str | None:
    """A warning, unless the probe reads no object at all, as where slots or objects have no fixed order."""
    each = {name.removeprefix(PREFIX): value for name, (value, _) in scores.items() if name != WORST}
    missing = [f"{name} ({value:.2f})" for name, value in each.items() if value < MISSING]
    if not missing or max(each.values()) < HELD:
        return None
    return (
        f"The code leaves out an object, whatever its other scores say. A linear probe reads one's place with an R² of "
        f"{max(each.values()):.2f}, and hardly that of {', '.join(missing)}. Train for longer, or try --preset cswm."
    )
