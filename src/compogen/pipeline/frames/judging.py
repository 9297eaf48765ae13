"""The warnings of an image run."""

import numpy as np
import torch

from compogen.data.io.images import unpadded_place
from compogen.data.store.dataset import Dataset
from compogen.data.store.sampling import sample
from compogen.inversion.roles import LEAST_AREA
from compogen.pipeline.frames.regions import picture_place
from compogen.pipeline.frames.scoring import Scored
from compogen.report.verdicts import FINAL_FIRST, mask_warning, score_warnings
from compogen.runs.stages import Row

LEAST_BOUND_ARI = 0.5
LEAST_BOUND_ACCURACY = 0.9
LEAST_MASK_SHARPNESS = 0.6
MOST_JUDGED = 64  # of each split


def warnings_of(
    dataset: Dataset, validation: Scored, scores: dict[tuple[str, str], Scored], rows: list[Row]
) -> list[str]:
    """The gravest first. `scores` is keyed by method and split."""
    of_masks = None
    if validation.model.has_masks:
        final = next((name for name in FINAL_FIRST if any(key[0] == name for key in scores)), None)
        of_masks = _mask_warning(dataset, [validation, *(one for key, one in scores.items() if key[0] == final)])
    found = of_masks, *score_warnings(rows), _binding_warning(validation, of_masks is not None)
    return [warning for warning in found if warning]


@torch.no_grad()
def _mask_warning(dataset: Dataset, splits: list[Scored]) -> str | None:
    masks, indices = [], []
    for scored in splits:
        chosen = sample(np.arange(len(scored.images)), MOST_JUDGED)
        masks += [scored.model.masks(part) for part in scored.latents[chosen].split(scored.model.batch)]
        indices += scored.images.indices[chosen].tolist()
    # Not `dataset.ignored`, which holds annotations too.
    padding = np.ones((len(indices), *dataset.resolution), dtype=bool)
    for outside, index in zip(padding, indices, strict=True):
        known = dataset.photos is not None
        outside[picture_place(dataset, index) if known else unpadded_place(dataset.frames[index])] = False
    return mask_warning(np.concatenate(masks), padding, dataset.frames[indices])


def _binding_warning(validation: Scored, masks_failed: bool) -> str | None:
    """Why the slots seem not to have bound to objects, judged on seen combinations."""
    if not validation.model.has_masks:
        return None
    metrics = {name: value for name, (value, _) in validation.metrics().items()}
    signs = []
    if not masks_failed and ((validation.areas > LEAST_AREA).sum(axis=1) > 1).mean() < 0.5:
        signs.append("one slot paints nearly all of most images")
    if validation.sharpness.mean() < LEAST_MASK_SHARPNESS:
        signs.append("the slots share most pixels")
    if metrics.get("fg-ari", 1) < LEAST_BOUND_ARI:
        signs.append(f"foreground ARI is {metrics['fg-ari']:z.2f}")
    if metrics.get("accuracy/objects", 1) < LEAST_BOUND_ACCURACY:
        signs.append(f"only {metrics['accuracy/objects']:.0%} of objects are named correctly")
    if not signs:
        return None
    if metrics.get("accuracy/objects", 0) >= LEAST_BOUND_ACCURACY:
        return f"The slots name the objects, but their masks do not outline them: on val, {'; '.join(signs)}."
    return (
        f"The slots have not bound to objects: on val, {'; '.join(signs)}. Look at the masks, then "
        f"{validation.model.binding_remedy}."
    )
