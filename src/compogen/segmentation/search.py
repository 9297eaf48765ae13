"""Fits masks to the one image. A segmenter sees whole patches, and its objects wear a halo of background."""

from functools import reduce

import numpy as np
import torch
from PIL import Image
from scipy.cluster.vq import kmeans
from torch import Tensor
from torch.nn import functional

from compogen.runs.segmentation_config import SearchConfig

COLOUR_SAMPLE = 4096  # k-means sees from once to twice as many pixels


def winners(masks: Tensor) -> Tensor:
    """The labels [..., H, W] of masks [..., slot, H, W]."""
    count = masks.shape[-3]  # under 256. This is many times faster than argmax along a first axis.
    ranks = torch.arange(count, 0, -1, dtype=torch.uint8, device=masks.device)[:, None, None]
    return count - ((masks == masks.amax(dim=-3, keepdim=True)) * ranks).amax(dim=-3)


def smoothed(masks: Tensor) -> Tensor:
    """Masks [slot, H, W] without the specks and pinholes that single pixels' colours leave in them."""
    return _boxed(_boxed(masks, 3), 3)  # two boxes make a tent


class MaskSearch:
    """Each slot paints its region from a palette of its own, and its mask moves to where that explains the image."""

    def __init__(self, image: Image.Image, size: tuple[int, int], config: SearchConfig) -> None:
        self._config = config
        pixels = torch.from_numpy(np.array(image.resize(size[::-1], Image.Resampling.BILINEAR))) / 255
        self._colours = _colour_shares(pixels.flatten(0, 1), config)
        planes = pixels.permute(2, 0, 1).contiguous()
        gaps = torch.stack([(other - planes).abs().mean(dim=-3, keepdim=True) for other in self._neighbours(planes)])
        # How much a pixel follows each neighbour [neighbour, 1, H, W].
        self._following = (-gaps / (config.edge_softness * gaps.mean(dim=0) + 1e-3)).softmax(dim=0)

    def __call__(self, guess: Tensor) -> Tensor:
        """Masks [slot, H, W] from the segmenter's."""
        prior, masks = _boxed(guess, self._config.cell - 1).flatten(-2), guess.flatten(-2)
        for _ in range(self._config.colour_steps):
            palettes = functional.normalize(masks @ self._colours + 1e-2, p=1, dim=-1)
            fit = (palettes @ self._colours.mT + self._config.unseen_colour) ** self._config.colour_weight
            masks = prior * fit
            masks = masks / masks.sum(dim=-2, keepdim=True).clamp(min=1e-30)
        masks = masks.view_as(guess)
        for _ in range(self._config.edge_steps):
            followed = torch.zeros_like(masks)
            for weight, other in zip(self._following, self._neighbours(masks), strict=True):
                followed.addcmul_(weight, other)
            masks = followed
        return masks

    def _neighbours(self, planes: Tensor) -> list[Tensor]:
        """Copies of `planes` [any, H, W], shifted in eight directions by each reach."""
        reaches, (height, width) = self._config.reaches, planes.shape[-2:]
        far = max(reaches)
        padded = functional.pad(planes, (far,) * 4, mode="replicate")
        shifts = [(far + r * y, far + r * x) for r in reaches for y in (-1, 0, 1) for x in (-1, 0, 1) if y or x]
        return [padded[..., top : top + height, left : left + width] for top, left in shifts]


def _colour_shares(pixels: Tensor, config: SearchConfig) -> Tensor:
    """Pixels [pixel, 3] as shares [pixel, colour] of a few colours that cover the image."""
    brightness = pixels.mean(dim=1, keepdim=True)
    points = torch.cat([brightness, config.hue_weight * (pixels - brightness)], dim=1)
    sample = points[:: max(1, len(points) // COLOUR_SAMPLE)].numpy()
    first = sample[torch.linspace(0, len(sample) - 1, config.colours).long().numpy()]
    centres = torch.from_numpy(kmeans(sample, first, thresh=1e-3)[0])
    closeness = (points @ centres.T - centres.square().sum(dim=1) / 2) / config.colour_spread**2
    # The clamp keeps shares from being denormal, which would slow every product with them.
    return (closeness - closeness.amax(dim=1, keepdim=True)).clamp(min=-20).softmax(dim=1)


def _boxed(masks: Tensor, side: int) -> Tensor:
    """The mean over each pixel's square, as far as that lies in the image. `avg_pool2d` takes four times as long."""
    height, width = masks.shape[1:]
    padded = functional.pad(torch.cat([masks, torch.ones_like(masks[:1])]), (side // 2,) * 4)
    rows = reduce(torch.add, (padded[:, top : top + height] for top in range(side)))
    sums = reduce(torch.add, (rows[..., left : left + width] for left in range(side)))
    return sums[:-1] / sums[-1]
