"""Fits masks to the one picture. The encoder knows whole patches only, and its objects wear a halo of background."""

from functools import reduce

import numpy as np
import torch
from PIL import Image
from scipy.cluster.vq import kmeans
from torch import Tensor
from torch.nn import functional

from compogen.families.photo.config import SearchConfig

CELL = 8  # pixels of a mask along one patch
COLOURS = 24
COLOUR_SAMPLE = 4096  # k-means sees from once to twice as many pixels
COLOUR_PRECISION = 1e-3  # at which k-means stops
COLOUR_SPREAD = 0.05
HUE_WEIGHT = 1.5  # shade changes within an object, and hue less
UNSEEN_COLOUR = 0.003  # the chance that a slot paints a colour that it has nowhere else
REACHES = 1, 3, 6  # pixels to the neighbours that a pixel may follow
EDGE_SOFTNESS = 0.3


def winners(masks: Tensor) -> Tensor:
    """The labels [..., H, W] of masks [..., slot, H, W]."""
    count = masks.shape[-3]  # under 256. This is many times faster than argmax along a first axis.
    ranks = torch.arange(count, 0, -1, dtype=torch.uint8, device=masks.device)[:, None, None]
    return count - ((masks == masks.amax(dim=-3, keepdim=True)) * ranks).amax(dim=-3)


def smoothed(masks: Tensor) -> Tensor:
    """Masks [slot, H, W] without the specks and pinholes that single pixels' colours leave in them."""
    return _boxed(_boxed(masks, 3), 3)  # two boxes make a tent


def search_pixels(picture: Image.Image, size: tuple[int, int]) -> np.ndarray:
    return np.array(picture.resize(size[::-1], Image.Resampling.BILINEAR))


class MaskSearch:
    """Each slot paints its region from a palette of its own, and its mask moves to where that explains the picture."""

    def __init__(self, picture: Image.Image, size: tuple[int, int], config: SearchConfig) -> None:
        self._config = config
        pixels = torch.from_numpy(search_pixels(picture, size)) / 255
        points = colour_points(pixels.flatten(0, 1))
        self._colours = colour_shares(points, _centres(points))
        self._following = self._following_in(pixels.permute(2, 0, 1).contiguous())

    def __call__(self, guess: Tensor) -> Tensor:
        """Masks [slot, H, W] from the encoder's."""
        prior, masks = self._boxed(guess, CELL - 1).flatten(-2), guess.flatten(-2)
        for _ in range(self._config.colour_steps):
            palettes = functional.normalize(masks @ self._colours + 1e-2, p=1, dim=-1)
            fit = (palettes @ self._colours.mT + UNSEEN_COLOUR) ** self._config.colour_weight
            masks = prior * fit
            masks = masks / masks.sum(dim=-2, keepdim=True).clamp(min=1e-30)
        masks = masks.view_as(guess)
        for _ in range(self._config.edge_steps):
            followed = torch.zeros_like(masks)
            for weight, other in zip(self._following, self._neighbours(masks), strict=True):
                followed.addcmul_(weight, other)
            masks = followed
        return masks

    def _following_in(self, planes: Tensor) -> Tensor:
        """How much a pixel follows each neighbour [neighbour, 1, H, W]."""
        gaps = torch.stack([(other - planes).abs().mean(dim=-3, keepdim=True) for other in self._neighbours(planes)])
        return (-gaps / (EDGE_SOFTNESS * gaps.mean(dim=0) + 1e-3)).softmax(dim=0)

    def _boxed(self, masks: Tensor, side: int) -> Tensor:
        return _boxed(masks, side)

    def _neighbours(self, planes: Tensor) -> list[Tensor]:
        """Copies of `planes` [any, H, W], shifted in eight directions by each reach."""
        far, (height, width) = max(REACHES), planes.shape[-2:]
        padded = functional.pad(planes, (far,) * 4, mode="replicate")
        shifts = [(far + r * y, far + r * x) for r in REACHES for y in (-1, 0, 1) for x in (-1, 0, 1) if y or x]
        return [padded[..., top : top + height, left : left + width] for top, left in shifts]


def colour_points(pixels: Tensor) -> Tensor:
    """Pixels [..., 3] as brightness and hue [..., 4]."""
    brightness = pixels.mean(dim=-1, keepdim=True)
    return torch.cat([brightness, HUE_WEIGHT * (pixels - brightness)], dim=-1)


def colour_shares(points: Tensor, centres: Tensor) -> Tensor:
    """Each point [..., pixel, 4] as shares [..., pixel, colour] of a few colours that cover the picture."""
    closeness = (points @ centres.mT - centres.square().sum(dim=-1)[..., None, :] / 2) / COLOUR_SPREAD**2
    # The clamp keeps shares from being denormal, which would slow every product with them.
    return (closeness - closeness.amax(dim=-1, keepdim=True)).clamp(min=-20).softmax(dim=-1)


def _centres(points: Tensor) -> Tensor:
    sample = points[:: max(1, len(points) // COLOUR_SAMPLE)]
    centres = sample[torch.linspace(0, len(sample) - 1, COLOURS).long()]
    return torch.from_numpy(kmeans(sample.numpy(), centres.numpy(), thresh=COLOUR_PRECISION)[0])


def _boxed(masks: Tensor, side: int) -> Tensor:
    """The mean over each pixel's square, as far as that lies in the picture. `avg_pool2d` takes four times as long."""
    height, width = masks.shape[1:]
    padded = functional.pad(torch.cat([masks, torch.ones_like(masks[:1])]), (side // 2,) * 4)
    rows = reduce(torch.add, (padded[:, top : top + height] for top in range(side)))
    sums = reduce(torch.add, (rows[..., left : left + width] for left in range(side)))
    return sums[:-1] / sums[-1]
