"""From latents to figures of merit."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from compogen.data.store.dataset import Dataset
from compogen.interfaces.images import ImageModel
from compogen.inversion.decoding import layout_of
from compogen.metrics.accuracy import tally
from compogen.pipeline.frames.regions import background_first, mask_scores
from compogen.pipeline.measures import Measured, is_annotated
from compogen.training.frames import to_labels
from compogen.training.image_set import ImageSet


@dataclass(frozen=True, kw_only=True)
class Scored(Measured):
    """An array is empty where the model cannot give it."""

    model: ImageModel
    images: ImageSet
    latents: Tensor
    errors: np.ndarray
    areas: np.ndarray  # [image, slot], the share of pixels that each slot wins
    sharpness: np.ndarray  # the mean weight of a pixel's winning slot


@torch.no_grad()
def score(model: ImageModel, dataset: Dataset, images: ImageSet, latents: Tensor, overlaps: bool = False) -> Scored:
    counts, indices = None, images.indices
    if model.readout is not None and (labels := dataset.labels) is not None:
        named = model.classes.name(model.readout(latents))
        counts = tally(named.objects, named.background, labels.objects[indices], labels.background[indices])

    batches = []
    for part in images.parts(model.batch) if model.reconstructs else ():
        values, masks, _ = model.decoder(latents[part])
        found = {"errors": (values - images[part]).square().mean(dim=(1, 2, 3)).cpu().numpy()}
        if masks is not None:
            segments = to_labels(masks, dataset.resolution)
            found["sharpness"] = masks.amax(dim=1).mean(dim=(1, 2)).cpu().numpy()
            found["areas"] = (segments[..., None] == np.arange(latents.shape[1])).mean(axis=(1, 2))
            if is_annotated(dataset):
                ordered = segments if layout_of(model.decoder) else background_first(segments)
                found |= mask_scores(dataset, indices[part.numpy()], ordered, overlaps)
        batches.append(found)
    scores = {name: np.concatenate([one[name] for one in batches]) for name in (batches[0] if batches else ())}
    kept = {name: scores.pop(name, np.empty(0)) for name in ("errors", "areas", "sharpness")}
    scores["mse/features" if model.decodes_features else "mse"] = kept["errors"]
    return Scored(indices, scores, counts, True, model=model, images=images, latents=latents, **kept)
