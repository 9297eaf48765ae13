"""Other ways to compute a frozen network's matrix products on a CPU. One is used only where it is timed to be faster.

torch's own go through MKL, which runs at half speed on AMD's processors.
"""

import time
from collections.abc import Callable, Container
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

Product = Callable[[Tensor], Tensor]
Kernel = Callable[[Tensor, Tensor | None], Product]  # from a layer's weight and bias
FEWEST_WEIGHTS = 2**12  # a smaller layer spends its time in Python
LEAST_GAIN = 1.35  # wide, so that a processor makes the same choice each time, and so rounds alike
TIMED_SHAPE = 256, 384, 768  # tokens, inputs, outputs
TRIALS = 7


def plain(weight: Tensor, bias: Tensor | None) -> Product:
    return lambda inputs: functional.linear(inputs, weight, bias)


def packed(weight: Tensor, bias: Tensor | None) -> Product:
    """oneDNN's, on weights that are laid out for it once."""
    laid_out = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), TIMED_SHAPE[0])
    return lambda inputs: torch.ops.mkldnn._linear_pointwise(inputs.contiguous(), laid_out, bias, "none", [], "")


def bfloat16(weight: Tensor, bias: Tensor | None) -> Product:
    product = packed(weight.bfloat16(), None if bias is None else bias.bfloat16())
    return lambda inputs: product(inputs.bfloat16()).float()


def int8(weight: Tensor, bias: Tensor | None) -> Product:
    """With a scale for each output and for each token, since a few tokens are far larger than the rest."""
    (whole_weights, weight_steps), offsets = _rounded(weight), weight.new_zeros(()) if bias is None else bias

    def product(inputs: Tensor) -> Tensor:
        whole, steps = _rounded(inputs.flatten(0, -2))
        sums = torch._int_mm(whole, whole_weights.T).float().mul_(steps)
        return torch.addcmul(offsets, sums, weight_steps.T, out=sums).unflatten(0, inputs.shape[:-1])

    return product


def _rounded(rows: Tensor) -> tuple[Tensor, Tensor]:
    steps = rows.abs().amax(dim=1, keepdim=True).clamp_(min=1e-12) / 127
    return (rows / steps).round_().to(torch.int8), steps


EXACT: tuple[Kernel, ...] = plain, packed
ROUGH: tuple[Kernel, ...] = (*EXACT, int8)  # a processor with fast bfloat16 has faster int8


def _seconds(kernel: Kernel, limit: float) -> float:
    """The least of a few trials, so that other work on the machine hardly counts. Infinite if it cannot run."""
    tokens, inputs, outputs = TIMED_SHAPE
    generator = torch.Generator().manual_seed(0)
    weight, values = (torch.randn(rows, inputs, generator=generator) for rows in (outputs, tokens))
    times: list[float] = []
    try:
        product = kernel(weight, None)
        product(values[:1])
    except (AttributeError, RuntimeError):  # this build of torch lacks it, or this processor does
        return torch.inf
    while len(times) < TRIALS and sum(times[1:]) < limit:  # an emulated one can take a thousand times as long
        started = time.perf_counter()
        product(values)
        times.append(time.perf_counter() - started)
    return min(times)


@cache
def fastest(kernels: tuple[Kernel, ...]) -> Kernel:
    """On one thread, as pictures are encoded. A later one must be clearly faster than those before it."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        best, least = kernels[0], _seconds(kernels[0], torch.inf)
        for kernel in kernels[1:]:
            if LEAST_GAIN * (seconds := _seconds(kernel, TRIALS * least)) < least:
                best, least = kernel, seconds
    finally:
        torch.set_num_threads(threads)
    return best


def accelerate(module: nn.Module, kernels: tuple[Kernel, ...] = EXACT, kept: Container[str | None] = ()) -> None:
    """In place, for inference alone: its layers, but for those `kept`, no longer follow changes to their weights."""
    parts: dict[str, Any] = dict(module.named_modules())
    for name, part in parts.items():
        if name in kept or not (type(part) is nn.Linear or _is_pointwise(part)):
            continue
        weight, bias = part.weight, part.bias
        if weight.is_cpu and weight.numel() >= FEWEST_WEIGHTS and (kernel := fastest(kernels)) is not plain:
            product = kernel(weight.detach().flatten(1), None if bias is None else bias.detach())
            part.forward = product if weight.ndim == 2 else _over_maps(product)


def _is_pointwise(part: nn.Module) -> bool:
    is_plain = type(part) is nn.Conv2d and part.groups == 1
    return is_plain and (part.kernel_size, part.stride, part.padding) == ((1, 1), (1, 1), (0, 0))


def _over_maps(product: Product) -> Product:
    return lambda maps: product(maps.movedim(-3, -1)).movedim(-1, -3)
