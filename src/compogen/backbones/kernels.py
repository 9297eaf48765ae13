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
LEAST_GAIN = 1.25  # wide, so that a processor makes the same choice each time, and so rounds alike
TIMED_SHAPE = 256, 384, 768  # tokens, inputs, outputs
TRIALS, SURE = 7, 3
INT8_PRODUCT = """<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
product (float[rows, width] inputs) => (float[rows, outputs] sums) {
    sums = com.microsoft.DynamicQuantizeMatMul(inputs, weights, steps)
}"""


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
    """ONNX Runtime's, with a scale for each output and for each token, since a few tokens are far larger than the rest.

    Weights have seven bits, because with eight the sums overflow on a processor that has only AVX2.
    """
    import onnxruntime
    from onnx import numpy_helper, parser

    steps = weight.abs().amax(dim=1).clamp(min=1e-12) / 63
    model, options = parser.parse_model(INT8_PRODUCT), onnxruntime.SessionOptions()
    whole, offsets = (weight.T / steps).round().to(torch.int8), torch.zeros_like(steps) if bias is None else bias
    constants = {"weights": whole, "steps": steps}
    model.graph.initializer.extend(numpy_helper.from_array(part.numpy(), name) for name, part in constants.items())
    options.intra_op_num_threads, options.enable_cpu_mem_arena = 1, False  # each image has a thread of its own
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])

    def product(inputs: Tensor) -> Tensor:
        rows = inputs.flatten(0, -2)
        sizes = rows.abs().amax(dim=1, keepdim=True).clamp_(min=1e-12)
        sums = torch.from_numpy(session.run(None, {"inputs": (rows / sizes).numpy()})[0])
        return torch.addcmul(offsets, sums, sizes, out=sums).unflatten(0, inputs.shape[:-1])

    return product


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
    # An emulated one can take a thousand times as long, but a single slow trial may only have been interrupted.
    while len(times) < TRIALS and (len(times) < SURE or min(times) < limit):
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


class Accelerated(nn.Module):
    """Stands for a linear layer or a pointwise convolution. Some networks read their layers' weights, so those stay."""

    def __init__(self, product: Product, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.product, self.weight, self.bias = product, weight, bias

    def forward(self, inputs: Tensor) -> Tensor:
        return self.product(inputs) if self.weight.ndim == 2 else self.product(inputs.movedim(-3, -1)).movedim(-1, -3)


def accelerate(module: nn.Module, kernels: tuple[Kernel, ...] = EXACT, kept: Container[str | None] = ()) -> None:
    """In place, for inference alone: its layers, but for those `kept`, no longer follow changes to their weights."""
    parts: dict[str, Any] = dict(module.named_modules(remove_duplicate=False))
    for name, part in parts.items():
        if not name or name in kept or not (type(part) is nn.Linear or _is_pointwise(part)):
            continue
        weight, bias = part.weight, part.bias
        if weight.is_cpu and weight.numel() >= FEWEST_WEIGHTS and (kernel := fastest(kernels)) is not plain:
            product = kernel(weight.detach().flatten(1), None if bias is None else bias.detach())
            module.set_submodule(name, Accelerated(product, weight, bias))


def _is_pointwise(part: nn.Module) -> bool:
    is_plain = type(part) is nn.Conv2d and part.groups == 1
    return is_plain and (part.kernel_size, part.stride, part.padding) == ((1, 1), (1, 1), (0, 0))
