"""Auto-encoders of video with one distributed code, with and without dynamics."""

from typing import Any

from torch import nn

from compogen.interfaces.model import Request
from compogen.interfaces.video_config import PAPER, PAPER_MOVI, both_sizes, is_markov
from compogen.interfaces.video_losses import autoencoder_loss, sequential_autoencoder_loss
from compogen.interfaces.videos import VideoModel
from compogen.nn.convolutions import ConvDecoder, FrameShape
from compogen.training.clips import Clips
from compogen.training.loop import Loss

_SMALL = {"smooth": True, "encoder.layers": [(64, 10, 10, 0)], "training.batch": 64, "training.clip": 1.0}
_STATIC = _SMALL | {"training": {"steps": 4000, "learning_rate": 4e-3}}
_SEQUENTIAL = _SMALL | {"training": {"steps": 8000, "learning_rate": 3e-3}}
_WITHOUT_ACTIONS = {"loss.detached": 3000.0, "dynamics.batch_norm": True}
PRESETS = both_sizes("ae", {"method": "ae"}, cpu=_STATIC, paper={}) | both_sizes(
    "seq-ae", {"method": "seq-ae"}, cpu=_SEQUENTIAL, paper={}
)
MOVI_BATCHES = {PAPER + "ae": 64, PAPER + "seq-ae": 124}  # the paper's


class AutoencoderModel(VideoModel):
    presets, decoder_name = PRESETS, "transposed"

    @classmethod
    def owns(cls, config: Any) -> bool:
        return config.method in ("ae", "seq-ae")

    @classmethod
    def fitted(cls, request: Request) -> dict[str, Any]:
        if request.preset == "seq-ae":  # a window's frames are nearly alike, which upsets batch normalisation
            needs_aids = is_markov(request.dataset) and request.dataset.actions is None
            needs_aids &= str(request.settings.get("training.batch")) != "1"  # one step cannot be normalised
            return super().fitted(request) | {"window": 2} | (_WITHOUT_ACTIONS if needs_aids else {})
        if request.preset not in MOVI_BATCHES or is_markov(request.dataset):
            return super().fitted(request)
        return super().fitted(request) | PAPER_MOVI | {"training.batch": MOVI_BATCHES[request.preset]}

    @property
    def has_dynamics(self) -> bool:
        return self.config.method == "seq-ae"

    @property
    def lead_in(self) -> int:
        return self.network.context if self.has_dynamics else 0

    @property
    def is_published(self) -> bool:
        return super().is_published and not (self.has_dynamics and self.config.loss.detached)

    def build_decoder(self, frame: FrameShape) -> nn.Module:
        return ConvDecoder(frame, self.convolutions, self.config.encoder.hidden, self.config.dim)

    def loss(self, clips: Clips) -> Loss:
        if self.has_dynamics:
            return sequential_autoencoder_loss(self.network, clips, self.config.loss.detached)
        return autoencoder_loss(self.network, clips)
