"""One vector for a picture, from a frozen pretrained model."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from compogen.backbones.kernels import EXACT, Kernel, accelerate, bfloat16, fastest
from compogen.backbones.pretrained import FAMILIES, IMAGENET, SHORT_NAMES, Family, load_base
from compogen.data.io.pictures import reduced
from compogen.support.cache import Tensors, cache_key, cached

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
