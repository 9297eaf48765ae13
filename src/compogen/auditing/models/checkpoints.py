"""A transformers image classifier, from the Hub or a folder. Its files are read as data, and none of them is run."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from compogen.auditing.models.interface import NOT_A_CLASSIFIER
from compogen.auditing.models.networks import Network, open_network
from compogen.auditing.models.preprocessing import Given, Preprocessing, read_size
from compogen.backbones.hub_files import architecture, loading, quietly, read_settings, read_weights, with_weights
from compogen.support.errors import CompogenError

TASKS = {"ObjectDetection": "a detector", "Segmentation": "a segmenter", "DepthEstimation": "a depth model"}


def classifier_class(stored: dict[str, Any]) -> str | None:
    """The name of the checkpoint's class, if its config is that of an image classifier."""
    return next((name for name in _classes(stored) if "ForImageClassification" in name), None)


def _classes(stored: dict[str, Any]) -> list[str]:
    return [str(name) for name in stored.get("architectures") or []]


def refusal(name: str, stored: dict[str, Any]) -> str | None:
    """Why a checkpoint that is no image encoder either cannot be opened."""
    if "pretrained_cfg" in stored or stored.get("model_type") == "timm_wrapper":
        place = f"local-dir:{name}" if Path(name).is_dir() else f"hf-hub:{name}"
        return (
            f"{name} is a timm checkpoint, which needs timm's code. Put `import timm` and `def build(): return "
            f"timm.create_model({place!r}, pretrained=True)` in model.py, and give model.py:build."
        )
    kinds = [kind for task, kind in TASKS.items() if any(task in part for part in _classes(stored))]
    if "vocab_size" in stored and not {"vision_config", "image_size"} & set(stored):
        kinds.append("a model of text or speech")
    if kinds and not classifier_class(stored):
        return f"{name} has model_type {stored.get('model_type')!r}, and is {kinds[0]}. {NOT_A_CLASSIFIER}"
    return None


def open_checkpoint(name: str, given: Given, examples: Sequence[Image.Image], device: torch.device) -> Network:
    with loading(name) as transformers:
        stored = read_settings(name, "config.json")
        if why := refusal(name, stored):
            raise CompogenError(why)
        if (class_name := classifier_class(stored)) is None:
            raise CompogenError(
                f"{name} has no classification head: it is {' or '.join(_classes(stored)) or 'of no stated class'}. "
                "Give a checkpoint of a class such as ViTForImageClassification."
            )
        model_class = getattr(transformers, class_name, None)
        if model_class is None or "AutoModelForImageClassification" in stored.get("auto_map", {}):
            raise CompogenError(
                f"{name} needs code of its own for {class_name}, which is never run unasked. If you trust it, load "
                "it in a function of yours, and give that as module:callable."
            )
        if "num_labels" in stored and "id2label" not in stored:
            stored["id2label"] = {number: f"LABEL_{number}" for number in range(stored["num_labels"])}
        config = architecture(model_class.config_class, stored)
        model = with_weights(name, model_class, config, read_weights(name, trusted=False))
        processor = read_processor(name)
    if processor is None:
        side = getattr(config, "image_size", None)
        own = Given(read_size(side) if side and not given.size else None)
        prepare = given.preprocessing(own, grey=getattr(config, "num_channels", 3) == 1)
    else:
        given.is_unused_by(name)
        prepare = processing(processor, grey=getattr(config, "num_channels", 3) == 1)
    model.to(memory_format=torch.channels_last)  # convolutions are faster so
    return open_network(
        name, model, prepare, config.id2label, partial(_write, processor), examples, device, is_fixed=True
    )


def read_processor(name: str) -> Any:
    """The checkpoint's image processor, on PIL so that it needs no torchvision, or None if it has none."""
    with loading(name) as transformers:
        stored = read_settings(name, "preprocessor_config.json", optional=True)
        stored = stored or read_settings(name, "processor_config.json", optional=True).get("image_processor", {})
        if not stored:
            return None
        named = [stored.pop(key, None) for key in ("image_processor_type", "feature_extractor_type")]
        kind = str(named[0] or named[1] or _usual_processor(read_settings(name, "config.json").get("model_type")))
        stem = re.sub("(FeatureExtractor|ImageProcessor(Fast|Pil)?)$", "", kind)
        found = [part for part in (f"{stem}ImageProcessorPil", f"{stem}ImageProcessor") if hasattr(transformers, part)]
        if not found or "auto_map" in stored:
            raise CompogenError(
                f"The image processor of {name}, {kind}, is not one of transformers' own, and other code is never run "
                "unasked. Return the model and its transform from a function, and give that as module:callable."
            )
        return getattr(transformers, found[0]).from_dict(stored)


def _usual_processor(model_type: Any) -> str | None:
    """Early checkpoints, such as google/vit-base-patch16-224, name none."""
    from transformers.models.auto.image_processing_auto import IMAGE_PROCESSOR_MAPPING_NAMES

    kinds = IMAGE_PROCESSOR_MAPPING_NAMES.get(model_type, ())  # a tuple before transformers 5
    return next(filter(None, kinds.values() if isinstance(kinds, dict) else kinds), None)


def processing(processor: Any, grey: bool = False) -> Preprocessing:
    def transform(picture: Image.Image) -> Any:
        if grey:  # transformers takes no picture without an axis of channels
            return processor(np.array(picture.convert("L"))[..., None], input_data_format="channels_last")
        return processor(picture)

    kind = type(processor).__name__.removesuffix("Pil")
    return Preprocessing(transform, f"Pictures go through the model's own {kind}.")


def _write(processor: Any, network: Network, scratch: Path, folder: Path) -> str:
    model: Any = network.module
    with quietly():
        model.save_pretrained(scratch)
        if processor is not None:
            processor.save_pretrained(scratch)
    classes = {"model": type(model).__name__} | ({} if processor is None else {"processor": "AutoImageProcessor"})
    loads = [f"{variable} = {kind}.from_pretrained({str(folder)!r})" for variable, kind in classes.items()]
    return "\n".join([f"from transformers import {', '.join(sorted(classes.values()))}", *loads])
