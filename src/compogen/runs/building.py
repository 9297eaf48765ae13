"""From a config to modules."""

import math

from torch import nn

from compogen.models.cross_attention import CrossAttentionDecoder, CrossAttentionShape
from compogen.models.glimpse import GlimpseEncoder, GlimpseShape
from compogen.models.group_encoder import GroupEncoder
from compogen.models.layered.decoder import LayeredDecoder
from compogen.models.layered.encoder import LayeredEncoder
from compogen.models.layered.latent import LayeredShape
from compogen.models.own_parts import OwnDecoder, OwnEncoder, Sizes
from compogen.models.polynomial import PolynomialDecoder
from compogen.models.pretrained import PretrainedBackbone, PretrainedTokens
from compogen.models.protocols import Layout
from compogen.models.slot_encoders import SlotAttention, SlotEncoder, TransformerSlots
from compogen.models.unstructured import FlatDecoder, FlatEncoder
from compogen.models.vit import ViT
from compogen.runs.image_config import DecoderConfig, EncoderConfig, ImageConfig
from compogen.support.registry import is_own_name

ImageEncoder = LayeredEncoder | SlotEncoder | GlimpseEncoder | GroupEncoder | FlatEncoder | OwnEncoder


def build_base(config: ImageConfig, data_size: tuple[int, int]) -> PretrainedBackbone | None:
    if config.encoder.base is None:
        return None
    patch, (height, width) = config.working_size(data_size)
    return PretrainedBackbone(config.encoder.base, (height // patch, width // patch), config.encoder.lora)


def build_parts(
    config: ImageConfig, data_size: tuple[int, int], base: PretrainedBackbone | None
) -> tuple[ImageEncoder, nn.Module | None]:
    if config.encoder.kind != "layered":
        encoder = build_encoder(config, data_size, base)
        return encoder, build_decoder(config, data_size, base, getattr(encoder, "layout", None))
    (patch, size), sizes = config.working_size(data_size), config.encoder
    window = sizes.window * max(size)
    canvas = min(config.layers.canvas, 4 * math.ceil(window / 4))
    dims = config.dim, config.layers.texture_dim, sizes.background_dim
    shape = LayeredShape(size, config.all_slots, *dims, window, canvas, config.layers.spare_slots)
    decoder = LayeredDecoder(shape, config.decoder.hidden)
    return LayeredEncoder(shape, decoder.background, patch // 2, sizes.width, sizes.hidden), decoder


def build_encoder(config: ImageConfig, data_size: tuple[int, int], base: PretrainedBackbone | None) -> ImageEncoder:
    patch, size = config.working_size(data_size)
    sizes = config.encoder
    if is_own_name(sizes.kind):
        return OwnEncoder(sizes.kind, _own_sizes(config, sizes, size, 3))
    if sizes.kind == "flat":
        return FlatEncoder(size, sizes.width, sizes.hidden, config.slots * config.dim)
    if sizes.kind == "groups":
        assert base is not None
        return GroupEncoder(base, config.slots, config.dim, sizes.background_dim, sizes.window, sizes.hidden)
    backbone = (
        ViT(size, patch, sizes.width, sizes.depth, sizes.heads, sizes.expansion, sizes.stem)
        if base is None
        else PretrainedTokens(base, sizes.width)
    )
    if sizes.kind == "glimpse":
        return GlimpseEncoder(backbone, sizes.width, backbone.grid, _glimpse_shape(config, size), sizes.hidden)
    grouping = (
        TransformerSlots(sizes.width, config.slots, sizes.slot_depth, sizes.heads)
        if sizes.kind == "transformer"
        else SlotAttention(sizes.width, config.slots, sizes.slot_depth)
    )
    return SlotEncoder(backbone, grouping, sizes.width, config.dim)


def build_decoder(
    config: ImageConfig, data_size: tuple[int, int], base: PretrainedBackbone | None, layout: Layout | None
) -> nn.Module | None:
    """A supervised model has none. `layout` is the encoder's, where it gives its slots a meaning."""
    if config.objective == "supervised":
        return None
    size, channels, sizes = config.working_size(data_size)[1], 3, config.decoder
    if base is not None and sizes.target == "features":
        size, channels = base.grid, base.width
    if is_own_name(sizes.kind):
        return OwnDecoder(sizes.kind, _own_sizes(config, sizes, size, channels), layout)
    if sizes.kind == "flat":
        return FlatDecoder(size, sizes.width, sizes.hidden, config.slots * config.dim)
    if sizes.kind == "polynomial":
        return PolynomialDecoder(size, config.slots, config.dim, sizes.degree, sizes.hidden, channels)
    shape = CrossAttentionShape(
        size, config.dim, sizes.width, sizes.heads, sizes.head_dim, sizes.hidden, sizes.depth, channels
    )
    return CrossAttentionDecoder(shape, layout)


def _own_sizes(config: ImageConfig, part: EncoderConfig | DecoderConfig, size: tuple[int, int], channels: int) -> Sizes:
    settings = part.model_dump(include={"width", "depth", "heads", "hidden"})
    return Sizes(resolution=size, channels=channels, slots=config.slots, dim=config.dim, **settings)


def _glimpse_shape(config: ImageConfig, size: tuple[int, int]) -> GlimpseShape:
    window = max(2, round(config.encoder.window * max(size)))
    return GlimpseShape(size, config.slots, config.dim, config.encoder.background_dim, window)
