"""How badly a decoder explains an image, judged where it does worst. A plain mean would hide one bad object."""

import torch
from torch import Tensor
from torch.nn import functional

from compogen.inversion.decoding import decode
from compogen.models.layered.decoder import LayeredDecoder
from compogen.models.protocols import Decoder

REGIONS_ACROSS = 4


@torch.no_grad()
def surprise(decoder: Decoder, latents: Tensor, images: Tensor) -> Tensor:
    """For each image, the mean misfit in its worst region, a square of a quarter of its side."""
    if isinstance(decoder, LayeredDecoder):
        misfit = decoder.unexplained(latents, images)
    else:
        misfit = (decode(decoder, latents).values - images).square().mean(dim=1, keepdim=True)
    side = min(max(1, max(misfit.shape[2:]) // REGIONS_ACROSS), *misfit.shape[2:])
    return functional.avg_pool2d(misfit, side, max(1, side // 4)).amax(dim=(1, 2, 3))
