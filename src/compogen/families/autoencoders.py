"""Auto-encoders of video: with one distributed code, with and without dynamics, and with slots."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from compogen.interfaces.model import Request
from compogen.interfaces.video_config import (
    PAPER,
    PAPER_MOVI,
    VideoConfig,
    autoencoder_loss,
    both_sizes,
    is_markov,
    sequential_autoencoder_loss,
)
from compogen.interfaces.videos import VideoModel
from compogen.nn.layers import ConvDecoder, Convolution, FrameShape, Transposed, centred, convolutions, map_shapes, mlp
from compogen.nn.protocols import Decoded
from compogen.nn.slot_encoders import LearnedSlotAttention, SlotAttention
from compogen.runs.folder import Run
from compogen.support.errors import CompogenError
from compogen.training.frames import Clips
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


# Slot Attention (Locatello et al. 2020), and its decoder on the code of a frozen CWM (Saanum et al., appendix C.1).


class Places(nn.Module):
    """A learned linear code of each place's distances to the four edges, [H, W, width]."""

    distances: Tensor

    def __init__(self, grid: Sequence[int], width: int) -> None:
        super().__init__()
        places = torch.stack(torch.meshgrid(*(torch.linspace(0, 1, side) for side in grid), indexing="ij"), dim=-1)
        self.register_buffer("distances", torch.cat([places, 1 - places], dim=-1), persistent=False)
        self.embed = nn.Linear(4, width)

    def forward(self) -> Tensor:
        return self.embed(self.distances)


class SlotAttentionEncoder(nn.Module):
    def __init__(
        self, frame: FrameShape, layers: Sequence[Convolution], slots: int, dim: int, iterations: int, learned: bool
    ) -> None:
        super().__init__()
        channels, *grid = map_shapes(frame, layers)[-1]
        self.maps = convolutions(frame[0], layers)
        self.places = Places(grid, channels)
        self.tokens = nn.Sequential(nn.LayerNorm(channels), mlp(channels, dim, dim, activation=nn.ReLU))
        self.grouping = (LearnedSlotAttention if learned else SlotAttention)(dim, slots, iterations)

    def forward(self, images: Tensor) -> Tensor:
        maps = self.maps(2 * centred(images)).permute(0, 2, 3, 1) + self.places()
        return self.grouping(self.tokens(maps.flatten(1, 2)))


class BroadcastDecoder(nn.Module):
    """Spreads each slot over a grid, decodes it to colours and alphas, and mixes the slots by their softmax.

    `layers` are transposed convolutions, each of which multiplies the grid by its stride. The last makes the output, so
    its channels are the frame's and one more.
    """

    def __init__(self, frame: FrameShape, layers: Sequence[Convolution], dim: int) -> None:
        super().__init__()
        self.size = frame[1:]
        stack: list[nn.Module] = []
        inputs, grid = dim, list(self.size)
        for outputs, kernel, stride, _ in layers:
            padding = (kernel - stride + 1) // 2
            extra = 2 * padding + stride - kernel
            stack += [Transposed(inputs, outputs, kernel, stride, padding, extra), nn.ReLU(inplace=True)]
            inputs, grid = outputs, [-(-side // stride) for side in grid]
        self.maps = nn.Sequential(*stack[:-1])
        self.places = Places(grid, dim)

    def forward(self, latent: Tensor) -> Decoded:
        spread = (latent.flatten(0, 1)[:, None, None] + self.places()).permute(0, 3, 1, 2)
        layers = self.maps(spread)[..., : self.size[0], : self.size[1]].unflatten(0, latent.shape[:2]).contiguous()
        colours, alphas = layers.split([layers.shape[2] - 1, 1], dim=2)
        masks = alphas.softmax(dim=1)
        return Decoded((colours * masks).sum(dim=1) + 0.5, masks.squeeze(2))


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
    decoder_name, has_dynamics, has_masks = "broadcast", False, True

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

    def build_decoder(self, frame: FrameShape) -> nn.Module | None:
        """An MLP splits the distributed code into slots, and those are decoded."""
        if (config := self.config).frozen is None:  # the CWM itself, as `trained_part` reads it
            return None
        hidden, dim = config.encoder.hidden, config.decoder.dim
        parts = OrderedDict[str, nn.Module](
            code=nn.Flatten(),
            split=mlp(config.dim, hidden, hidden, config.slots * dim, activation=nn.ReLU),
            slots=nn.Unflatten(1, (config.slots, dim)),
            broadcast=BroadcastDecoder(frame, _decoder_layers(config, frame), dim),
        )
        return nn.Sequential(parts)

    def trained_part(self) -> nn.Module:
        """The encoder stays in evaluation mode, so its batch statistics are frozen too."""
        assert self.config.frozen is not None and self.network.decoder is not None
        run = Run(self.config.frozen)
        source = SlotDecoderModel(run.config_as(VideoConfig), run.data, self.device)
        source.read(run, "train")
        self.network.encoder, self.network.dynamics = source.network.encoder, source.network.dynamics
        return self.network.decoder

    def loss(self, clips: Clips) -> Loss:
        return autoencoder_loss(self.network, clips, frozen_encoder=True)
