"""The slot VAE of Brady et al. (equation 4.2 with appendix B's KL and attention terms). It sees no labels or masks."""

from typing import Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional

from compogen.families.slot_vae.encoders import GlimpseEncoder, GroupEncoder
from compogen.interfaces.parts import LossConfig
from compogen.nn.cross_attention import CrossAttentionDecoder
from compogen.nn.protocols import Posterior
from compogen.nn.slot_encoders import SlotEncoder
from compogen.nn.windows import saliency_loss
from compogen.support.shares import normal_like
from compogen.theory import cross_slot_penalty
from compogen.training.loop import Loss

# Any colour this far from the background counts alike, so that a faint object draws as much attention as a bold one.
CLEAR_DIFFERENCE = 0.25
# Between these distances from the background, a pixel goes from surely background to surely not.
DOUBTFUL = 0.08, 0.2
BACKDROP_WEIGHT = 0.1
OPENING = 0.25, 0.35  # the shares of training between which a narrow slot widens


class VaeEncoder(Protocol):
    def posterior(self, inputs: Tensor, /) -> Posterior: ...


def opening(latent: Tensor, first_dim: int, done: Tensor | float) -> tuple[Tensor, Tensor]:
    """Ours: how far slots have widened, from 0 to 1, and the factor [dim] of each dimension.

    A wide slot can hold a background and an object, so it need not bind to one. A narrow slot binds, but has too little
    room for a linear readout. Slots that have bound stay so when they widen.
    """
    opened = torch.as_tensor((done - OPENING[0]) / (OPENING[1] - OPENING[0])).clamp(0, 1)
    return opened, torch.where(torch.arange(latent.shape[-1], device=latent.device) < first_dim, 1.0, opened)


def slot_vae_loss(
    encoder: VaeEncoder,
    decoder: nn.Module,
    images: Tensor,
    weights: LossConfig,
    done: Tensor | float,
    inputs: Tensor | None = None,
) -> Loss:
    """`images` are what the decoder should paint. The encoder is given `inputs` instead, where they differ."""
    inputs = images if inputs is None else inputs
    mean, log_variance, saliency = encoder.posterior(inputs)
    latent = mean + (log_variance / 2).exp() * normal_like(mean)
    divergence = (mean.square() + log_variance.exp() - log_variance - 1) / 2
    kl_weight: Tensor | float = weights.kl
    if weights.first_dim:
        opened, gate = opening(mean, weights.first_dim, done)
        latent, divergence = latent * gate, divergence * gate
        kl_weight = weights.first_kl + opened * (weights.kl - weights.first_kl)
    if isinstance(encoder, GlimpseEncoder | GroupEncoder):
        divergence = divergence[..., len(encoder.layout.position) :]  # any place is as likely as any other
    kl = divergence.sum(dim=(1, 2)).mean()

    pixels, targets = None, images
    if weights.pixel_share < 1:
        count = images.shape[2] * images.shape[3]
        pixels = torch.randperm(count, device=images.device)[: max(1, round(weights.pixel_share * count))]
        targets = images.flatten(2)[..., pixels]
    ramp = torch.as_tensor(done / weights.ramp).clamp(max=1) if weights.ramp else 1.0
    if isinstance(encoder, SlotEncoder) and isinstance(decoder, CrossAttentionDecoder) and not weights.cross_slot:
        total, terms = decoder.loss(latent, images, pixels, ramp * weights.penalty, summed=weights.error == "sum")
        return Loss(total + ramp * kl_weight * kl, {"kl": kl} | terms)
    values, masks, penalty = decoder(latent, pixels)
    mse = functional.mse_loss(values, targets)

    error = mse * images[0].numel() if weights.error == "sum" else mse
    terms = {"kl": kl} if penalty is None else {"kl": kl, "penalty": penalty}
    if weights.cross_slot:
        summed = cross_slot_penalty(lambda trial: decoder(trial, pixels), latent, weights.cross_slot_order, probes=1)
        terms["cross_slot"] = summed.mean() / values[0].numel()
    factors = {"kl": kl_weight, "penalty": weights.penalty, "cross_slot": weights.cross_slot}
    total = error + ramp * sum(factors[name] * term for name, term in terms.items())
    terms["mse"] = mse
    if isinstance(encoder, GroupEncoder) and masks is not None:
        # Ours. A base's patches all say something of the whole scene, so the error alone does not keep slots apart.
        terms["groups"] = encoder.mask_loss(inputs, masks, images.shape[2:], pixels)
        total = total + weights.groups * terms["groups"]
    if not isinstance(encoder, GlimpseEncoder):
        return Loss(total, terms)

    # Ours. Reconstruction only nudges a window that already overlaps its object. So also fit the background alone,
    # by a median that ignores objects, and treat whatever it cannot explain as the place to look.
    assert saliency is not None
    residual = images - encoder.backdrop(mean)
    unexplained = residual.detach().square().sum(dim=1).sqrt()
    terms["backdrop"] = residual.abs().mean()
    terms["saliency"] = saliency_loss(saliency, unexplained.clamp(max=CLEAR_DIFFERENCE), encoder.shape.window)
    guidance = BACKDROP_WEIGHT * terms["backdrop"] + weights.saliency * terms["saliency"]
    if weights.foreground and masks is not None:
        # Without this, an object's slot also paints the background around it, and does not carry over to another.
        wanted = ((unexplained - DOUBTFUL[0]) / (DOUBTFUL[1] - DOUBTFUL[0])).clamp(0, 1)
        wanted = wanted if pixels is None else wanted.flatten(1)[:, pixels]
        terms["foreground"] = functional.binary_cross_entropy_with_logits((1 - masks[:, 0]).logit(1e-4), wanted)
        guidance = guidance + ramp * weights.foreground * terms["foreground"]
    return Loss(total + guidance, terms)
