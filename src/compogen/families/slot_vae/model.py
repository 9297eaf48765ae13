"""The slot VAE of Brady et al. (equation 4.2 with appendix B's KL and attention terms). It sees no labels or masks."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from compogen.backbones.pretrained import PretrainedBackbone
from compogen.data.store.dataset import Dataset, sample
from compogen.families.slot_vae.encoders import GlimpseEncoder, GroupEncoder
from compogen.interfaces.model import Method, Variant
from compogen.interfaces.parts import DecoderConfig, EncoderConfig, LossConfig, PartsModel
from compogen.nn.cross_attention import CrossAttentionDecoder, CrossAttentionShape
from compogen.nn.own_parts import OwnDecoder, OwnEncoder, Sizes
from compogen.nn.polynomial import PolynomialDecoder
from compogen.nn.protocols import Layout
from compogen.nn.slot_encoders import (
    PretrainedTokens,
    SlotAttention,
    SlotEncoder,
    TransformerSlots,
    VaeEncoder,
    ViT,
    side_bias,
)
from compogen.nn.windows import saliency_loss
from compogen.support.processes import normal_like
from compogen.support.registry import is_own_name
from compogen.theory import cross_slot_penalty
from compogen.training.frames import ImageBatch, ImageSet
from compogen.training.loop import Loss

# Any colour this far from the background counts alike, so that a faint object draws as much attention as a bold one.
CLEAR_DIFFERENCE = 0.25
# Between these distances from the background, a pixel goes from surely background to surely not.
DOUBTFUL = 0.08, 0.2
BACKDROP_WEIGHT = 0.1
OPENING = 0.25, 0.35  # the shares of training between which a narrow slot widens


def opening(latent: Tensor, first_dim: int, done: Tensor | float) -> tuple[Tensor, Tensor]:
    """Ours: how far slots have widened, from 0 to 1, and the factor [dim] of each dimension.

    A wide slot can hold a background and an object, so it need not bind to one. A narrow slot binds, but has too little
    room for a linear readout. Slots that have bound stay so when they widen.
    """
    opened = torch.as_tensor((done - OPENING[0]) / (OPENING[1] - OPENING[0])).clamp(0, 1)
    return opened, torch.where(torch.arange(latent.shape[-1], device=latent.device) < first_dim, 1.0, opened)


def slot_vae_loss(
    encoder: VaeEncoder | OwnEncoder,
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
    terms["saliency"] = saliency_loss(saliency, unexplained.clamp(max=CLEAR_DIFFERENCE), encoder.window)
    guidance = BACKDROP_WEIGHT * terms["backdrop"] + weights.saliency * terms["saliency"]
    if weights.foreground and masks is not None:
        # Without this, an object's slot also paints the background around it, and does not carry over to another.
        wanted = ((unexplained - DOUBTFUL[0]) / (DOUBTFUL[1] - DOUBTFUL[0])).clamp(0, 1)
        wanted = wanted if pixels is None else wanted.flatten(1)[:, pixels]
        terms["foreground"] = functional.binary_cross_entropy_with_logits((1 - masks[:, 0]).logit(1e-4), wanted)
        guidance = guidance + ramp * weights.foreground * terms["foreground"]
    return Loss(total + guidance, terms)


PUBLISHED_LOG_VARIANCE = -1.4  # a deviation of a half
SMALL_TRANSFORMER = {"kind": "transformer", "stem": True}
_VIT_SMALL = {
    "kind": "transformer",
    "grid": 14,
    "width": 384,
    "depth": 12,
    "heads": 6,
    "expansion": 4,
    "slot_depth": 5,
}
PAPER_SIZES = {
    "resolution": 224,
    "dim": 64,
    "encoder": _VIT_SMALL,
    "readout_steps": 7500,
    "test_images": 32_000,
    "micro_batch": 8,
    "theory_images": 2,
}
_NARROWED = {
    "dim": 32,
    "decoder": {"kind": "cross-attention", "hidden": 128},
    "replay": {"steps": 1600, "reuse": 8},
    "search": {"pixel_share": 0.25, "steps": 20, "proposals": 0},
}
_PRETRAINED = {
    "encoder": {"kind": "groups", "base": "dinov2", "width": 64, "hidden": 128},
    "training": {"steps": 1500, "learning_rate": 4e-3, "optimiser": "muon"},
}

PRESETS: dict[str, dict[str, Any]] = {
    "cross-attention": _NARROWED
    | {
        "encoder": {"kind": "glimpse", "stem": True, "width": 32, "heads": 1, "hidden": 128},
        "training": {"steps": 5000, "learning_rate": 4e-3, "optimiser": "muon"},
        "loss": {"kl": 5e-6, "penalty": 3e-5, "foreground": 0.01, "pixel_share": 1 / 16},
    },
    "transformer-vae": _NARROWED
    | {
        "encoder": SMALL_TRANSFORMER | {"log_variance": PUBLISHED_LOG_VARIANCE, "places": 1.0, "lean": 6.0},
        "training": {"steps": 7000, "learning_rate": 4e-3, "warmup": 0.02, "optimiser": "muon"},
        "loss": {"kl": 2e-6, "first_dim": 10, "penalty": 1e-4, "ramp": 0.11, "pixel_share": 1 / 16},
    },
    "polynomial": {
        "dim": 24,
        "encoder": SMALL_TRANSFORMER,
        "decoder": {"kind": "polynomial"},
        "loss": {"penalty": 0.01},
    },
    "pretrained": _PRETRAINED
    | {
        "decoder": {"kind": "cross-attention", "hidden": 128},
        "loss": {"kl": 5e-6, "penalty": 2e-4, "groups": 3e-3, "pixel_share": 1 / 32},
        "replay": {"steps": 400, "batch": 16, "real": 8, "reuse": 8},
        "search": {"pixel_share": 1 / 16, "steps": 20, "proposals": 0},
    },
    "features": _PRETRAINED
    | {
        "resolution": 224,
        "decoder": {"kind": "cross-attention", "target": "features", "hidden": 128, "width": 96, "head_dim": 24},
        "loss": {"kl": 2e-4, "penalty": 5e-3, "groups": 0.1},
        "search": {"prior_weight": 1e-3, "steps": 20, "proposals": 0},
    },
    "paper-g-vae": PAPER_SIZES
    | {
        "encoder.log_variance": PUBLISHED_LOG_VARIANCE,
        "decoder": {"kind": "cross-attention", "hidden": 2064, "width": 180, "heads": 12, "head_dim": 43},
        "training": {"steps": 300_000, "learning_rate": 5e-4, "warmup": 1 / 30, "final_rate": 0.1, "clip": None},
        "loss": {"kl": 0.005, "penalty": 0.01, "error": "sum", "ramp": 1 / 30},
    },
}


PUBLISHED_ENCODERS = "transformer", "slot-attention", "flat"
MOST_GROUPED_VALUES = 2**26  # of the features that the groups encoder learns the foreground from


class SlotVaeModel(PartsModel):
    presets = PRESETS

    @classmethod
    def owns(cls, config: Any) -> bool:
        return config.objective == "vae" and config.decoder.kind not in ("layered", "flat")

    @classmethod
    def methods(cls, config: Any) -> list[Method]:
        as_published = config.decoder.target == "pixels" and not is_own_name(config.decoder.kind)
        variant = cls.encoder_variant(config) if as_published else "ours"
        return [Method("encoder", variant=variant), *super().methods(config)[1:]]

    @staticmethod
    def encoder_variant(config: Any) -> Variant:
        helped = config.encoder.lean or config.loss.first_dim
        return "published" if config.encoder.kind in PUBLISHED_ENCODERS and not helped else "ours"

    def build(self) -> tuple[nn.Module, nn.Module | None]:
        if name := self.config.encoder.base:
            grid = self.size[0] // self.patch, self.size[1] // self.patch
            self.base = PretrainedBackbone(name, grid, self.config.encoder.lora)
        self.decodes_features = self.config.decoder.target == "features"
        encoder = self._build_encoder()
        return encoder, self._build_decoder(getattr(encoder, "layout", None))

    def _build_encoder(self) -> nn.Module:
        config, sizes, base = self.config, self.config.encoder, self.base
        if is_own_name(sizes.kind):
            return OwnEncoder(sizes.kind, self._own_sizes(sizes, self.size, 3))
        if sizes.kind == "groups":
            assert base is not None
            return GroupEncoder(base, config.slots, config.dim, sizes.background_dim, sizes.window, sizes.hidden)
        backbone = (
            ViT(self.size, self.patch, sizes.width, sizes.depth, sizes.heads, sizes.expansion, sizes.stem, sizes.places)
            if base is None
            else PretrainedTokens(base, sizes.width, sizes.places)
        )
        if sizes.kind == "glimpse":
            assert isinstance(backbone, ViT)
            window = max(2, round(sizes.window * max(self.size)))
            return GlimpseEncoder(backbone, self.size, *self.shape, sizes.background_dim, window, sizes.hidden)
        bias = side_bias(backbone.grid, config.slots, sizes.lean) if sizes.lean else None
        grouping = (
            TransformerSlots(sizes.width, config.slots, sizes.slot_depth, sizes.heads, bias)
            if sizes.kind == "transformer"
            else SlotAttention(sizes.width, config.slots, sizes.slot_depth)
        )
        return SlotEncoder(backbone, grouping, sizes.width, config.dim, sizes.log_variance)

    def _build_decoder(self, layout: Layout | None) -> nn.Module | None:
        """`layout` is the encoder's, where it gives its slots a meaning."""
        config, sizes = self.config, self.config.decoder
        size, channels = (self.base.grid, self.base.width) if self.base and self.decodes_features else (self.size, 3)
        if is_own_name(sizes.kind):
            return OwnDecoder(sizes.kind, self._own_sizes(sizes, size, channels), layout)
        if sizes.kind == "polynomial":
            return PolynomialDecoder(size, config.slots, config.dim, sizes.degree, sizes.hidden, channels)
        shape = CrossAttentionShape(
            size, config.dim, sizes.width, sizes.heads, sizes.head_dim, sizes.hidden, sizes.depth, channels
        )
        return CrossAttentionDecoder(shape, layout)

    def _own_sizes(self, part: EncoderConfig | DecoderConfig, size: tuple[int, int], channels: int) -> Sizes:
        settings = part.model_dump(include={"width", "depth", "heads", "hidden"})
        return Sizes(resolution=size, channels=channels, slots=self.slots, dim=self.config.dim, **settings)

    def objective(self, dataset: Dataset, images: ImageSet) -> tuple[list[nn.Module], Callable[..., Loss]]:
        self._fit_grouping(images)

        def loss(batch: ImageBatch, done: Tensor) -> Loss:
            return slot_vae_loss(self.encoder, self.decoder, batch.targets, self.config.loss, done, batch.inputs)

        return [self.encoder, self.decoder], loss

    def _fit_grouping(self, images: ImageSet) -> None:
        if isinstance(self.encoder, GroupEncoder):
            seen = sample(np.arange(len(images)), MOST_GROUPED_VALUES // images.inputs(np.arange(1)).numel())
            self.encoder.grouping.fit(self.encoder.patches(images.inputs(seen)))
