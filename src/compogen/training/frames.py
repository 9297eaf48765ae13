"""Stored frames as the tensors that models take."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from compogen.support.shares import own_share, share_count


def frame_tensor(frames: np.ndarray | Tensor, resolution: tuple[int, int], device: torch.device) -> Tensor:
    """Stored frames [..., H, W, C] as floats [..., C, *resolution]. Their memory stays channels-last."""
    stored = frames if isinstance(frames, Tensor) else torch.from_numpy(np.require(frames, requirements=["C", "W"]))
    images = stored.to(device).flatten(0, -4).permute(0, 3, 1, 2).float().div_(255)
    if images.shape[2:] != resolution:
        images = functional.interpolate(images, resolution, mode="bilinear", antialias=True)
    return images.unflatten(0, frames.shape[:-3])


def to_tensor(frames: np.ndarray | Tensor, size: tuple[int, int], device: torch.device) -> Tensor:
    """uint8 [n, H, W, C] to contiguous floats in [0, 1], [n, C, *size]."""
    return frame_tensor(frames, size, device).contiguous()


def to_labels(masks: Tensor, size: tuple[int, int]) -> np.ndarray:
    """A decoder's soft masks [n, slot, h, w] as slot numbers [n, *size]."""
    if masks.shape[2:] != size:
        masks = functional.interpolate(masks, size, mode="bilinear")
    return masks.argmax(dim=1).byte().cpu().numpy()


def to_frames(images: Tensor) -> np.ndarray:
    return (images.detach().clamp(0, 1) * 255).round().byte().permute(0, 2, 3, 1).cpu().numpy()


def random_shift(images: Tensor, reach: int) -> Tensor:
    """Move each image by up to `reach` pixels each way, repeating its border (the augmentation of DrQ-v2)."""
    count, _, height, width = images.shape
    shifts = torch.randint(-reach, reach + 1, (2, count * share_count(), 1), device=images.device)
    down, right = own_share(shifts.unbind())
    rows = (torch.arange(height, device=images.device) + down).clamp(0, height - 1)
    columns = (torch.arange(width, device=images.device) + right).clamp(0, width - 1)
    each = torch.arange(count, device=images.device)[:, None, None]
    sources = (each * height + rows[:, :, None]) * width + columns[:, None]  # one index is far faster than three
    pixels = images.permute(0, 2, 3, 1)
    return pixels.flatten(0, 2).index_select(0, sources.flatten()).view(pixels.shape).permute(0, 3, 1, 2)
