"""One way to call any encoder or decoder, whatever it returns, and the checks of what a user hands over."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from compogen.nn.protocols import Decoded, Decoder, Encoder, Layout
from compogen.support.errors import CompogenError, require_between, whole_number, wrong_argument
from compogen.support.registry import running


def decode(decoder: Decoder, latent: Tensor, pixels: Tensor | None = None) -> Decoded:
    result = decoder(latent) if pixels is None else decoder(latent, pixels)  # type: ignore[call-arg]
    return Decoded(*result) if isinstance(result, tuple | list) else Decoded(result)


def layout_of(decoder: Decoder) -> Layout | None:
    layout = getattr(decoder, "layout", None)
    return layout if isinstance(layout, Layout) else None


def squared_error(decoder: Decoder, latent: Tensor, images: Tensor, pixels: Tensor | None = None) -> Tensor:
    """The mean squared error of each image."""
    targets = images if pixels is None else images.flatten(2)[..., pixels]
    return (decode(decoder, latent, pixels).values - targets).square().flatten(1).mean(dim=1)


@contextmanager
def frozen(*parts: object) -> Iterator[None]:
    """Hold the modules among `parts` in evaluation mode without gradients, then give them back as they were."""
    modules = [module for part in parts if isinstance(part, nn.Module) for module in part.modules()]
    modes = [(module, module.training) for module in modules]
    weights = [weight for module in modules for weight in module.parameters(recurse=False) if weight.requires_grad]
    for module in modules:
        module.training = False
    for weight in weights:
        weight.requires_grad_(False)
    try:
        yield
    finally:
        for module, training in modes:
            module.training = training
        for weight in weights:
            weight.requires_grad_(True)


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
