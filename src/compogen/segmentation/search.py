"""Fits masks to their images. A segmenter sees whole patches, and its objects wear a halo of background."""

from functools import reduce

import torch
from torch import Tensor
from torch.nn import functional

from compogen.runs.segmentation_config import SearchConfig

COLOUR_SAMPLE = 4096  # k-means sees from once to twice as many pixels
SETTLED = 1e-3  # k-means stops when the mean distance to a centre changes by less
FAR = 1e3  # where a centre goes that no pixel chose


def winners(masks: Tensor) -> Tensor:
    """The labels [..., H, W] of masks [..., slot, H, W]."""
    count = masks.shape[-3]  # under 256. This is many times faster than argmax along a first axis.
    ranks = torch.arange(count, 0, -1, dtype=torch.uint8, device=masks.device)[:, None, None]
    return count - ((masks == masks.amax(dim=-3, keepdim=True)) * ranks).amax(dim=-3)


def smoothed(masks: Tensor) -> Tensor:
    """Masks [..., slot, H, W] without the specks and pinholes that single pixels' colours leave in them."""
    return _boxed(_boxed(masks, 3), 3)  # two boxes make a tent


class MaskSearch:
    """Each slot paints its region from a palette of its own, and its mask moves to where that explains the image."""

    def __init__(self, images: Tensor, config: SearchConfig) -> None:
        """For uint8 [image, H, W, 3], at the size of the masks."""
        self._config, pixels = config, images / 255
        self._colours = _colour_shares(pixels.flatten(1, 2), config)
        planes = pixels.movedim(3, 1).contiguous()
        gaps = torch.stack([(other - planes).abs().mean(dim=-3, keepdim=True) for other in self._neighbours(planes)])
        # How much a pixel follows each neighbour [neighbour, image, 1, H, W].
        self._following = (-gaps / (config.edge_softness * gaps.mean(dim=0) + 1e-3)).softmax(dim=0)

    def __call__(self, guess: Tensor) -> Tensor:
        """Masks [image, slot, H, W] from the segmenter's. An empty one stays empty."""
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
        """Copies of `planes` [..., H, W], shifted in eight directions by each reach."""
        reaches, (height, width) = self._config.reaches, planes.shape[-2:]
        far = max(reaches)
        padded = functional.pad(planes, (far,) * 4, mode="replicate")
        shifts = [(far + r * y, far + r * x) for r in reaches for y in (-1, 0, 1) for x in (-1, 0, 1) if y or x]
        return [padded[..., top : top + height, left : left + width] for top, left in shifts]


def _colour_shares(pixels: Tensor, config: SearchConfig) -> Tensor:
    """Pixels [image, pixel, 3] as shares [image, pixel, colour] of a few colours that cover each image."""
    brightness = pixels.mean(dim=2, keepdim=True)
    points = torch.cat([brightness, config.hue_weight * (pixels - brightness)], dim=2)
    centres = k_means(points[:, :: max(1, points.shape[1] // COLOUR_SAMPLE)], config.colours)
    closeness = _closeness(points, centres).div_(config.colour_spread**2)
    # The clamp keeps shares from being denormal, which would slow every product with them.
    return closeness.sub_(closeness.amax(dim=2, keepdim=True)).clamp_(min=-20).softmax(dim=2)


def k_means(points: Tensor, count: int) -> Tensor:
    """Centres [set, count, dim] of each set of points [set, point, dim], starting from evenly spaced points."""
    centres = points[:, torch.linspace(0, points.shape[1] - 1, count).long()]
    error, goes_on = points.new_full((len(points),), torch.inf), points.new_ones(len(points), dtype=torch.bool)
    counted, squares = functional.pad(points, (0, 1), value=1), points.square().sum(dim=2)
    while goes_on.any():
        closeness, nearest = _closeness(points, centres).max(dim=2, keepdim=True)
        sums = closeness.new_zeros(*points.shape[:2], count).scatter_(2, nearest, 1).mT @ counted
        means = torch.where(sums[..., -1:] > 0, sums[..., :-1] / sums[..., -1:], FAR)
        centres = torch.where(goes_on[:, None, None], means, centres)
        before, error = error, (squares - 2 * closeness[..., 0]).clamp(min=0).sqrt().mean(dim=1)
        goes_on &= (before - error).abs() > SETTLED
    return centres


def _closeness(points: Tensor, centres: Tensor) -> Tensor:
    """Minus half the squared distance, but for a term that is the same for every centre."""
    return torch.baddbmm(centres.square().sum(dim=2)[:, None] / -2, points, centres.mT)


def _boxed(masks: Tensor, side: int) -> Tensor:
    """The mean over each pixel's square, as far as that lies in the image. `avg_pool2d` takes four times as long."""
    height, width = masks.shape[-2:]
    padded = functional.pad(torch.cat([masks, torch.ones_like(masks[..., :1, :, :])], dim=-3), (side // 2,) * 4)
    rows = reduce(torch.add, (padded[..., top : top + height, :] for top in range(side)))
    sums = reduce(torch.add, (rows[..., left : left + width] for left in range(side)))
    return sums[..., :-1, :, :] / sums[..., -1:, :, :]
