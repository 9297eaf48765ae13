"""What is fitted after each stage of training. Only `train` is learned from, and only `val` sets a threshold."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from compogen.data.store.dataset import Dataset
from compogen.data.store.sampling import sample, split_frames, validation_frames
from compogen.families.images.image_set import MOST_ENCODED
from compogen.inversion.familiarity import Familiarity
from compogen.inversion.prior import SlotPrior
from compogen.inversion.surprise import most_surprise
from compogen.metrics.readout import Readout, fit_readout

if TYPE_CHECKING:
    from compogen.families.images.model import ImageModel

MOST_DESCRIBED = 1000  # training frames, whose statistics say what is familiar


def slot_targets(model: "ImageModel", dataset: Dataset, indices: np.ndarray) -> Tensor:
    assert dataset.labels is not None
    objects, background = dataset.labels.objects[indices], dataset.labels.background[indices]
    return model.classes.targets(objects, background, model.slots).to(model.device)


@torch.no_grad()
def calibrate_slots(model: "ImageModel", dataset: Dataset) -> None:
    """Fit what depends on unsupervised slots: the readout, search's prior and two thresholds."""
    config = model.config
    images = model.frames(dataset, sample(split_frames(dataset, "train"), MOST_ENCODED))
    latents = model.encode_all(images)
    if model.readout is not None:
        model.readout = _readout(model, latents, slot_targets(model, dataset, images.indices))
    if model.has_masks:  # prototypes of whole scenes would pull search back to the combinations seen
        model.prior = SlotPrior.fit(latents, model.decoder, config.search.prototypes)

    held_out = model.frames(dataset, validation_frames(dataset))
    guesses = model.encode_all(held_out)
    parts = held_out.parts(model.batch)
    errors = torch.cat([model.misfit(guesses[part], held_out[part]) for part in parts])
    model.tolerance = errors.quantile(config.search.left_alone).item() if config.search.left_alone else 0.0
    searched = (model.search(guesses[part], held_out[part], "ours") for part in parts)
    scores = [model.surprise(found, held_out[part]) for found, part in zip(searched, parts, strict=True)]
    model.most_surprise = most_surprise(torch.cat(scores), config.flagged)


def familiarity(dataset: Dataset, flagged: float) -> Familiarity | None:
    train, held_out = sample(split_frames(dataset, "train"), MOST_DESCRIBED), validation_frames(dataset)
    if not len(dataset.splits["val"]):  # frames that were fitted are nearer than new ones would be
        train, held_out = np.delete(train, np.s_[::5]), train[::5]
    if not len(train):
        return None
    return Familiarity.fit((dataset.frames[i] for i in train), (dataset.frames[i] for i in held_out), flagged)


def _readout(model: "ImageModel", latents: Tensor, targets: Tensor) -> Readout:
    latents, targets = model.readout_examples(latents, targets)
    readout = fit_readout(latents, targets, model.classes.empty + 1, model.config.readout_steps, model.config.seed)
    readout.weight[:, (latents == 0).all(dim=1).all(dim=0)] = 0  # a dimension that it never saw has random weights
    return readout
