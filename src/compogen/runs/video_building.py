"""From a video config to modules."""

from torch import nn

from compogen.models.video.actions import ActionCode
from compogen.models.video.convolutions import ConvDecoder, ConvEncoder, Convolution, FrameShape, ObjectMapEncoder
from compogen.models.video.dynamics import Dynamics, GraphDynamics, MlpDynamics, TransformerDynamics
from compogen.models.video.mean_frame import FromMeanFrame
from compogen.models.video.slot_autoencoder import BroadcastDecoder, SlotAttentionEncoder, SplittingDecoder
from compogen.models.video.slot_order import SlotOrder
from compogen.models.video.world_model import WorldModel
from compogen.runs.folder import DataRecord
from compogen.runs.video_config import VideoConfig


def build_world_model(config: VideoConfig, data: DataRecord) -> WorldModel:
    frame = data.channels, *config.working_size(data.resolution)
    slots = config.slots if config.method in ("cswm", "slot-attention") else 1
    slots, dim = (slots, config.dim) if config.images is None else (config.images.all_slots, config.images.dim)
    count, per_object = (data.properties.get(name, 0) for name in ("action_count", "actions_per_object"))
    each_has_a_slot = config.method in ("cswm", "layered") and count <= (slots - bool(config.images)) * per_object
    code = ActionCode(slots, count, data.action_values, per_object if each_has_a_slot else 0)
    encoder = _encoder(config, frame)
    dynamics = _dynamics(config, slots, dim, code.width) if config.has_dynamics else None
    decoder = _decoder(config, frame)
    if decoder is not None and config.decoder.mean_frame:
        decoder = FromMeanFrame(decoder, frame)
    return WorldModel(encoder, code, dynamics, decoder)


def _encoder(config: VideoConfig, frame: FrameShape) -> nn.Module:
    if config.images is not None:
        return SlotOrder(config.images.all_slots - 1, config.images.dim)  # `LayeredVideoModel` puts the rest before it
    sizes = config.encoder
    layers = [Convolution(*layer) for layer in sizes.layers]
    if config.method == "cswm":
        return ObjectMapEncoder(frame, [*layers, Convolution(config.slots, *sizes.maps)], sizes.hidden, config.dim)
    if config.method == "slot-attention":
        return SlotAttentionEncoder(frame, layers, config.slots, config.dim, sizes.iterations)
    return ConvEncoder(frame, layers, sizes.hidden, config.dim, sizes.batch_norm)


def _dynamics(config: VideoConfig, slots: int, dim: int, action_width: int) -> Dynamics:
    sizes = config.dynamics
    if sizes.kind == "mlp":
        return MlpDynamics(dim, action_width, sizes.hidden)
    if sizes.kind == "graph":
        return GraphDynamics(slots, dim, action_width, sizes.hidden)
    return TransformerDynamics(slots, dim, action_width, sizes.width, sizes.depth, sizes.heads, sizes.context)


def _decoder(config: VideoConfig, frame: FrameShape) -> nn.Module | None:
    if config.method in ("ae", "seq-ae"):
        mirrored = [Convolution(*layer) for layer in config.encoder.layers]
        return ConvDecoder(frame, mirrored, config.encoder.hidden, config.dim)
    layers = [Convolution(*layer) for layer in (*config.decoder.layers, (frame[0] + 1, *config.decoder.output))]
    if config.method == "slot-attention":
        return BroadcastDecoder(frame, layers, config.dim)
    if config.frozen is not None:
        return SplittingDecoder(frame, layers, config.dim, config.encoder.hidden, config.slots, config.decoder.dim)
    return None
