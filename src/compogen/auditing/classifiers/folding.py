"""Speeds a network up for inference by folding each batch normalisation into the convolution before it."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn

from compogen.support.errors import CompogenError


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
        try:
            if (trial(faster) - expected).abs().max() <= 1e-4 * expected.abs().max():
                return faster
        except CompogenError:
            continue
    return module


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
