"""Mistakes in what a user hands to search or replay, named before any work is done."""

import dataclasses
from typing import Any

import numpy as np
import torch
from torch import Tensor

from compogen.inversion.decoding import decode
from compogen.nn.protocols import Decoder, Encoder
from compogen.support.arguments import require_between, whole_number, wrong_argument
from compogen.support.errors import CompogenError
from compogen.support.registry import running


def check_method(method: Any, kinds: tuple[type, ...], positive: tuple[str, ...] = ()) -> Any:
    """A copy whose counts are ints. No number may be negative, and those in `positive` not zero."""
    if not isinstance(method, kinds):
        raise wrong_argument("method", " or ".join(f"{kind.__name__}(...)" for kind in kinds), method)
    fields, counts = vars(method), {}
    for name, field in method.__dataclass_fields__.items():  # type: ignore[attr-defined]
        if field.type is int:
            counts[name] = whole_number(name, fields[name])
        if field.type in (int, float):
            require_between(name, fields[name], int(name in positive))
        elif fields[name] is not None and not callable(fields[name]):
            raise wrong_argument(name, "callable", fields[name])
    return dataclasses.replace(method, **counts)  # type: ignore[type-var]


def check_images(images: Any) -> Tensor:
    if isinstance(images, np.ndarray) and images.dtype.kind == "f":
        images = torch.tensor(images, dtype=torch.float32)
    if not isinstance(images, Tensor) or not images.is_floating_point() or images.ndim < 2 or not len(images):
        raise CompogenError(f"The images must be floats [batch, channel, H, W], and are {_described(images)}.")
    return images


def first_guess(encoder: Encoder, images: Tensor) -> Tensor:
    if not callable(encoder):
        raise wrong_argument("encoder", "a module or a function", encoder)
    with running(f"The encoder failed on images {list(images.shape)}", passing=torch.OutOfMemoryError):
        latents = encoder(images)
    return check_latents("The encoder must return", latents, len(images))


def check_latents(demand: str, latents: Any, count: int | None = None) -> Tensor:
    is_floats = isinstance(latents, Tensor) and latents.is_floating_point()
    if not is_floats or latents.ndim != 3 or not latents.numel() or count not in (None, len(latents)):
        raise CompogenError(f"{demand} a float tensor [{count or 'image'}, slots, dim], and not {_described(latents)}.")
    return latents


def check_decoder(decoder: Decoder, latents: Tensor, images: Tensor | None, needs_gradients: bool = False) -> None:
    """`images` are what it should give, where that is known."""
    if not callable(decoder):
        raise wrong_argument("decoder", "a module or a function", decoder)
    trial = latents.detach().clone().requires_grad_(needs_gradients)
    failure = f"The decoder failed on latents {list(latents.shape)}"
    with running(failure, passing=torch.OutOfMemoryError), torch.set_grad_enabled(needs_gradients):
        values = decode(decoder, trial).values
    if not isinstance(values, Tensor) or (images is not None and values.shape != images.shape):
        shape = "" if images is None else f" {list(images.shape)}"
        raise CompogenError(f"The decoder must return images{shape} as a tensor, and not {_described(values)}.")
    if needs_gradients and not values.requires_grad:
        raise CompogenError("Search needs gradients through the decoder, and this has none. Do not detach its images.")


def _described(value: Any) -> str:
    kind = type(value).__name__
    return f"{kind} {value.dtype} {list(value.shape)}" if isinstance(value, Tensor | np.ndarray) else kind
