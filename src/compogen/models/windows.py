"""Cutting a square window out of an image, and pasting one in, at any real position.

Both are two small matrix products, which on a CPU is several times faster than `grid_sample`.
A position is (row, column) in pixels from the image's centre.
"""

import torch
from torch import Tensor


def _bilinear(position: Tensor, length: int, window: int) -> Tensor:
    """[..., length, window] weights between the image's pixels and the window's, along one axis."""
    in_image = torch.arange(length, device=position.device) - (length - 1) / 2
    in_window = torch.arange(window, device=position.device) - (window - 1) / 2
    return (1 - (in_image[:, None] - in_window - position[..., None, None]).abs()).relu()


def cut(images: Tensor, positions: Tensor, window: int) -> Tensor:
    """Images [batch, C, H, W] and positions [batch, n, 2] to windows [batch, n, C, window, window]."""
    batch, channels, height, width = images.shape
    rows, columns = _bilinear(positions[..., 0], height, window), _bilinear(positions[..., 1], width, window)
    narrow = images.reshape(batch, 1, channels * height, width) @ columns
    return rows.mT.unsqueeze(2) @ narrow.unflatten(2, (channels, height))


def paste(windows: Tensor, positions: Tensor, resolution: tuple[int, int]) -> Tensor:
    """Windows [batch, n, C, window, window] to layers [batch, n, C, H, W] that are zero elsewhere."""
    channels, window = windows.shape[2:4]
    rows, columns = (_bilinear(positions[..., axis], resolution[axis], window) for axis in (0, 1))
    tall = rows.unsqueeze(2) @ windows
    return (tall.flatten(2, 3) @ columns.mT).unflatten(2, (channels, resolution[0]))
