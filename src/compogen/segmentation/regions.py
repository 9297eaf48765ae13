"""From any segmenter's masks to regions that do not overlap, with a code for each."""

from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from compogen.backbones.patches import Grid, Patches
from compogen.data.store.photos import LONGEST_SIDE
from compogen.runs.segmentation_config import SegmentationConfig
from compogen.segmentation.interface import Masks
from compogen.segmentation.search import MaskSearch, smoothed, winners


class Decomposition(NamedTuple):
    """An image taken apart. Its subject is the foreground as one: a rider with the horse."""

    labels: Tensor  # uint8 [H, W] in the image's shape: 0 for the background, and no number skipped
    confidences: Tensor  # [object]
    slots: Tensor  # [slot, dim], the mean features of each region
    subject: Tensor  # bool [H, W]
    views: Tensor  # [view, dim]: the class token, the subject's mean features, and after search the subject alone

    def mask(self, size: tuple[int, int]) -> np.ndarray:
        """The labels at `size` = (H, W)."""
        return at_size(self.labels.numpy(), size)


def at_size(labels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Labels of one or two bytes at `size` = (H, W), with smooth outlines."""
    import cv2  # slow to load

    scale = min(1, LONGEST_SIDE / max(size))
    height, width = (max(1, round(scale * side)) for side in size)
    how = cv2.INTER_AREA if height < len(labels) else cv2.INTER_LINEAR
    found, best = np.zeros((height, width), labels.dtype), np.zeros((height, width), np.uint8)
    for label in np.flatnonzero(np.bincount(labels.ravel())).tolist():
        share = cv2.resize(255 * (labels == label).view(np.uint8), (width, height), interpolation=how)
        np.putmask(found, share > best, label)
        np.maximum(best, share, out=best)
    return np.array(Image.fromarray(found).resize(size[::-1], Image.Resampling.NEAREST)) if scale < 1 else found


class Guess(NamedTuple):
    found: Masks
    patches: Patches
    pixels: Tensor | None  # uint8 [H, W, 3], where search is to fit the masks to them


def decompositions(
    guesses: list[Guess], size: tuple[int, int], config: SegmentationConfig, device: torch.device
) -> list[Decomposition]:
    """Of images whose grids and masks have the same sizes. The results are on the CPU."""
    found, patches = [one.found for one in guesses], [one.patches for one in guesses]
    objects = pad_sequence([one.masks[: config.slots - 1] for one in found], batch_first=True).to(device)
    subject = torch.stack([one.subject for one in found]).to(device)
    regions, subject = _partition(objects, size), _partition(subject[:, None], size)
    if pixels := [one.pixels for one in guesses if one.pixels is not None]:
        fitted = MaskSearch(torch.stack(pixels).to(device), config.search)
        regions, subject = smoothed(fitted(regions)), fitted(subject)
    winning, is_subject = winners(regions), winners(subject) > 0
    masks = winning[:, None] == torch.arange(regions.shape[1], dtype=torch.uint8, device=device)[:, None, None]
    is_used = masks.view(torch.uint8).amax(dim=(2, 3)) > 0
    is_used[:, 0] = True
    labels = (is_used.cumsum(dim=1) - 1).byte().gather(1, winning.flatten(1).long()).view_as(winning)
    features = torch.stack([one.features.flatten(0, 1) for one in patches]).to(device).float()
    codes = pooled(torch.cat([masks, is_subject[:, None]], dim=1), features, patches[0].grid)
    views = torch.stack([torch.stack([one.summary for one in patches]).to(codes), codes[:, -1]], dim=1)
    confidences = pad_sequence([one.confidences[: config.slots - 1] for one in found], batch_first=True)
    parts = (part.cpu() for part in (is_used, labels, confidences, codes[:, :-1], is_subject, views))
    return [
        Decomposition(labels.clone(), confidences[used[1:]], slots[used], subject.clone(), views.clone())
        for used, labels, confidences, slots, subject, views in zip(*parts, strict=True)
    ]


def _partition(masks: Tensor, size: tuple[int, int]) -> Tensor:
    """The background and then the masks [image, mask, h, w], at that size and with a sum of one.

    Smaller masks are in front.
    """
    order, images = masks.sum(dim=(2, 3)).argsort(stable=True), torch.arange(len(masks), device=masks.device)[:, None]
    covered = functional.pad(masks[images, order].cumsum(dim=1).clamp(max=1), (0, 0, 0, 0, 1, 0))
    shares = torch.cat([1 - covered[:, -1:], covered.diff(dim=1)[images, order.argsort()]], dim=1)
    return functional.interpolate(shares, size, mode="bilinear")


def pooled(masks: Tensor, features: Tensor, grid: Grid) -> Tensor:
    """The mean of `features` [..., patch, dim] under each mask [..., mask, H, W]. An empty one takes all of them."""
    weights = functional.adaptive_avg_pool2d(masks.float(), grid).flatten(-2) + 1e-8
    return weights / weights.sum(dim=-1, keepdim=True) @ features
