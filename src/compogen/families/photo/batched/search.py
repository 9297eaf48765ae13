"""`photo.search` for a batch, whose masks are framed [picture, slot, H, W]."""

import torch
from torch import Tensor
from torch.nn import functional

from compogen.families.photo.batched.layout import Layout
from compogen.families.photo.config import SearchConfig
from compogen.families.photo.search import (
    COLOUR_PRECISION,
    COLOUR_SAMPLE,
    COLOURS,
    MaskSearch,
    colour_points,
    colour_shares,
)

NO_COLOUR = 100.0  # where a centre that has lost its pixels is put


class BatchedSearch(MaskSearch):
    def __init__(self, pixels: Tensor, layout: Layout, config: SearchConfig) -> None:
        """`pixels` is uint8 [picture, pixel, 3]."""
        self._config, self._layout = config, layout
        planes = layout.framed(pixels.mT) / 255
        shares = colour_shares(colour_points(planes.flatten(2).mT), _centres(pixels, layout))
        self._colours = shares * layout.inside.flatten(1)[..., None]
        self._following = self._following_in(planes)

    def smoothed(self, masks: Tensor) -> Tensor:
        return self._boxed(self._boxed(masks, 3), 3)

    def _boxed(self, masks: Tensor, side: int) -> Tensor:
        inside = self._layout.inside.float()
        sums, weights = (functional.avg_pool2d(part, side, 1, side // 2) for part in (masks * inside, inside))
        return sums / weights.clamp(min=1e-6)

    def _neighbours(self, planes: Tensor) -> list[Tensor]:
        return super()._neighbours(self._layout.refilled(planes))


def _centres(pixels: Tensor, layout: Layout) -> Tensor:
    """k-means [picture, colour, 4], which stops for each picture where SciPy's would."""
    device, strides = pixels.device, (layout.counts // COLOUR_SAMPLE).clamp(min=1)
    lengths = (layout.counts + strides - 1) // strides
    places, colours = torch.arange(int(lengths.max()), device=device), torch.arange(COLOURS, device=device)
    each, real = torch.arange(len(pixels), device=device)[:, None], places < lengths
    sample = colour_points(pixels[each, places * strides * real] / 255)
    centres = sample[each, colours * (lengths - 1) // (COLOURS - 1)]
    error, moving = torch.full_like(sample[:, 0, :1], torch.inf), torch.ones_like(real[:, :1])
    while moving.any():
        gaps, nearest = (sample[:, :, None] - centres[:, None]).square().sum(dim=3).min(dim=2)
        owned = ((nearest[:, None] == colours[:, None]) & real[:, None]).float()
        means = (owned @ sample / owned.sum(dim=2, keepdim=True)).nan_to_num(NO_COLOUR)
        centres = means.where(moving[..., None], centres)
        before, error = error, (gaps.sqrt() * real).sum(dim=1, keepdim=True) / lengths
        moving = moving & ((before - error).abs() > COLOUR_PRECISION)
    return centres
