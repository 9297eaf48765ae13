"""From a config to modules."""

from compogen.models.cross_attention import CrossAttentionDecoder, CrossAttentionShape
from compogen.models.glimpse import GlimpseEncoder
from compogen.models.layered import LayeredDecoder, LayeredShape
from compogen.models.slot_encoders import SlotAttention, SlotEncoder, TransformerSlots
from compogen.models.vit import ViT
from compogen.runs.image_config import ImageConfig

ImageEncoder = SlotEncoder | GlimpseEncoder
ImageDecoder = CrossAttentionDecoder | LayeredDecoder


def build(config: ImageConfig, data_size: tuple[int, int]) -> tuple[ImageEncoder, ImageDecoder | None]:
    """An untrained encoder and decoder. A supervised model has no decoder."""
    patch, size = config.working_size(data_size)
    enc, dec = config.encoder, config.decoder
    backbone = ViT(size, patch, enc.width, enc.depth, enc.heads, enc.expansion, enc.stem)
    shape = LayeredShape(size, config.slots, config.dim, enc.background_dim, max(2, round(enc.window * max(size))))
    encoder: ImageEncoder
    if enc.kind == "glimpse":
        encoder = GlimpseEncoder(backbone, enc.width, backbone.grid, shape, enc.hidden)
    elif enc.kind == "transformer":
        grouping = TransformerSlots(enc.width, config.slots, enc.slot_depth, enc.heads)
        encoder = SlotEncoder(backbone, grouping, enc.width, config.dim)
    else:
        encoder = SlotEncoder(backbone, SlotAttention(enc.width, config.slots, enc.slot_depth), enc.width, config.dim)

    if config.objective == "supervised":
        return encoder, None
    if dec.kind == "layered":
        return encoder, LayeredDecoder(shape, dec.hidden)
    sizes = CrossAttentionShape(size, config.dim, dec.width, dec.heads, dec.head_dim, dec.hidden, dec.depth)
    return encoder, CrossAttentionDecoder(sizes, shape.layout if enc.kind == "glimpse" else None)
