"""From latents to figures of merit."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from compogen.data.dataset import Dataset
from compogen.inversion.roles import LEAST_AREA
from compogen.metrics.accuracy import Tally, accuracies, tally
from compogen.metrics.segmentation import foreground_ari
from compogen.runs.image_model import ImageModel
from compogen.runs.image_set import ImageSet

LEAST_BOUND_ARI = 0.5
LEAST_BOUND_ACCURACY = 0.9
LEAST_MASK_SHARPNESS = 0.6


@dataclass(frozen=True)
class Scored:
    """One method on one split, image by image. A part is None where the model or the data cannot give it."""

    model: ImageModel
    images: ImageSet
    latents: Tensor
    counts: Tally | None
    errors: np.ndarray | None
    ari: np.ndarray | None
    areas: np.ndarray | None  # [image, slot], the share of pixels that each slot wins
    sharpness: float | None  # the mean weight of a pixel's winning slot

    def metrics(self) -> dict[str, tuple[float, int]]:
        """Each metric's value, and the number of images behind it."""
        found = (
            {name: (value, len(self.images)) for name, value in accuracies(self.counts).items()} if self.counts else {}
        )
        if self.counts and "accuracy/objects" in found:
            found["accuracy/count"] = float(self.counts.count_right.mean()), len(self.images)
        if self.ari is not None and (known := ~np.isnan(self.ari)).any():
            found["fg-ari"] = float(self.ari[known].mean()), int(known.sum())
        if self.errors is not None:
            found["mse/features" if self.model.decodes_features else "mse"] = (
                float(self.errors.mean()),
                len(self.images),
            )
        return found


@torch.no_grad()
def score(model: ImageModel, dataset: Dataset, images: ImageSet, latents: Tensor) -> Scored:
    counts = None
    if model.readout is not None and (labels := dataset.labels) is not None:
        named = model.classes.name(model.readout(latents))
        counts = tally(
            named.objects, named.background, labels.objects[images.indices], labels.background[images.indices]
        )
    if model.decoder is None:
        return Scored(model, images, latents, counts, None, None, None, None)

    errors, ari, areas, sharpness = [], [], [], []
    for part in images.parts(model.batch):
        values, masks, _ = model.decoder(latents[part])
        errors.append((values - images[part]).square().mean(dim=(1, 2, 3)).cpu().numpy())
        if masks is None:
            continue
        sharpness.append(masks.amax(dim=1).mean().item())
        segments = model.segment(masks)
        areas.append((segments[..., None] == np.arange(latents.shape[1])).mean(axis=(1, 2)))
        if dataset.masks is not None:
            ari.append(foreground_ari(segments, dataset.masks[images.indices[part.numpy()]]))
    if not areas:
        return Scored(model, images, latents, counts, np.concatenate(errors), None, None, None)
    all_ari = np.concatenate(ari) if ari else None
    return Scored(
        model,
        images,
        latents,
        counts,
        np.concatenate(errors),
        all_ari,
        np.concatenate(areas),
        float(np.mean(sharpness)),
    )


def binding_warning(validation: Scored) -> str | None:
    """Why the slots seem not to have bound to objects, judged on seen combinations."""
    if validation.areas is None or validation.sharpness is None:
        return None
    metrics = {name: value for name, (value, _) in validation.metrics().items()}
    signs = []
    if ((validation.areas > LEAST_AREA).sum(axis=1) > 1).mean() < 0.5:
        signs.append("one slot paints nearly all of most images")
    if validation.sharpness < LEAST_MASK_SHARPNESS:
        signs.append("the slots share most pixels")
    if metrics.get("fg-ari", 1) < LEAST_BOUND_ARI:
        signs.append(f"foreground ARI is {metrics['fg-ari']:z.2f}")
    if metrics.get("accuracy/objects", 1) < LEAST_BOUND_ACCURACY:
        signs.append(f"only {metrics['accuracy/objects']:.0%} of objects are named correctly")
    if not signs:
        return None
    return (
        f"The slots have not bound to objects: on val, {'; '.join(signs)}. Look at the masks, then "
        "train and replay for longer, try another seed, or fit --encoder.window to the objects' size."
    )
