"""CLIP or SigLIP as a classifier: its image tower, under a linear layer that holds the embeddings of the prompts."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn import functional

from compogen.auditing.models.checkpoints import below_head, classifier_class, processing, read_processor
from compogen.auditing.models.classes import bare_name, named_outputs, read_structured
from compogen.auditing.models.imagenet import WORDNET_ID
from compogen.auditing.models.networks import Network, open_network
from compogen.auditing.models.preprocessing import STRETCHED, Crop, Stated, read_size
from compogen.backbones.hub_files import (
    architecture,
    find_file,
    loading,
    quietly,
    read_settings,
    read_weights,
    with_weights,
)
from compogen.backbones.pretrained import FAMILIES
from compogen.data.io.text_files import MOST_YAML_BYTES, read_text
from compogen.support.errors import CompogenError, plain, unknown_name
from compogen.support.files import PathLike
from compogen.support.threads import in_threads

Prompts = Mapping[Any, str | Sequence[str]] | Sequence[str] | PathLike
TEMPLATE = "a photo of a {}."
PROMPTS_HINT = "Give templates with {} for the class's name, or a mapping from each class to its prompts."
HEAD = "head.safetensors"  # beside a saved image tower
PROMPTS_AT_ONCE = 32
# OpenAI published these as pickles, of which only the tensors are read, as for the backbone `clip`.
TRUSTED = {f"openai/clip-vit-{size}" for size in ("base-patch16", "base-patch32", "large-patch14-336")}


class Towers(NamedTuple):
    """The names of transformers' classes and outputs."""

    prefix: str
    suffix: str
    image_output: str
    text_output: str
    vocabulary: tuple[str, ...]  # the files of its tokenizer, where there is no tokenizer.json
    crop: Crop  # where there is no image processor


TOWERS = {
    "clip": Towers(
        "CLIP", "WithProjection", "image_embeds", "text_embeds", ("vocab.json", "merges.txt"), (1.0, "center")
    ),
    "siglip": Towers("Siglip", "", "pooler_output", "pooler_output", ("spiece.model",), STRETCHED),
}


class ZeroShot(nn.Module):
    def __init__(self, tower: nn.Module, output: str, head: dict[str, Tensor]) -> None:
        super().__init__()
        self.tower, self.output = tower, output
        self.head = nn.Linear(head["weight"].shape[1], len(head["weight"]), device="meta")
        self.head.load_state_dict(head, assign=True)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(functional.normalize(self.tower(pixel_values=images)[self.output]))


def reads_prompts(name: str, stored: dict[str, Any]) -> bool:
    """Whether the checkpoint has both towers and a tokenizer."""
    if stored.get("model_type") not in TOWERS or classifier_class(stored):
        return False
    with loading(name):
        return any(find_file(name, file) for file in ("tokenizer.json", TOWERS[stored["model_type"]].vocabulary[0]))


def has_head(name: str, stored: dict[str, Any]) -> bool:
    """Whether it is a zero-shot classifier that a repair saved."""
    if stored.get("model_type") not in [f"{kind}_vision_model" for kind in TOWERS]:
        return False
    with loading(name):
        return find_file(name, HEAD) is not None


def open_zero_shot(
    name: str,
    class_names: Sequence[str],
    prompts: Prompts | None,
    given: Stated,
    examples: Sequence[Image.Image],
    device: torch.device,
) -> Network:
    """Its logits are those of the whole model, with the embeddings of each class's prompts averaged."""
    with loading(name) as transformers:
        stored = read_settings(name, "config.json")
        kind = stored["model_type"].removesuffix("_vision_model")
        towers, is_saved = TOWERS[kind], kind != stored["model_type"]
        texts = [] if is_saved else class_prompts(class_names, prompts)
        weights = read_weights(name, trusted=name in TRUSTED and not Path(name).is_dir())

        def load(part: str) -> Any:
            model_class = getattr(transformers, f"{towers.prefix}{part.title()}Model{towers.suffix}")
            own = stored if is_saved else stored.get(f"{part}_config") or {}
            shared = {key: stored[key] for key in ["projection_dim"] if key in stored}  # it overrules the tower's
            return with_weights(name, model_class, architecture(model_class.config_class, own | shared), weights)

        tower, processor = load("vision"), read_processor(name)
        if is_saved:
            head = load_file(str(find_file(name, HEAD)))
            class_names = list(tower.config.id2label.values())
        else:
            embeddings = _embedded(texts, _tokenizer(name, towers, transformers), load("text"), towers.text_output)
            bias = torch.full([len(texts)], float(weights.get("logit_bias", 0)))
            head = {"weight": weights["logit_scale"].float().exp() * embeddings, "bias": bias}
        module = ZeroShot(tower, towers.image_output, head)
    tower.config.id2label = dict(enumerate(class_names))
    tower.config.label2id = {label: number for number, label in enumerate(class_names)}
    usual = Stated(read_size(tower.config.image_size), FAMILIES[kind].normalisation, "rgb", towers.crop)
    prepare = processing(processor, given, grey=False) if processor else given.over(usual).preprocessing()
    if not is_saved:
        how = f"It is used zero-shot, with prompts such as {texts[0][0]!r}."
        prepare = replace(prepare, description=f"{how} {prepare.description}")
    settings = f"zero-shot {json.dumps(below_head(tower.config.to_dict()), sort_keys=True, default=str)}"
    return open_network(name, module, prepare, class_names, partial(_write, processor), examples, device, settings)


