"""A transformers image classifier, from the Hub or a folder. Its files are read as data, and none of them is run."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from compogen.auditing.models.interface import NOT_A_CLASSIFIER
from compogen.auditing.models.networks import Network, open_network
from compogen.auditing.models.preprocessing import STRETCHED, Preprocessing, Stated, read_size
from compogen.backbones.hub_files import architecture, loading, quietly, read_settings, read_weights, with_weights
from compogen.support.errors import CompogenError

MULTI_LABEL = "multi_label_classification"
# The features do not depend on these settings, so two heads on one network share them in the cache.
ONLY_OF_HEAD = {"id2label", "label2id", "problem_type", "architectures", "dtype", "_name_or_path"}
TASKS = {"ObjectDetection": "a detector", "Segmentation": "a segmenter", "DepthEstimation": "a depth model"}


def classifier_class(stored: dict[str, Any]) -> str | None:
    """The name of the checkpoint's class, if its config is that of an image classifier."""
    return next((name for name in _classes(stored) if "ForImageClassification" in name), None)


def _classes(stored: dict[str, Any]) -> list[str]:
    return [str(name) for name in stored.get("architectures") or []]


def refusal(name: str, stored: dict[str, Any]) -> str | None:
    """Why a checkpoint that is no image encoder either cannot be opened."""
    kinds = [kind for task, kind in TASKS.items() if any(task in part for part in _classes(stored))]
    if "vocab_size" in stored and not {"vision_config", "image_size"} & set(stored):
        kinds.append("a model of text or speech")
    if kinds and not classifier_class(stored):
        return f"{name} has model_type {stored.get('model_type')!r}, and is {kinds[0]}. {NOT_A_CLASSIFIER}"
    return None


def open_checkpoint(name: str, given: Stated, examples: Sequence[Image.Image], device: torch.device) -> Network:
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
    grey = getattr(config, "num_channels", 3) == 1
    if processor is None:
        side = getattr(getattr(config, "vision_config", config), "image_size", None)
        prepare = given.over(Stated(read_size(side) if side else None)).preprocessing(grey)
    else:
        prepare = processing(processor, given, grey)
    model.to(memory_format=torch.channels_last)  # convolutions are faster so
    settings = f"{class_name} {json.dumps(below_head(config.to_dict()), sort_keys=True, default=str)}"
    network = open_network(
        name, model, prepare, config.id2label, partial(_write, processor), examples, device, settings
    )
    declared = stored.get("problem_type") == MULTI_LABEL
    return replace(network, reading=replace(network.reading, declares_multi_label=declared))


def below_head(settings: dict[Any, Any]) -> dict[Any, Any]:
    kept = ((key, value) for key, value in settings.items() if key not in ONLY_OF_HEAD)
    return {key: below_head(value) if isinstance(value, dict) else value for key, value in kept}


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


def processing(processor: Any, given: Stated, grey: bool) -> Preprocessing:
    """The processor, or if the user overrules a part of it, the usual steps with what it does otherwise."""

    def transform(image: Image.Image) -> Any:
        if grey:  # transformers takes no image without an axis of channels
            return processor(np.array(image.convert("L"))[..., None], input_data_format="channels_last")
        return processor(image)

    kind = type(processor).__name__.removesuffix("Pil")
    prepare = Preprocessing(transform, f"Images go through the model's own {kind}.", processor.to_json_string())
    if not any(given):
        return prepare
    black, white, red = (prepare(Image.new("RGB", (64, 64), colour)) for colour in ("black", "white", "red"))
    low, high, reds = (part[:, part.shape[1] // 2, part.shape[2] // 2] for part in (black, white, red))
    normalisation = tuple((-low / (high - low)).tolist()), tuple((1 / (high - low)).tolist())
    # How much of a wide image it keeps shows at the left edge of a ramp from black to white.
    ramp = prepare(Image.linear_gradient("L").transpose(Image.Transpose.ROTATE_90).resize((512, 256)))
    cut = float((ramp[0, ramp.shape[1] // 2, 0] - low[0]) / (high - low)[0])
    crop = STRETCHED if cut < 0.2 else (min(1.0, round(2 - 4 * cut, 2)), "center")
    own = Stated(read_size(list(black.shape[1:])), normalisation, "bgr" if reds[0] == low[0] else "rgb", crop)
    return given.over(own).preprocessing(grey, Image.Resampling(getattr(processor, "resample", 2)))


def _write(processor: Any, network: Network, scratch: Path, folder: Path) -> str:
    model: Any = network.module
    with quietly():
        model.save_pretrained(scratch)
        if processor is not None:
            processor.save_pretrained(scratch)
    classes = {"model": type(model).__name__} | ({} if processor is None else {"processor": "AutoImageProcessor"})
    loads = [f"{variable} = {kind}.from_pretrained({str(folder)!r})" for variable, kind in classes.items()]
    return "\n".join([f"from transformers import {', '.join(sorted(classes.values()))}", *loads])
