"""Two families with one broadcast decoder: Slot Attention, and slots read from the code of a frozen CWM."""

from typing import Any, ClassVar

from torch import nn

from compogen.families.autoencoder.loss import autoencoder_loss
from compogen.families.contrastive.model import ContrastiveModel
from compogen.families.interface import Request
from compogen.families.slot_attention.modules import BroadcastDecoder, SlotAttentionEncoder, SplittingDecoder
from compogen.families.videos.config import VideoConfig
from compogen.families.videos.model import VideoModel
from compogen.families.videos.presets import PAPER, both_sizes
from compogen.nn.video.convolutions import Convolution, FrameShape
from compogen.runs.folder import Run
from compogen.support.errors import CompogenError
from compogen.training.clips import Clips
from compogen.training.loop import Loss

_CPU = {"training": {"steps": 4000, "batch": 8, "clip": 1.0}}
_PAPER = {"training": {"batch": 64, "learning_rate": 4e-4, "warmup": 0.02, "final_rate": 0.03}}
_COARSE = {
    "encoder.layers": [(64, 10, 10, 0)],
    "encoder.learned_slots": True,
    "decoder.layers": 2 * [(96, 1, 1)],
    "decoder.output": (10, 10),
    "training.batch": 16,
    "training.learning_rate": 3e-3,
}
INHERITED = {"resolution", "dim", "encoder", "dynamics", "window"}  # by a slot decoder, from the run that it freezes


def _decoder_layers(config: VideoConfig, frame: FrameShape) -> list[Convolution]:
    return [Convolution(*layer) for layer in (*config.decoder.layers, (frame[0] + 1, *config.decoder.output))]


class SlotAttentionModel(VideoModel):
    presets = both_sizes(
        "slot-attention",
        {"method": "slot-attention"},
        cpu=_CPU | _COARSE | {"dim": 32},
        paper=_PAPER | {"dim": 64, "encoder.layers": 4 * [(64, 5, 1, 2)]},
    )
    retuned: ClassVar = {"slot-attention": tuple(_COARSE)}
    decoder_name, has_dynamics, has_masks = "broadcast", False, True

    @classmethod
    def owns(cls, config: Any) -> bool:
        return bool(config.method == "slot-attention")

    @property
    def shape(self) -> tuple[int, int]:
        return self.config.slots, self.config.dim

    def build_encoder(self, frame: FrameShape) -> nn.Module:
        encoder = self.config.encoder
        return SlotAttentionEncoder(frame, self.convolutions, *self.shape, encoder.iterations, encoder.learned_slots)

    def build_decoder(self, frame: FrameShape) -> nn.Module:
        return BroadcastDecoder(frame, _decoder_layers(self.config, frame), self.config.dim)

    def loss(self, clips: Clips) -> Loss:
        return autoencoder_loss(self.network, clips)


class SlotDecoderModel(VideoModel):
    presets = both_sizes("slot-decoder", {"method": "cwm", "frozen": ""}, cpu=_CPU, paper=_PAPER)
    builds_on = dict.fromkeys(presets, ("cwm", PAPER + "cwm"))
    decoder_name, has_dynamics, has_masks, clip_length = "slot-decoder", True, True, 1

    @classmethod
    def owns(cls, config: Any) -> bool:
        return config.frozen is not None

    @classmethod
    def configure(cls, request: Request) -> VideoConfig:
        if not request.settings.get("frozen"):
            raise CompogenError(
                "The slot decoder is trained on the code of a finished CWM. Train one, then use the preset "
                "slot-decoder with --frozen RUN."
            )
        source, dataset = Run(request.settings["frozen"]), request.dataset
        if source.settings.get("method") != "cwm" or not source.has("train"):
            raise CompogenError(f"{source.path} is not a finished CWM. Give --frozen a run of the preset cwm.")
        if source.data.hash != dataset.hash:
            raise CompogenError(f"{source.path} was not trained on {dataset.path}. Use {source.data.path}.")
        if fixed := [name for name in request.settings if name.split(".")[0] in INHERITED]:
            raise CompogenError(f"{', '.join(fixed)} cannot be set, because {source.path} is frozen. Leave it out.")
        inherited = source.config_as(VideoConfig).model_dump(include=INHERITED) | {"frozen": source.path.resolve()}
        return super().configure(request._replace(settings=request.settings | inherited))

    def build_decoder(self, frame: FrameShape) -> nn.Module:
        config = self.config
        layers = _decoder_layers(config, frame)
        return SplittingDecoder(frame, layers, config.dim, config.encoder.hidden, config.slots, config.decoder.dim)

    def trained_part(self) -> nn.Module:
        """The encoder stays in evaluation mode, so its batch statistics are frozen too."""
        assert self.config.frozen is not None and self.network.decoder is not None
        run = Run(self.config.frozen)
        config = run.config_as(VideoConfig)
        source = (ContrastiveModel if config.frozen is None else SlotDecoderModel)(config, run.data, self.device)
        source.read(run, "train")
        self.network.encoder, self.network.dynamics = source.network.encoder, source.network.dynamics
        return self.network.decoder

    def loss(self, clips: Clips) -> Loss:
        return autoencoder_loss(self.network, clips, frozen_encoder=True)
