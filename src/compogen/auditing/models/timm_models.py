"""A timm checkpoint, from the Hub or a folder. timm is no dependency, as its torchvision must match torch exactly."""

import importlib
import json
from pathlib import Path
from typing import Any

from compogen.auditing.models.factories import Made, make
from compogen.backbones.hub_files import CONFIG, pinned, read_weights, reading
from compogen.support.errors import CompogenError


def is_timm(stored: dict[str, Any]) -> bool:
    return "pretrained_cfg" in stored or stored.get("model_type") == "timm_wrapper"


def import_timm(name: str) -> Any:
    try:
        return importlib.import_module("timm")
    except Exception as error:  # a torchvision for another torch raises RuntimeError or AttributeError
        raise CompogenError(
            f"{name} is a timm checkpoint, and timm cannot be imported ({error}). Install it, with the torchvision "
            "that matches your torch: pip install timm"
        ) from error


def make_timm(name: str, stored: dict[str, Any]) -> Made:
    timm = import_timm(name)
    with reading(name):
        read_weights(name, trusted=False)  # without safetensors, timm would turn to a pickle
        place = f"local-dir:{Path(name).absolute()}" if Path(name).is_dir() else f"hf-hub:{pinned(name)}"
        made = make(model := timm.create_model(place, pretrained=True))
        if model.num_classes == 0:
            raise CompogenError(f"{name} has no classification head. Give a checkpoint that was trained on classes.")
        names = made.names or _imagenet_names(timm, model)
    recipe = f"import timm\nmodel = timm.create_model({place!r}, pretrained=True)"
    # With its config, the folder of a repair is a timm checkpoint too.
    return made._replace(name=name, names=names, recipe=recipe, files={CONFIG: json.dumps(stored, indent=2)})


def _imagenet_names(timm: Any, model: Any) -> list[str] | None:
    """timm's checkpoints name no ImageNet classes, and it knows them by their count."""
    if (subset := timm.data.infer_imagenet_subset(model)) is None:
        return None
    known = timm.data.ImageNetInfo(subset)
    return [f"{key} {known.label_name_to_description(key)}" for key in known.label_names()]
