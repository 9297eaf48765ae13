"""Brady et al.'s pretrained base encoders, through transformers: frozen, or with LoRA through peft (appendix B.2)."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from compogen.backbones.hub_files import (
    architecture,
    could_be_checkpoint,
    loading,
    pinned,
    read_settings,
    read_weights,
    with_weights,
)
from compogen.backbones.kernels import EXACT, Kernel, accelerate, bfloat16, fastest
from compogen.backbones.weights import Normalisation, Weights
from compogen.data.io.pictures import reduced
from compogen.support.cache import Tensors, cache_key, cached
from compogen.support.errors import CompogenError, require

SHORT_NAMES = {
    "dinov1": "facebook/dino-vitb16",
    "ijepa": "facebook/ijepa_vith14_1k",
    "dinov2": "facebook/dinov2-small",
    "clip": "openai/clip-vit-base-patch16",
    "siglip2": "google/siglip2-base-patch16-224",
}
LORA = {"r": 16, "lora_alpha": 32, "lora_dropout": 0.1}
# Images x patches x width x layers. The backward pass keeps about 110 bytes for each, so this is under 4 GB.
MOST_LORA_ACTIVATIONS = 2**25

IMAGENET: Normalisation = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CLIP: Normalisation = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
HALF: Normalisation = (0.5, 0.5, 0.5), (0.5, 0.5, 0.5)


class Family(NamedTuple):
    model_class: str
    normalisation: Normalisation
    resizes_itself: bool = False  # others must be asked to interpolate their position embeddings


FAMILIES = {
    "vit": Family("ViTModel", IMAGENET),
    "ijepa": Family("IJepaModel", IMAGENET),  # as its makers trained it, whatever the Hub's processor says
    "dinov2": Family("Dinov2Model", IMAGENET, True),
    "dinov2_with_registers": Family("Dinov2WithRegistersModel", IMAGENET, True),
    "clip": Family("CLIPVisionModel", CLIP),
    "clip_vision_model": Family("CLIPVisionModel", CLIP),
    "siglip": Family("SiglipVisionModel", HALF),
    "siglip_vision_model": Family("SiglipVisionModel", HALF),
}


class PretrainedBackbone(nn.Module):
    """Maps images of any size to patch features [batch, width, *grid], each with zero mean and unit variance.

    Its state dict holds only what can be trained, with a fingerprint of the weights that it leaves out.
    """

    mean: Tensor
    deviation: Tensor
    digest: Tensor

    def __init__(self, name: str, grid: tuple[int, int], lora: bool = False) -> None:
        super().__init__()
        self.name, self.grid, self.lora = SHORT_NAMES.get(name, name), grid, lora
        self.model, self.family, self.weights = load_base(self.name)
        self.width: int = self.model.config.hidden_size
        self.patch: int = self.model.config.patch_size
        for label, values in zip(("mean", "deviation"), self.weights.normalisation, strict=True):
            self.register_buffer(label, torch.tensor(values).view(3, 1, 1), persistent=False)
        self.register_buffer("digest", self.weights.digest.clone())
        self.model.requires_grad_(False)
        if lora:
            peft = require("peft", "pretrained", "LoRA")
            peft.inject_adapter_in_model(peft.LoraConfig(target_modules=_projections(self.model), **LORA), self.model)
        self.register_state_dict_post_hook(_leave_out_base_weights)
        self.register_load_state_dict_pre_hook(_keep_base_weights)

    @property
    def fingerprint(self) -> str:
        """Identifies the pretrained weights and the grid: all that frozen features depend on besides the image."""
        return f"{bytes(self.digest.tolist()).hex()[:16]}-{self.grid[0]}x{self.grid[1]}"

    def train(self, mode: bool = True) -> "PretrainedBackbone":
        """Only LoRA's dropout is ever active, so that the base network stays a fixed function."""
        super().train(False)
        for name, module in self.named_modules():
            module.training = mode and "lora_dropout" in name
        return self

    def forward(self, images: Tensor) -> Tensor:
        size = self.grid[0] * self.patch, self.grid[1] * self.patch
        if images.shape[2:] != size:
            images = functional.interpolate(images, size, mode="bicubic", antialias=True).clamp(0, 1)
        options = {} if self.family.resizes_itself else {"interpolate_pos_encoding": True}
        tokens = self.model(pixel_values=(images - self.mean) / self.deviation, **options).last_hidden_state
        patches = functional.layer_norm(tokens[:, -self.grid[0] * self.grid[1] :], (self.width,))
        # Frozen features are cached in half precision. Rounding them here too gives the same answer without the cache.
        return (patches if self.lora else patches.half().float()).mT.unflatten(2, self.grid)


