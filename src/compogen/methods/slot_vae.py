"""The slot VAE of paper G (equation 4.2 with appendix B's KL and attention terms). It sees no labels or masks."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from compogen.models.cross_attention import CrossAttentionDecoder
from compogen.models.layered import GlimpseEncoder, LayeredDecoder, saliency_loss
from compogen.models.slot_encoders import SlotEncoder
from compogen.training.loop import Loss

# Any colour this far from the background counts alike, so that a faint object draws as much attention as a bold one.
CLEAR_DIFFERENCE = 0.25


@dataclass(frozen=True)
class VaeWeights:
    kl: float
    penalty: float  # on the decoder's own regulariser
    saliency: float = 0.0
    ramp: float = 0.3  # share of training over which `kl` and `penalty` rise from zero
    error: Literal["mean", "sum"] = "mean"  # over an image's values
    pixel_share: float = 1.0  # of the pixels decoded in a step


def slot_vae_loss(
    encoder: SlotEncoder | GlimpseEncoder,
    decoder: CrossAttentionDecoder | LayeredDecoder,
    images: Tensor,
    weights: VaeWeights,
    done: float,
) -> Loss:
    mean, log_variance, saliency = encoder.posterior(images)
    latent = mean + (log_variance / 2).exp() * torch.randn_like(mean)
    divergence = (mean.square() + log_variance.exp() - log_variance - 1) / 2
    if isinstance(decoder, LayeredDecoder):
        divergence = divergence[..., len(decoder.layout.position) :]  # any place is as likely as any other
    kl = divergence.sum(dim=(1, 2)).mean()

    pixels, targets = None, images
    if weights.pixel_share < 1:
        count = images.shape[2] * images.shape[3]
        pixels = torch.randperm(count, device=images.device)[: max(1, round(weights.pixel_share * count))]
        targets = images.flatten(2)[..., pixels]
    values, _, penalty = decoder(latent, pixels)
    mse = functional.mse_loss(values, targets)

    ramp = min(1.0, done / weights.ramp) if weights.ramp else 1.0
    error = mse * images[0].numel() if weights.error == "sum" else mse
    total = error + ramp * (weights.kl * kl + weights.penalty * penalty)
    terms = {"mse": mse, "kl": kl, "penalty": penalty}
    if saliency is not None and isinstance(decoder, LayeredDecoder):
        # Ours: the error only nudges a window that already overlaps its object. This term reaches the whole image.
        with torch.no_grad():
            unexplained = (images - decoder.background(mean)).square().sum(dim=1).sqrt().clamp(max=CLEAR_DIFFERENCE)
        terms["saliency"] = saliency_loss(saliency, unexplained, decoder.shape.window)
        total = total + weights.saliency * terms["saliency"]
    return Loss(total, terms)
