"""DINOv2 (Oquab et al. 2023) for inference, on the weights that transformers stores.

Importing transformers' own takes as long as segmenting fifty photographs, and its layers differ between versions.
"""

import math
from collections.abc import Container, Iterator
from functools import lru_cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from compogen.backbones.hub_files import could_be_checkpoint, pinned, read_settings, read_weights, reading
from compogen.backbones.pretrained import IMAGENET, SHORT_NAMES
from compogen.backbones.weights import Weights
from compogen.support.errors import CompogenError, counted

Grid = tuple[int, int]
KINDS = "dinov2", "dinov2_with_registers"
KEPT_GRIDS = 16  # each takes up to a megabyte


class Seen(NamedTuple):
    """What a block's attention works on."""

    tokens: Tensor  # [image, token, dim], normalised
    queries: Tensor  # [image, head, token, dim]
    keys: Tensor


def _linear(weight: Tensor, bias: Tensor, scale: Tensor | None = None) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], len(weight), device="meta")
    weight, bias = (weight, bias) if scale is None else (scale[:, None] * weight, scale * bias)
    layer.weight, layer.bias = nn.Parameter(weight), nn.Parameter(bias)
    return layer


def _norm(epsilon: float, weight: Tensor, bias: Tensor) -> nn.LayerNorm:
    layer = nn.LayerNorm(len(weight), epsilon, device="meta")
    layer.weight, layer.bias = nn.Parameter(weight), nn.Parameter(bias)
    return layer


def _names(settings: dict[str, Any]) -> Iterator[str]:
    """As checkpoints name them, in the order in which the layers take them."""

    def both(*layers: str) -> list[str]:
        return [f"{layer}.{part}" for layer in layers for part in ("weight", "bias")]

    tokens = ["cls_token", "mask_token", "position_embeddings", "register_tokens"][
        : 3 + KINDS.index(settings["model_type"])
    ]
    yield from (f"embeddings.{name}" for name in (*tokens, *both("patch_embeddings.projection")))
    attention = (
        f"attention.{name}" for name in ("attention.query", "attention.key", "attention.value", "output.dense")
    )
    mlp = ("mlp.weights_in", "mlp.weights_out") if settings.get("use_swiglu_ffn") else ("mlp.fc1", "mlp.fc2")
    block = [*both("norm1", *attention), "layer_scale1.lambda1", *both("norm2", *mlp), "layer_scale2.lambda1"]
    yield from (f"encoder.layer.{index}.{name}" for index in range(settings["num_hidden_layers"]) for name in block)
    yield from both("layernorm")


class Block(nn.Module):
    """Queries, keys and values come from one product, and each branch's scale is folded into its last layer."""

    def __init__(self, weights: list[Tensor], settings: dict[str, Any]) -> None:
        """`weights` are in the order of `_names`."""
        super().__init__()
        self.heads, self.is_gated = settings["num_attention_heads"], bool(settings.get("use_swiglu_ffn"))
        self.norms = nn.ModuleList(_norm(settings["layer_norm_eps"], *weights[at : at + 2]) for at in (0, 11))
        self.inward = _linear(torch.cat(weights[2:8:2]), torch.cat(weights[3:8:2]))
        self.outward = _linear(*weights[8:11])
        self.widen, self.narrow = _linear(*weights[13:15]), _linear(*weights[15:18])

    def forward(self, tokens: Tensor) -> tuple[Tensor, Seen]:
        normed = self.norms[0](tokens)
        queries, keys, values = self.inward(normed).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(queries, keys, values)
        tokens = tokens + self.outward(mixed.transpose(1, 2).flatten(2))
        hidden = self.widen(self.norms[1](tokens))
        if self.is_gated:
            gates, hidden = hidden.chunk(2, dim=2)
            return tokens + self.narrow(functional.silu(gates) * hidden), Seen(normed, queries, keys)
        return tokens + self.narrow(functional.gelu(hidden)), Seen(normed, queries, keys)


class Dinov2(nn.Module):
    mean: Tensor
    deviation: Tensor

    def __init__(self, name: str) -> None:
        """From a short name, a Hub name or a folder."""
        super().__init__()
        self.name = SHORT_NAMES.get(name, name)
        with reading(self.name):
            if not could_be_checkpoint(self.name):
                raise FileNotFoundError("It is not a folder, or a Hub name such as facebook/dinov2-small.")
            settings = read_settings(source := pinned(self.name), "config.json")
            self._adopt(weights := _weights(source, settings), settings)
        self.weights = Weights.of(weights, IMAGENET, source)
        self.digest = self.weights.digest
        self.requires_grad_(False)
        self.places = lru_cache(KEPT_GRIDS)(partial(_places, self.special, self.positions))

    def _adopt(self, weights: dict[str, Tensor], settings: dict[str, Any]) -> None:
        def under(prefix: str) -> list[Tensor]:
            return [weight for key, weight in weights.items() if key.startswith(prefix)]

        for label, values in zip(("mean", "deviation"), IMAGENET, strict=True):
            self.register_buffer(label, torch.tensor(values))
        first, _, positions, *registers, kernel, bias = under("embeddings.")
        self.width, self.patch = len(kernel), kernel.shape[2]
        self.special = nn.Parameter(torch.cat([first + positions[:, :1], *registers], dim=1)[0])
        side = math.isqrt(positions.shape[1] - 1)
        self.positions = nn.Parameter(positions[:, 1:].unflatten(1, (side, side)).permute(0, 3, 1, 2))
        self.embed = _linear(kernel.permute(0, 2, 3, 1).flatten(1), bias)
        depth = settings["num_hidden_layers"]
        self.blocks = nn.ModuleList(Block(under(f"encoder.layer.{index}."), settings) for index in range(depth))
        self.norm = _norm(settings["layer_norm_eps"], *under("layernorm."))

    def forward(self, pixels: Tensor, places: Tensor, watched: Container[int] = ()) -> tuple[Tensor, dict[int, Seen]]:
        """The final tokens, and what the `watched` blocks saw, of uint8 [image, patch, row x column x colour]."""
        values = ((pixels.unflatten(2, (-1, 3)) / 255 - self.mean) / self.deviation).flatten(2)
        tokens, seen = places + functional.pad(self.embed(values), (0, 0, len(self.special), 0)), {}
        for index, block in enumerate(self.blocks):
            tokens, inside = block(tokens)
            if index in watched:
                seen[index] = inside
        return self.norm(tokens), seen


def _places(special: Tensor, positions: Tensor, grid: Grid) -> Tensor:
    """The tokens [token, dim], less what the pixels add. The class token and any registers come first."""
    has_registers = len(special) > 1  # only those models were trained with antialiasing
    resized = functional.interpolate(positions, grid, mode="bicubic", antialias=has_registers)
    return torch.cat([special, resized[0].flatten(1).T])


def _weights(name: str, settings: dict[str, Any]) -> dict[str, Tensor]:
    if (kind := settings.get("model_type")) not in KINDS:
        raise CompogenError(f"{name} is a {kind} model, and photographs need a DINOv2. Give another --backbone.")
    if settings.get("hidden_act", "gelu") != "gelu":
        raise CompogenError(f"{name} has the activation {settings['hidden_act']}, and DINOv2 has gelu. Give another.")
    stored = {key.removeprefix(f"{kind}."): weight for key, weight in read_weights(name, trusted=False).items()}
    if missing := [key for key in _names(settings) if key not in stored]:
        raise CompogenError(
            f"{name} lacks {counted(len(missing), 'weight')}, such as {missing[0]}. Give a complete checkpoint."
        )
    return {key: stored[key].float() for key in _names(settings)}
