"""Derivatives of any order from backward passes alone, which more of torch supports than forward mode."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from compogen.nn.protocols import Decoded
from compogen.support.errors import CompogenError

Function = Callable[[Tensor], Decoded | Tensor]


def check_latent(latent: Tensor, name: str = "The latent") -> None:
    if not isinstance(latent, Tensor):
        raise CompogenError(f"{name} must be a tensor [batch, slots, dim], and is {type(latent).__name__}.")
    if latent.ndim != 3 or not latent.numel() or not latent.is_floating_point():
        raise CompogenError(
            f"{name} must be non-empty floats [batch, slots, dim], and is {latent.dtype} {list(latent.shape)}. "
            "Split a flat vector into slots with `.unflatten(1, (slots, -1))`."
        )


def values_of(function: Function, points: Tensor) -> Tensor:
    result = function(points)
    values = result if isinstance(result, Tensor) else result[0]
    if values.shape[:1] != points.shape[:1]:
        raise CompogenError(
            f"The function turned a batch of {len(points)} into shape {list(values.shape)}. "
            "It must return one row for each row of its input."
        )
    return values[:, None] if values.ndim == 1 else values


def _layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    axes = tuple(range(-len(normalized_shape), 0))
    centred = input - input.mean(axes, keepdim=True)
    normal = centred * (centred.square().mean(axes, keepdim=True) + eps).rsqrt()
    normal = normal if weight is None else normal * weight
    return normal if bias is None else normal + bias


def _instance_norm(input: Tensor, **options: Any) -> Tensor:
    if not options["use_input_stats"]:
        return functional.instance_norm(input, **options)
    return functional.group_norm(input, input.shape[1], options["weight"], options["bias"], options["eps"])


_EQUIVALENTS: dict[Any, Any] = {functional.layer_norm: _layer_norm, functional.instance_norm: _instance_norm}


class _Unfused(TorchFunctionMode):
    """Replaces the normalisations whose fused kernels give wrong derivatives from the third on, with no error."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # A checkpoint would recompute with the fused kernel. These inner hooks leave it nothing to recompute.
        with saved_tensors_hooks(Tensor.detach, lambda saved: saved):
            return _EQUIVALENTS.get(func, func)(*args, **(kwargs or {}))


@contextmanager
def differentiating() -> Iterator[None]:
    """Gradients are on in this block, whatever the caller's mode."""
    with torch.inference_mode(False), torch.enable_grad():
        yield


def trace(function: Function, points: Tensor) -> tuple[Tensor, Tensor]:
    """A copy of `points` to differentiate by, and the function's values there. Call it while `differentiating`."""
    points = points.clone().requires_grad_()
    # Fused attention has no second derivative.
    with sdpa_kernel(SDPBackend.MATH), _Unfused():
        values = values_of(function, points)
    if not values.requires_grad:
        raise CompogenError(
            "The function's output has no gradient. Remove `torch.no_grad` and `.detach()` from it, "
            "or use `interaction`, which needs no derivatives."
        )
    return points, values


def pull_back(values: Tensor, points: Tensor, weights: Tensor, *, again: bool = True) -> Tensor:
    """The gradient by `points` of the sum of `values` times `weights`; differentiable if `again`."""
    gradient = None
    if values.requires_grad:
        (gradient,) = torch.autograd.grad(
            values, points, weights, retain_graph=True, create_graph=again, allow_unused=True
        )
    # A polynomial's derivatives run out. Its zeros stay on the graph so that they can still be a loss.
    return points * 0 if gradient is None else gradient


def directional(function: Function, points: Tensor, directions: Sequence[Tensor], *, again: bool) -> Tensor:
    """The derivative D^n f(points)[v_1, ..., v_n], shaped like the function's values."""
    points, values = trace(function, points)
    # The result is linear in these weights, so its gradient by them is every output's derivative at once.
    weights = torch.zeros_like(values, requires_grad=True)
    gradient = pull_back(values, points, weights)
    for direction in directions[:-1]:
        gradient = pull_back(gradient, points, direction)
    return pull_back(gradient, weights, directions[-1], again=again)


def jacobian_columns(function: Function, points: Tensor, copies: int = 1) -> Iterator[Tensor]:
    """The derivative of the values by each coordinate of a point in turn, all from one forward pass.

    With `copies`, that many coordinates share a backward pass, which pays where a pass is too small to fill the CPU.
    """
    count = len(points)
    points, values = trace(function, torch.cat([points.detach()] * copies))
    generator = torch.Generator().manual_seed(0)
    weights = torch.randn(values.shape, generator=generator).to(values).requires_grad_()
    gradient = pull_back(values, points, weights).flatten(1)
    # Under random weights, only a coordinate that the function ignores has no gradient.
    used = gradient.ne(0).any(dim=0)

    def used_columns() -> Iterator[Tensor]:
        for coordinates in used.nonzero()[:, 0].split(copies):
            axes = gradient.new_zeros(copies, count, len(used))
            axes[torch.arange(len(coordinates)), :, coordinates] = 1
            yield from pull_back(gradient, weights, axes.flatten(0, 1), again=False).split(count)[: len(coordinates)]

    columns = used_columns()
    for needed in used.tolist():
        yield next(columns) if needed else torch.zeros_like(values[:count])


def jacobian_rows(encoder: Function, points: Tensor) -> Tensor:
    """An encoder's Jacobian [batch, slots, dim, input], with a point flattened."""
    points, latent = trace(encoder, points.detach())
    check_latent(latent, "The encoder's output")
    ones = latent.new_ones(len(points))
    rows = [pull_back(column, points, ones, again=False).detach().flatten(1) for column in latent.flatten(1).T]
    return torch.stack(rows, dim=1).unflatten(1, latent.shape[1:])


def precise(values: Tensor) -> Tensor:
    """At least float32: sums of squares overflow in half precision."""
    return values.to(torch.promote_types(values.dtype, torch.float32))
