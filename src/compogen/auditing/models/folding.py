"""Speeds a network up for inference: batch normalisations join their convolutions, and products get faster kernels."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn

from compogen.backbones.kernels import accelerate
from compogen.support.errors import CompogenError


@torch.no_grad()
def twin(module: nn.Module) -> nn.Module:
    """A copy that shares the weights."""
    return copy.deepcopy(module, {id(weight): weight for weight in [*module.parameters(), *module.buffers()]})


def folded(module: nn.Module, trial: Callable[[nn.Module], Tensor]) -> nn.Module:
    """A faster copy, or `module` if `trial` tells them apart, as where a convolution's output has a second use."""
    if not any(map(_is_plain_norm, module.modules())):
        return module
    pairs, expected = _pairs(twin(module), trial)
    for layout in torch.channels_last, torch.contiguous_format:  # a forward pass with `view` may refuse the first
        faster = twin(module)
        for convolution, norm in pairs:
            parts = faster.get_submodule(convolution), module.get_submodule(norm)
            fused = nn.utils.fuse_conv_bn_eval(*parts)  # type: ignore[type-var, arg-type]
            faster.set_submodule(convolution, fused.to(memory_format=layout))  # type: ignore[call-overload]
            faster.set_submodule(norm, nn.Identity())
        if _agrees(faster, trial, expected):
            return faster
    return module


def accelerated(module: nn.Module, trial: Callable[[nn.Module], Tensor], head: str | None) -> nn.Module:
    """A copy with this processor's fastest kernels, or `module` if `trial` tells them apart."""
    accelerate(faster := twin(module), kept={head})
    return faster if _agrees(faster, trial, trial(module)) else module


def _agrees(module: nn.Module, trial: Callable[[nn.Module], Tensor], expected: Tensor) -> bool:
    try:
        return bool((trial(module) - expected).abs().max() <= 1e-4 * expected.abs().max())
    except CompogenError:
        return False


def _is_plain_norm(part: nn.Module) -> bool:
    return type(part) is nn.BatchNorm2d and part.track_running_stats


def _pairs(module: nn.Module, trial: Callable[[nn.Module], Tensor]) -> tuple[list[tuple[str, str]], Tensor]:
    """The names of each convolution and of the normalisation that takes its output, and the trial's result."""
    names = {part: name for name, part in module.named_modules()}
    latest: dict[str, Tensor] = {}
    pairs: dict[str, str] = {}

    def note(part: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if type(part) is nn.Conv2d:
            latest[names[part]] = output
        else:
            pairs.update({name: names[part] for name, made in latest.items() if inputs and made is inputs[0]})

    for part in names:
        if _is_plain_norm(part) or (type(part) is nn.Conv2d and isinstance(part.weight, nn.Parameter)):
            part.register_forward_hook(note)
    result = trial(module)
    return list(pairs.items()), result
