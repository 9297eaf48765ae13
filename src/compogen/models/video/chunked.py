"""Convolutions with batch normalisation, a few frames at a time.

The maps of a large batch take hundreds of megabytes each. A CPU then spends much of a step on fetching fresh memory
and on passes through it, where a few frames stay in its cache.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint


def _statistics(norm: nn.BatchNorm2d, chunks: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """The scale and shift that normalise the whole batch. The running statistics move as in the norm's own call."""
    count = sum(chunk.numel() for chunk in chunks) // norm.num_features
    mean = torch.stack([chunk.sum(dim=(0, 2, 3)) for chunk in chunks]).sum(dim=0) / count
    variance = torch.stack([_Scatter.apply(chunk, mean.detach()) for chunk in chunks]).sum(dim=0) / count
    with torch.no_grad():
        norm.get_buffer("running_mean").lerp_(mean, norm.momentum or 0)
        norm.get_buffer("running_var").lerp_(variance * count / (count - 1), norm.momentum or 0)
        norm.get_buffer("num_batches_tracked").add_(1)
    scale = norm.weight * (variance + norm.eps).rsqrt()
    return scale[:, None, None], (norm.bias - mean * scale)[:, None, None]


class _Scatter(torch.autograd.Function):
    """Each channel's summed squared distance from `mean`, without storing the distances.

    At the true mean, the sum over all chunks has no gradient by it.
    """

    @staticmethod
    def forward(context: Any, chunk: Tensor, mean: Tensor) -> Tensor:
        context.save_for_backward(chunk, mean)
        return (chunk - mean[:, None, None]).square_().sum(dim=(0, 2, 3))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        chunk, mean = context.saved_tensors
        return (chunk - mean[:, None, None]).mul_(2 * gradient[:, None, None]), None


def _stage(convolution: nn.Module, chunk: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    return convolution(torch.addcmul(shift, chunk, scale).relu_())


def in_chunks(layers: Sequence[nn.Module], images: Tensor, size: int) -> Tensor:
    """What the layers give in training, if they are convolutions with a batch norm and a ReLU between each two."""
    chunks = [layers[0](chunk) for chunk in images.split(size)]
    for norm, convolution in zip(layers[1::3], layers[3::3], strict=True):
        assert isinstance(norm, nn.BatchNorm2d)
        affine = _statistics(norm, chunks)
        # The backward pass repeats the cheap part of a stage, and stops before the convolution.
        chunks = [
            checkpoint(_stage, convolution, chunk, *affine, use_reentrant=False, preserve_rng_state=False)
            for chunk in chunks
        ]
    return torch.cat(chunks)
