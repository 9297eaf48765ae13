"""From what the user typed to an encoder. Only a name given to this very command is ever imported."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from compogen.auditing.encoders.adapters import BelowHead, Called, Pretrained, Source, patch_grid
from compogen.auditing.encoders.embeddings import PICKLE_SUFFIXES, SUFFIXES, Saved
from compogen.auditing.models.opening import is_no_backbone, open_classifier
from compogen.auditing.models.predictions import Predictions
from compogen.auditing.user_code import import_named, names_code
from compogen.backbones.pretrained import PretrainedBackbone
from compogen.data.store.dataset import Dataset
from compogen.runs.audit_config import AuditConfig
from compogen.support.errors import CompogenError
from compogen.support.files import PathLike

Encoder = PathLike | Callable[[Tensor], Any]
OTHER_FORMS = (
    "Any other encoder can be audited as module:callable, or as embeddings in a .npy, .npz or .safetensors file."
)


def name_of(encoder: Encoder) -> str:
    return getattr(encoder, "__name__", type(encoder).__name__) if callable(encoder) else str(encoder)


def open_encoder(encoder: Encoder, dataset: Dataset, config: AuditConfig, device: torch.device) -> Source:
    name = name_of(encoder)
    if callable(encoder):
        # The caller's own module stays where it is, and the images go to it.
        weight = next(encoder.parameters(), None) if isinstance(encoder, nn.Module) else None
        return Called(name, encoder, device if weight is None else weight.device)
    path = Path(name)
    if not path.is_dir():
        if path.suffix.lower() in SUFFIXES:
            return Saved(name, dataset)
        if path.suffix.lower() in PICKLE_SUFFIXES:
            raise CompogenError(f"{name} looks like a pickle, which could run code and is never loaded. {OTHER_FORMS}")
        if names_code(name):
            return Called(name, _import_encoder(name, config.seed, device), device)
    if is_no_backbone(name):
        classifier = open_classifier(name, dataset, device)
        if isinstance(classifier, Predictions):
            raise CompogenError(f"{name} holds predictions, and no features. Audit it alone, with --role classifier.")
        if classifier.layer is None:
            raise CompogenError(classifier.why_no_layer)
        return BelowHead(name, classifier)
    try:
        return Pretrained(name, PretrainedBackbone(name, patch_grid(dataset.resolution, config.grid)).to(device))
    except CompogenError as error:
        raise CompogenError(f"{error} {OTHER_FORMS}") from error


def _import_encoder(name: str, seed: int, device: torch.device) -> Callable[[Tensor], Any]:
    found = import_named(name, seed, "an encoder").value
    if not callable(found):
        raise CompogenError(f"{name} gives a {type(found).__name__}, which cannot be called. Name an encoder.")
    return found.to(device) if isinstance(found, nn.Module) else found
