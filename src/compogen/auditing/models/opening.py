"""From what the user typed to a classifier."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import torch

from compogen.auditing.models.checkpoints import classifier_class, open_checkpoint, refusal
from compogen.auditing.models.classes import match_classes, tidy_names
from compogen.auditing.models.factories import make, names_code, open_made
from compogen.auditing.models.interface import Classifier
from compogen.auditing.models.onnx_files import open_onnx
from compogen.auditing.models.predictions import Predictions
from compogen.auditing.models.preprocessing import Stated, noise_image
from compogen.auditing.models.timm_models import import_timm, is_timm, make_timm
from compogen.auditing.models.zero_shot import Prompts, has_head, open_zero_shot, reads_prompts
from compogen.backbones.hub_files import could_be_checkpoint, loading, read_settings, reading
from compogen.backbones.pretrained import FAMILIES, SHORT_NAMES
from compogen.data.io.tables import SHEET_SUFFIXES
from compogen.data.store.dataset import Dataset
from compogen.support.errors import CompogenError
from compogen.support.files import PathLike

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *SHEET_SUFFIXES)
ARRAY_SUFFIXES = (".npy", ".npz", ".safetensors")
PICKLE_SUFFIXES = (".pt", ".pth", ".pkl", ".pickle", ".ckpt", ".bin")
EXAMPLES = 3
WITH_TEXT = {name: SHORT_NAMES[name] for name in ("clip", "siglip2")}
FORMS = (
    "Give a Hub name such as microsoft/resnet-50 or its folder, module:callable for a torch model, an .onnx file, "
    "or a .csv table of predictions."
)


def _source(name: Any) -> str:
    if not isinstance(name, str):
        return "code"
    suffix = "" if Path(name).is_dir() else Path(name).suffix.lower()
    if suffix == ".onnx":
        return "onnx"
    if suffix in TABLE_SUFFIXES:
        return "table"
    if suffix in (*ARRAY_SUFFIXES, *PICKLE_SUFFIXES):
        return "weights"
    if names_code(name):
        return "code"
    return "checkpoint" if could_be_checkpoint(name) and not Path(name).is_file() else "unknown"


def _plain(model: Any) -> Any:
    return os.fspath(model) if isinstance(model, os.PathLike) else model


def is_classifier(model: PathLike | Any, dataset: Dataset) -> bool:
    """Whatever can be audited as an encoder is one, unless it is plainly a classifier of this data.

    No checkpoint's weights are read. What cannot be opened is left to the encoder's audit, which says why.
    """
    if _source(model := _plain(model)) == "code":
        try:
            made = make(model)
        except CompogenError:
            return False
        return made.is_pair or _fits(made.names, _last_width(made.model), dataset)
    if model in WITH_TEXT.values() or reads_prompts(model, stored := _settings(model)):
        return _has_classes(dataset)
    names = stored.get("id2label")
    width = len(names) if isinstance(names, dict) else stored.get("num_labels", 2)  # transformers leaves out two labels
    has_outputs = bool(classifier_class(stored)) or has_head(model, stored)
    return is_no_backbone(model) or (has_outputs and _fits(names, width, dataset))


def is_no_backbone(model: Any) -> bool:
    """Whether only `open_classifier` can open it, or can say why it cannot be opened."""
    if stored := _settings(model):
        is_known = classifier_class(stored) or is_timm(stored) or refusal(model, stored)
        return stored.get("model_type") not in FAMILIES and bool(is_known)
    return _source(model) in ("onnx", "table")


def _settings(model: Any) -> dict[str, Any]:
    """A checkpoint's config, or nothing."""
    if _source(model) == "checkpoint" and model not in SHORT_NAMES.values():
        try:
            with loading(model):
                return read_settings(model, "config.json")
        except CompogenError as error:
            if isinstance(error.__cause__, ConnectionError):  # or a classifier could be taken for an encoder
                raise
    return {}


def _last_width(model: Any) -> int | None:
    """The outputs of its last module with weights, if that is a linear layer."""
    modules = model.modules() if isinstance(model, torch.nn.Module) else ()
    weighted = [part for part in modules if list(part.parameters(recurse=False))]
    last: Any = weighted[-1] if weighted else None
    is_linear = isinstance(last, torch.nn.Linear) or getattr(last, "original_name", "") == "Linear"
    return len(last.weight) if is_linear else None


def _has_classes(dataset: Dataset) -> bool:
    """Whether each image has one."""
    return dataset.labels is not None and bool(((dataset.labels.objects >= 0).sum(1) == 1).all())


def _fits(declared: Any, width: int | None, dataset: Dataset) -> bool:
    """Whether its outputs match the classes without a mapping."""
    labels = dataset.labels
    if labels is None or not _has_classes(dataset):
        return False
    try:
        names = tidy_names("The model", declared, len(declared) if hasattr(declared, "__len__") else None)
        match_classes(names, len(names) if names else 2 if width == 1 else width or 0, labels.object_names)
    except CompogenError:
        return False
    return True


def open_classifier(
    model: PathLike | Any, dataset: Dataset, device: torch.device, prompts: Prompts | None = None, **preprocessing: Any
) -> Classifier | Predictions:
    """Open a model and try it on a few images. The `preprocessing`, as `Stated.read` takes it, overrules its own.

    A CLIP or SigLIP tells the dataset's classes apart by their names, or by `prompts`.
    """
    model, given = _plain(model), Stated.read(**preprocessing)
    if _source(model) == "unknown":
        model = WITH_TEXT.get(model, model)
    source, stored = _source(model), {}
    if source == "checkpoint":
        if model.startswith("timm/") and not Path(model).is_dir():
            import_timm(model)  # before the Hub is asked
        with reading(model):
            stored = read_settings(model, "config.json")
    is_zero_shot = reads_prompts(model, stored)
    if prompts is not None and not is_zero_shot:
        raise CompogenError("Only a CLIP or SigLIP with its text tower and tokenizer takes prompts. Leave them out.")
    if source == "table":
        return Predictions(Path(model), dataset)
    if source == "weights":
        raise CompogenError(
            f"{model} holds arrays or a pickle, and no network that can be opened without running code. Load it in a "
            "function of yours that returns the model, as with torch.jit.load, and give that as file.py:function."
        )
    if source == "unknown":
        raise CompogenError(f"{model!r} {'is of no known kind' if Path(model).exists() else 'does not exist'}. {FORMS}")
    pool = dataset.splits["train"] if len(dataset.splits["train"]) else np.arange(len(dataset))
    chosen = pool[np.linspace(0, len(pool) - 1, EXAMPLES).astype(int)]
    examples = [*(dataset.picture(int(dataset.offsets[index])) for index in chosen), noise_image()]
    if source == "onnx":
        return open_onnx(Path(model), given, examples, device)
    if source == "code":
        return open_made(make(model), given, examples, device)
    if is_timm(stored):
        return open_made(make_timm(model, stored), given, examples, device)
    if is_zero_shot or has_head(model, stored):
        if dataset.labels is None:
            raise CompogenError(f"{dataset.path} has no classes for {model} to tell apart. Give labelled images.")
        return open_zero_shot(model, dataset.labels.object_names, prompts, given, examples, device)
    return open_checkpoint(model, given, examples, device)