def _base_weights(backbone: PretrainedBackbone, prefix: str) -> dict[str, Tensor]:
    return {f"{prefix}model.{name}": part for name, part in backbone.model.state_dict().items() if "lora_" not in name}


def _leave_out_base_weights(backbone: PretrainedBackbone, state: dict[str, Tensor], prefix: str, _: Any) -> None:
    for name in _base_weights(backbone, prefix):
        del state[name]


def _keep_base_weights(backbone: PretrainedBackbone, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    backbone.weights.require(state.get(f"{prefix}digest", backbone.digest))
    # LoRA's weights are named after transformers' layers, whose names change between its versions.
    adapters = {_adapter(name): f"{prefix}model.{name}" for name in backbone.model.state_dict() if "lora_" in name}
    for name in [name for name in state if name.startswith(f"{prefix}model.")]:
        state[adapters.get(_adapter(name.removeprefix(prefix)), name)] = state.pop(name)
    state.update(_base_weights(backbone, prefix) | {f"{prefix}digest": backbone.digest})


def _adapter(name: str) -> tuple[str, ...]:
    """Its layer, whether it adapts queries, keys or values, and which of LoRA's two factors it is."""
    found = re.search(r"\.(\d+)\..*\.([qkv])\w*\.(lora_[AB])", f".{name}")
    return found.groups() if found else (name,)


@contextmanager
def _opening(name: str, families: dict[str, Family] = FAMILIES) -> Iterator[tuple[Any, Any, Family]]:
    """The checkpoint's model class, config and family. Any failure to read it becomes a message."""
    if not could_be_checkpoint(name):
        raise CompogenError(
            f"{name!r} is not a folder, a Hub name such as facebook/dinov2-small, or one of {', '.join(SHORT_NAMES)}."
        )
    with loading(name) as transformers:
        stored = read_settings(name, "config.json")
        if (model_type := stored.get("model_type")) not in families:
            raise CompogenError(f"{name} has model_type {model_type!r}. The supported ones are {', '.join(families)}.")
        family = families[model_type]
        model_class = getattr(transformers, family.model_class)
        yield model_class, architecture(model_class.config_class, stored.get("vision_config", stored)), family


def patch_side(name: str) -> int:
    """In pixels. It reads no weights."""
    with _opening(SHORT_NAMES.get(name, name)) as (_, config, _):
        return int(config.patch_size)


def lora_images_at_once(name: str, patches: int) -> int:
    """The largest power of two of images that a LoRA step on this base holds in 8 GB. It reads no weights."""
    name = SHORT_NAMES.get(name, name)
    with _opening(name) as (_, config, _):
        fitting: int = MOST_LORA_ACTIVATIONS // (patches * config.hidden_size * config.num_hidden_layers)
    return 1 << max(0, fitting.bit_length() - 1)


def load_base(name: str, families: dict[str, Family] = FAMILIES) -> tuple[Any, Family, Weights]:
    with _opening(name, families) as (model_class, config, family):
        options = {"add_pooling_layer": False} if family.model_class in ("ViTModel", "IJepaModel") else {}
        source = pinned(name)
        trusted = name.partition("@")[0] in SHORT_NAMES.values() and not Path(name).is_dir()
        stored = read_weights(source, trusted)
        weights = Weights.of(stored, _normalisation(source, family), source, trusted)
        return with_weights(name, model_class, config, stored, **options), family, weights


def require_normalisation(name: str) -> None:
    """Before new work with a backbone. Stored runs of a ViT that declares none were made with ImageNet's."""
    with loading(name := SHORT_NAMES.get(name, name)):
        is_vit = could_be_checkpoint(name) and read_settings(name, "config.json").get("model_type") == "vit"
        if is_vit and not {"image_mean", "image_std"} <= set(
            read_settings(name, "preprocessor_config.json", optional=True)
        ):
            raise CompogenError(
                f"{name} does not declare how its images are normalised, and ViTs differ in that. Put a "
                "preprocessor_config.json with its image_mean and image_std beside it. Google's have 0.5."
            )


def _normalisation(name: str, family: Family) -> Normalisation:
    """Models of many makers share `ViTModel`, so there the checkpoint's own processor decides."""
    if family.model_class != "ViTModel":
        return family.normalisation
    stored = read_settings(name, "preprocessor_config.json", optional=True)
    return tuple(stored.get("image_mean", IMAGENET[0])), tuple(stored.get("image_std", IMAGENET[1]))


def _projections(model: nn.Module) -> list[str]:
    """Every attention layer's query, key and value projections, whose names differ between versions."""
    names = [
        name
        for name, module in model.named_modules()
        if isinstance(module, nn.Linear)
        and name.rpartition(".")[2] in ("query", "key", "value", "q_proj", "k_proj", "v_proj")
    ]
    if not names:
        raise CompogenError(f"LoRA found no attention projections in {type(model).__name__}. Use it frozen.")
    return names


# One vector for a picture, from a frozen pretrained model.
BASES = FAMILIES | {"resnet": Family("ResNetModel", IMAGENET, True)}
SIDE = 224  # a picture is squeezed to it, since a crop could lose the object


class Embedder:
    """Several threads may call it at once. Its results are on the CPU."""

    def __init__(self, name: str, device: torch.device, kernels: tuple[Kernel, ...] = (*EXACT, bfloat16)) -> None:
        self._model, self._family, self.weights = load_base(SHORT_NAMES.get(name, name), BASES)
        self._arguments, self._device, self.digest = (self.weights.source, device, kernels), device, self.weights.digest
        self._mean, self._deviation = (torch.tensor(values).view(3, 1, 1) for values in self.weights.normalisation)
        self._model.requires_grad_(False).to(device, memory_format=torch.channels_last)
        self._is_exact = device.type != "cpu" or fastest(kernels) in EXACT
        accelerate(self._model, kernels)

    def __reduce__(self) -> tuple[Any, ...]:
        """Its kernels belong to this processor, and cannot be pickled."""
        return Embedder, self._arguments

    def __call__(self, picture: Image.Image, cache: Path | None = None) -> Tensor:
        """The model's pooled output [dim], or its class token if it has none."""
        pixels = np.array(reduced(picture).resize((SIDE, SIDE), Image.Resampling.BICUBIC))
        key = cache_key("embedding", bytes(self.digest.tolist()), self._is_exact, pixels.tobytes())
        return cached(cache, key, lambda: self._embed(pixels))["embedding"]

    @torch.no_grad()
    def _embed(self, pixels: np.ndarray) -> Tensors:
        image = (torch.from_numpy(pixels).permute(2, 0, 1) / 255 - self._mean) / self._deviation
        options = {} if self._family.resizes_itself else {"interpolate_pos_encoding": True}
        output = self._model(pixel_values=image[None].to(self._device), **options)
        pooled = output.get("pooler_output")
        if pooled is None:  # I-JEPA has no class token
            tokens = output.last_hidden_state
            pooled = tokens[:, 0] if hasattr(self._model.embeddings, "cls_token") else tokens.mean(dim=1)
        return {"embedding": pooled.flatten().cpu().clone()}
