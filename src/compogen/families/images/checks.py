"""Mistakes that are caught before a run on images is begun."""

import inspect
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from compogen.data.store.dataset import Dataset
from compogen.families.images.config import ImageConfig
from compogen.nn.protocols import Decoded
from compogen.runs.folder import DataRecord
from compogen.support.errors import CompogenError
from compogen.support.registry import running
from compogen.training.loop import Loss
from compogen.training.state import seeded

if TYPE_CHECKING:
    from compogen.families.images.model import ImageModel


def slots_needed(dataset: Dataset, split: str) -> int:
    if dataset.labels is None:
        return 1
    return 1 + int((dataset.labels.objects[dataset.splits[split]] >= 0).sum(axis=1).max(initial=0))


def require_enough_slots(config: ImageConfig, dataset: Dataset) -> None:
    if config.slots < (needed := max(slots_needed(dataset, split) for split in dataset.splits)):
        raise CompogenError(
            f"Too few slots: {dataset.path} has scenes of {needed - 1} objects and a background, "
            f"and the model has {config.slots} slots. Use --slots {needed}."
        )


def try_out(family: type["ImageModel"], config: ImageConfig, dataset: Dataset) -> None:
    """Put two images through a family's modules and loss."""
    with running(f"The family {family.kind!r} failed on its first images"), seeded(0), torch.enable_grad():
        model = family(config, DataRecord.of(dataset, dataset.path), torch.device("cpu"))
        before = dict(vars(model))
        model.build()
        if kept := [name for name, value in vars(model).items() if value is not before.get(name)]:
            raise CompogenError(
                f"Its `build` sets self.{kept[0]}, which is never trained or stored. Put it in one of the two modules."
            )
        images = torch.rand(2, 3, *model.size)
        latents = _shaped("Its encoder's latent", model.encoder(images), 2, *model.shape)
        if not isinstance(decoded := model.decoder(latents), Decoded):
            raise CompogenError("Its decoder must return `compogen.inversion.Decoded(values, masks)`.")
        _shaped("Its decoder's `values`", decoded.values, *images.shape)
        masks = _shaped("Its decoder's `masks`", decoded.masks, 2, model.slots, *model.size)
        if (masks.sum(dim=1) - 1).abs().max() > 0.01:
            raise CompogenError("Its decoder's `masks` must sum to one over the slots.")
        if config.search.pixel_share < 1 and "pixels" not in inspect.signature(model.decoder.forward).parameters:
            raise CompogenError("search.pixel_share needs a decoder that takes `pixels`. Leave it at 1.")
        loss = model.loss(images, torch.tensor(0.0))
        if not _shaped("Its loss", loss.total if isinstance(loss, Loss) else loss).requires_grad:
            raise CompogenError("Its loss does not depend on any weight. Do not detach it.")


def _shaped(what: str, found: object, *shape: int) -> Tensor:
    if not isinstance(found, Tensor) or found.shape != shape:
        given = list(found.shape) if isinstance(found, Tensor) else type(found).__name__
        raise CompogenError(f"{what} must be a tensor {list(shape)}, and is {given}.")
    return found
