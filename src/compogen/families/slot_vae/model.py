"""The slot VAE family."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn

from compogen.backbones.pretrained import PretrainedBackbone
from compogen.data.store.dataset import Dataset
from compogen.data.store.sampling import sample
from compogen.families.images.image_set import ImageBatch, ImageSet
from compogen.families.images.parts import PartsModel
from compogen.families.images.parts_config import DecoderConfig, EncoderConfig
from compogen.families.interface import Method, Variant
from compogen.families.slot_vae.config import PRESETS
from compogen.families.slot_vae.glimpse import GlimpseEncoder, GlimpseShape
from compogen.families.slot_vae.group_encoder import GroupEncoder
from compogen.families.slot_vae.loss import slot_vae_loss
from compogen.nn.cross_attention import CrossAttentionDecoder, CrossAttentionShape
from compogen.nn.own_parts import OwnDecoder, OwnEncoder, Sizes
from compogen.nn.polynomial import PolynomialDecoder
from compogen.nn.protocols import Layout
from compogen.nn.slot_encoders import SlotAttention, SlotEncoder, TransformerSlots, leanings
from compogen.nn.vit import PretrainedTokens, ViT
from compogen.support.registry import is_own_name
from compogen.training.loop import Loss

PUBLISHED_ENCODERS = "transformer", "slot-attention", "flat"
MOST_GROUPED_VALUES = 2**26  # of the features that the groups encoder learns the foreground from


class SlotVaeModel(PartsModel):
    presets = PRESETS
    retuned: ClassVar[Any] = {"paper-g-vae": ("encoder.grid", "encoder.log_variance")}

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
            window = max(2, round(sizes.window * max(self.size)))
            shape = GlimpseShape(self.size, config.slots, config.dim, sizes.background_dim, window)
            return GlimpseEncoder(backbone, sizes.width, backbone.grid, shape, sizes.hidden)
        bias = leanings(backbone.grid, config.slots, sizes.lean) if sizes.lean else None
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