def class_prompts(class_names: Sequence[str], prompts: Prompts | None) -> list[list[str]]:
    """The texts for each class. One that a mapping leaves out gets the usual template."""
    read = {} if prompts is None else _read_prompts(prompts)
    if isinstance(read, Mapping):
        found = named_outputs(class_names, list(map(str, read)))
        for key in (key for key, rows in zip(read, found, strict=True) if len(rows) != 1):
            raise CompogenError(f"In the prompts: {unknown_name('class', str(key), class_names)}")
        templates = {rows[0]: _texts(value) for rows, value in zip(found, read.values(), strict=True)}
    else:
        for text in (text for text in _texts(read) if "{}" not in text):
            raise CompogenError(f"The prompt {text!r} would be the same for every class. {PROMPTS_HINT}")
        templates = dict.fromkeys(range(len(class_names)), _texts(read))
    texts = []
    for row, name in enumerate(class_names):
        words = bare_name(name).replace("_", " ")
        if WORDNET_ID.fullmatch(words) and "{}" in "".join(templates.get(row, [TEMPLATE])):
            raise CompogenError(f"The class {name!r} is a WordNet id. Give --prompts a mapping that describes each.")
        if row not in templates and not re.search(r"[^\W\d]", words):
            raise CompogenError(f"The class {name!r} has no name to make a prompt of. Add --prompts. {PROMPTS_HINT}")
        texts.append([template.replace("{}", words) for template in templates.get(row, [TEMPLATE])])
    return texts


def _read_prompts(prompts: Prompts) -> Any:
    if not isinstance(prompts, str | os.PathLike):
        return plain(prompts)
    path = Path(prompts)
    if isinstance(prompts, str) and "{}" in prompts:
        return prompts
    if path.suffix.lower() in (".json", ".yaml", ".yml"):
        return read_structured(path)
    return list(filter(str.strip, read_text(path, "text", MOST_YAML_BYTES).splitlines()))


def _texts(value: Any) -> list[str]:
    texts = list(value) if isinstance(value, list | tuple) else [value]
    if not texts or not all(isinstance(text, str) and text.strip() for text in texts):
        raise CompogenError(f"The prompts are given as {value!r:.80}. {PROMPTS_HINT}")
    return [text.strip() for text in texts]


def _tokenizer(name: str, towers: Towers, transformers: Any) -> Any:
    """From tokenizer.json where there is one, since SigLIP's own class needs sentencepiece."""
    stored = read_settings(name, "tokenizer_config.json", optional=True)
    if file := find_file(name, "tokenizer.json"):
        pad = stored.get("pad_token") or ("<|endoftext|>" if towers is TOWERS["clip"] else "</s>")
        pad = pad["content"] if isinstance(pad, dict) else pad
        return transformers.PreTrainedTokenizerFast(tokenizer_file=file, pad_token=pad)
    files = [find_file(name, file) for file in towers.vocabulary]
    try:
        return getattr(transformers, f"{towers.prefix}Tokenizer")(*files)
    except ImportError as error:
        raise CompogenError(
            f"{name} has no tokenizer.json. For its tokenizer, run: pip install sentencepiece"
        ) from error


def _embedded(texts: list[list[str]], tokenizer: Any, tower: Any, output: str) -> Tensor:
    """Unit vectors [class, dim]. SigLIP was trained on lower case, padded to its full length and with no mask."""
    flat, length = [text.lower() for part in texts for text in part], tower.config.max_position_embeddings
    tokens = tokenizer(flat, padding="max_length", truncation=True, max_length=length, return_tensors="pt")

    @torch.no_grad()
    def embed(ids: Tensor) -> Tensor:
        return functional.normalize(tower(input_ids=ids)[output])

    # One thread for each batch gives the same layer on any count of cores, and a run is known by it.
    embeddings = torch.cat([*in_threads(embed, tokens["input_ids"].split(PROMPTS_AT_ONCE))])
    return functional.normalize(torch.stack([part.mean(0) for part in embeddings.split(list(map(len, texts)))]))


def _write(processor: Any, network: Network, scratch: Path, folder: Path) -> str:
    model: Any = network.module
    with quietly():
        for part in filter(None, [model.tower, processor]):
            part.save_pretrained(scratch)
    save_file({key: value.cpu().contiguous() for key, value in model.head.state_dict().items()}, scratch / HEAD)
    kind = type(model.tower).__name__
    lines = [
        "import safetensors.torch, transformers",
        "from torch.nn.functional import linear, normalize",
        f"tower = transformers.{kind}.from_pretrained({str(folder)!r})  # its config.id2label names the classes",
        *[f"processor = transformers.AutoImageProcessor.from_pretrained({str(folder)!r})"] * bool(processor),
        f"head = safetensors.torch.load_file({str(folder / HEAD)!r})",
        "def model(pixel_values):",
        f"    return linear(normalize(tower(pixel_values=pixel_values).{model.output}), **head)",
    ]
    return "\n".join(lines)
