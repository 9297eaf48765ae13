"""Cutting a square window out of an image, and pasting one in, at any real position and size.

A position is (row, column) in pixels from the image's centre. A spacing is the size of a window's pixel in the image's.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional


def centred(count: int, like: Tensor) -> Tensor:
    """The coordinates of that many pixels, from their middle."""
    return torch.arange(count, dtype=like.dtype, device=like.device) - (count - 1) / 2


def _bilinear(places: Tensor, count: int) -> Tensor:
    """The weights [..., count] that read a row of pixels at each place."""
    return (1 - (places[..., None] - centred(count, places)).abs()).relu()


def box_means(maps: Tensor, side: int, stride: int = 1, padding: int = 0) -> Tensor:
    """`avg_pool2d` as two matrix products, which a CPU does many times faster."""

    def boxes(size: int) -> Tensor:
        starts = torch.arange(-padding, size + padding - side + 1, stride, device=maps.device)
        offsets = torch.arange(size, device=maps.device) - starts[:, None]
        return ((offsets >= 0) & (offsets < side)).to(maps) / side

    return boxes(maps.shape[-2]) @ (maps @ boxes(maps.shape[-1]).T)


def cut(images: Tensor, positions: Tensor, window: int, spacing: Tensor | None = None) -> Tensor:
    """Images [batch, C, H, W] and positions [batch, n, 2] to windows [batch, n, C, window, window], zero outside."""
    offsets = centred(window, positions) * (1 if spacing is None else spacing[..., None])
    rows, columns = ((positions[..., axis, None] + offsets) * 2 / size for axis, size in enumerate(images.shape[2:]))
    grid = torch.stack(torch.broadcast_tensors(columns[:, :, None], rows[..., None]), dim=-1).flatten(1, 2)
    return functional.grid_sample(images, grid, align_corners=False).unflatten(2, (-1, window)).transpose(1, 2)


def pasting(positions: Tensor, spacing: Tensor, resolution: tuple[int, int], window: int) -> tuple[Tensor, Tensor]:
    """Matrices [batch, n, H, window] and [batch, n, W, window]. `rows @ window @ columns.mT` is the pasted window.

    Unlike `grid_sample`, products have second derivatives, and can paste several windows and add them in one go.
    """
    rows, columns = (
        _bilinear((centred(size, positions) - positions[..., axis, None]) / spacing[..., None], window)
        for axis, size in enumerate(resolution)
    )
    return rows, columns


# Finding the peaks of a saliency map, and teaching one to point at the blobs of a foreground.
HIDDEN = 100  # taken from a logit to rule its cell out


class Peaks(NamedTuple):
    position: Tensor  # [batch, peak, 2]
    cell: Tensor  # [batch, peak]
    height: Tensor


def pick_peaks(
    scores: Callable[[Tensor], Tensor],
    centres: Tensor,
    count: int,
    radius: float | Tensor,
    falloff: Callable[[Tensor], Tensor] | None = None,
) -> Peaks:
    """The highest peaks in turn, each of which hides the cells within `radius` of it from the next.

    `scores` gives [batch, cell] from how often each of the cells at `centres` [cell, 2] has been hidden. With a
    `falloff`, from distance to logits lost, a peak lies at the centre of mass around its cell.
    """
    hidden, found = torch.zeros_like(centres[:, 0]), []
    for _ in range(count):
        height, cell = (left := scores(hidden)).max(dim=1)
        position = centres[cell]
        if falloff is not None:
            position = (left - falloff((centres - position[:, None]).norm(dim=-1))).softmax(dim=1) @ centres
        hidden = hidden + ((centres - position[:, None]).norm(dim=-1) < radius)
        found.append((position, cell, height))
    return Peaks(*(torch.stack(parts, dim=1) for parts in zip(*found, strict=True)))


def blurred(foreground: Tensor, cells: tuple[int, ...], window: float) -> Tensor:
    """How much of `foreground` [batch, H, W] lies around each cell [batch, cell] of a grid."""
    blurs = []
    for count, size in zip(cells, foreground.shape[1:], strict=True):
        offsets = centred(count, foreground)[:, None] * size / count - centred(size, foreground)
        blurs.append((-((offsets / (window / 6)) ** 2) / 2).exp())
    return (blurs[0] @ foreground @ blurs[1].T).flatten(1)


def saliency_loss(saliency: Tensor, foreground: Tensor, window: float) -> Tensor:
    """How far saliency logits [batch, h, w] are from peaks on the blobs of `foreground` [batch, H, W]."""
    peaks = blurred(foreground.float(), saliency.shape[1:], window) ** 4 + 1e-12
    target = peaks / peaks.sum(dim=1, keepdim=True)
    return functional.kl_div(saliency.flatten(1).log_softmax(dim=1), target, reduction="batchmean")
