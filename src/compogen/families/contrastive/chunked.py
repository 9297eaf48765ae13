"""Convolutions with batch normalisation, a few frames at a time.

The maps of a large batch take hundreds of megabytes each. A CPU then spends much of a step on fetching fresh memory
and on passes through it, where a few frames stay in its cache.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint


def _affine(chunk: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    """Of each channel. Batch norm's kernel does it, and its gradients, in far fewer passes than broadcasting."""
    zeros = torch.zeros_like(scale)
    return functional.batch_norm(chunk, zeros, zeros, scale, shift, eps=1.0)


class _Moments(torch.autograd.Function):
    """Each channel's mean and variance, with a gradient that takes one pass."""

    @staticmethod
    def forward(context: Any, chunk: Tensor) -> Tensor:
        mean, variance = torch.batch_norm_update_stats(chunk, None, None, 0)
        context.save_for_backward(chunk, mean)
        return torch.stack([mean, variance])

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        chunk, mean = context.saved_tensors
        by_mean, by_variance = gradient / chunk[:, 0].numel()
        return _affine(chunk, 2 * by_variance, by_mean - 2 * by_variance * mean)


def _statistics(norm: nn.BatchNorm2d, chunks: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """The scale and shift that normalise the whole batch. The running statistics move as in the norm's own call."""
    counts = [chunk[:, 0].numel() for chunk in chunks]
    shares = chunks[0].new_tensor(counts) / sum(counts)
    means, variances = torch.stack([_Moments.apply(chunk) for chunk in chunks]).unbind(1)
    mean = shares @ means
    variance = shares @ (variances + (means - mean).square())
    with torch.no_grad():
        norm.get_buffer("running_mean").lerp_(mean, norm.momentum or 0)
        norm.get_buffer("running_var").lerp_(variance * sum(counts) / (sum(counts) - 1), norm.momentum or 0)
        norm.get_buffer("num_batches_tracked").add_(1)
    scale = norm.weight * (variance + norm.eps).rsqrt()
    return scale, norm.bias - mean * scale


def _stage(activation: nn.Module, convolution: nn.Module, chunk: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    return convolution(activation(_affine(chunk, scale, shift)))


def in_chunks(layers: Sequence[nn.Module], images: Tensor, size: int) -> Tensor:
    """What the layers give in training, if they are convolutions with a batch norm and an activation between them."""
    chunks = [layers[0](chunk) for chunk in images.split(size)]
    for norm, *stage in zip(layers[1::3], layers[2::3], layers[3::3], strict=True):
        assert isinstance(norm, nn.BatchNorm2d)
        affine = _statistics(norm, chunks)
        # The backward pass repeats the cheap part of a stage, and stops before the convolution.
        chunks = [
            checkpoint(_stage, *stage, chunk, *affine, use_reentrant=False, preserve_rng_state=False)
            for chunk in chunks
        ]
    return torch.cat(chunks)
