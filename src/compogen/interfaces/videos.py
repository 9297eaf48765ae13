"""The base of the families on small videos."""

from abc import abstractmethod
from collections import deque
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from PIL import Image
from torch import Tensor, nn

from compogen.data.io.images import fitted_place, prepare_image
from compogen.data.io.pixels import as_frames
from compogen.data.store.annotations import Size, resized
from compogen.data.store.dataset import Dataset
from compogen.data.video.recording import VideoFrame
from compogen.data.video.streams import Video
from compogen.interfaces.forecasts import Detections, Forecast, Forecaster, OnMask, Track, TrackTable
from compogen.interfaces.model import Fields, Method, Request, fit_preset
from compogen.interfaces.video_config import (
    PAPER,
    PAPER_EPOCHS,
    SLOTS_IF_UNKNOWN,
    SMALLEST_SIDE,
    VideoConfig,
    is_markov,
    typical_length,
)
from compogen.metrics.codes import as_array
from compogen.nn.layers import ConvEncoder, Convolution, FrameShape, FromMeanFrame
from compogen.nn.world_model import (
    ActionCode,
    Dynamics,
    GraphDynamics,
    MlpDynamics,
    TransformerDynamics,
    WorldModel,
    smooth,
)
from compogen.runs.folder import DataRecord, Stage, Stages
from compogen.runs.settings import flatten, override
from compogen.support.devices import batch_factor
from compogen.support.errors import CompogenError, plain_arguments
from compogen.training.frames import (
    Clips,
    clip_starts,
    episode_lengths,
    frame_tensor,
    sample_frames,
    to_frames,
    to_labels,
    window_batches,
)
from compogen.training.loop import Loss
from compogen.training.state import Checkpoint, seeded, under

BATCH_PIXELS = 2**18  # handled at once on a CPU: about 100 frames at 50 px


class VideoModel(Forecaster):
    """A model of video: an encoder, with dynamics or a decoder or both. `compogen.load` returns one.

    It takes frames as a dataset stores them, uint8 [..., H, W, C], or as floats from 0 to 1, channels first or last.

    Attributes:
        config: The run's settings.
        network: The plain torch modules `encoder`, `dynamics` and `decoder`, of which the last two may be None.

    Example:
        >>> model, data = compogen.load("runs/cubes"), compogen.data.Dataset("runs/cubes/data")
        >>> model.encode(data.frames[:4]).shape  # [frame, slots, dim]
        >>> model.rollout(data.frames[:1], data.actions[:3]).shape  # [step, slots, dim]
    """

    kind, Config, sees = "videos", VideoConfig, "small videos"
    config: VideoConfig
    decoder_name: str | None = None
    has_masks = False

    def __init__(self, config: VideoConfig, data: DataRecord, device: torch.device) -> None:
        super().__init__(config, data, device)
        self.batch = max(1, BATCH_PIXELS * batch_factor(device) // (self.size[0] * self.size[1]))
        self.network = self._new_network()

    @torch.no_grad()
    def encode(self, frames: ArrayLike) -> Tensor:
        """Latents [..., slots, dim] of frames [..., H, W, C]. Frames of another size are fitted as on import."""
        stored = as_frames(as_array(frames), self.data.channels)
        flat = stored.reshape(-1, *stored.shape[-3:])
        parts = (self._as_stored(flat[first : first + self.batch]) for first in range(0, len(flat), self.batch))
        latents = torch.cat([self.network.encoder(frame_tensor(part, self.size, self.device)) for part in parts])
        return latents.view(*stored.shape[:-3], *latents.shape[1:])

    @torch.no_grad()
    @plain_arguments
    def rollout(self, frames: ArrayLike, actions: ArrayLike | None = None, steps: int | None = None) -> Tensor:
        """The latents [steps, slots, dim] predicted to follow the frames seen, [time, H, W, C], in open loop.

        Action t follows frame t, so there are `time - 1 + steps` of them. Data without actions takes `steps`, by
        default the run's horizon. With a batch axis before the frames and the actions, the result has one too.
        """
        if self.network.dynamics is None:
            raise CompogenError(f"A {self.config.method} model has no dynamics. Train cwm, cswm or seq-ae.")
        seen = self.encode(frames)
        if seen.ndim not in (3, 4):
            raise CompogenError("A roll-out starts from frames [time, H, W, C] or [batch, time, H, W, C].")
        taken = self._actions(actions, steps, tuple(seen.shape[:-3]), seen.shape[-3])
        return self.network.rollout(seen, taken) if seen.ndim == 4 else self.network.rollout(seen[None], taken[None])[0]

    @torch.no_grad()
    def decode(self, latents: Tensor) -> np.ndarray:
        """uint8 frames [..., H, W, C] at the model's size, from latents [..., slots, dim]."""
        if self.network.decoder is None:
            raise CompogenError("This model has no decoder. Train ae, seq-ae, slot-attention or slot-decoder.")
        values = as_array(latents)
        if values.dtype.kind != "f" or values.shape[-2:] != self.shape or not values.size:
            slots, dim = self.shape
            raise CompogenError(f"It decodes floats [..., {slots}, {dim}], and got {values.dtype} {values.shape}.")
        latents = torch.tensor(values, dtype=torch.float32)
        parts = latents.to(self.device).reshape(-1, *latents.shape[-2:]).split(self.batch)
        frames = np.concatenate([to_frames(self.network.decoder(part).values) for part in parts])
        return frames.reshape(*latents.shape[:-2], *frames.shape[1:])

    def _as_stored(self, frames: np.ndarray) -> np.ndarray:
        """Padded and never stretched. Frames that `decode` gave are already at the network's size."""
        if frames.shape[1:3] in (self.data.resolution, self.size):
            return frames
        return np.stack([VideoFrame.of(pixels).pixels(self.data.resolution) for pixels in frames])

    def _actions(self, actions: ArrayLike | None, steps: int | None, batch: tuple[int, ...], seen: int) -> Tensor:
        code = self.network.action_code
        if steps is not None and steps < 1:
            raise CompogenError(f"steps is {steps}. Make it 1 or more.")
        if not code.width:
            if actions is not None:
                raise CompogenError("This model was trained without actions. Give `steps` instead.")
            return torch.empty(*batch, seen - 1 + (steps or self.config.horizon), 0, device=self.device)

        taken = as_array([] if actions is None else actions)
        length = taken.shape[len(batch)] if taken.ndim > len(batch) else 0
        values = () if code.count else (code.values,)
        if taken.shape != (*batch, length, *values) or length < seen or steps not in (None, length - seen + 1):
            wanted = ", ".join(map(str, (*batch, seen - 1 + steps if steps else f"{seen} or more", *values)))
            raise CompogenError(f"After {seen} frames this roll-out takes actions [{wanted}], and got {taken.shape}.")
        if not code.count:
            return torch.tensor(taken, dtype=torch.float32, device=self.device)
        if taken.dtype.kind not in "iu" or taken.min() < 0 or taken.max() >= code.count:
            raise CompogenError(
                f"Actions are whole numbers from 0 to {code.count - 1}. A dataset stores -1 after an episode's last "
                "frame: leave that out."
            )
        return torch.tensor(taken.astype(np.int64), device=self.device)

    # From a request to a config.

    @classmethod
    def configure(cls, request: Request) -> VideoConfig:
        if "frozen" in request.settings and request.preset not in cls.builds_on:
            raise CompogenError("Only the preset slot-decoder takes --frozen, which names a finished CWM.")
        length = {} if request.steps is None else {"training.steps": request.steps}
        changes = {"seed": request.seed} | flatten(cls.fitted(request)) | request.settings | length
        return override(cls.preset_config(request.preset), changes)

    @classmethod
    def owns(cls, config: Any) -> bool:
        return config.frozen is None and any(config.method == preset["method"] for preset in cls.presets.values())

    @classmethod
    def fitted(cls, request: Request) -> dict[str, Any]:
        """The settings that the data decides."""
        properties, typical = request.dataset.manifest["properties"], typical_length(request.dataset)
        defaults, objects = VideoConfig(), properties.get("object_count")
        fitted = {
            "horizon": properties.get("horizon", 1),
            "dynamics.context": min(defaults.dynamics.context, typical - 1),
            "slots": objects + 1 if objects else SLOTS_IF_UNKNOWN,
        }
        if not request.preset.startswith(PAPER):
            fitted["window"] = min(defaults.window, typical)
        return fitted if is_markov(request.dataset) else fitted | {"dynamics.kind": "transformer"}

    @classmethod
    def complete(cls, config: Any, request: Request) -> VideoConfig:
        model = cls(config, DataRecord.of(request.dataset, request.dataset.path), torch.device("cpu"))
        _check_lengths(model, request.dataset)
        if request.preset.startswith(PAPER) and not request.steps and "training.steps" not in request.settings:
            return override(config, {"training.steps": _paper_steps(model, request.dataset)})
        return config

    # What it is made of.

    @property
    def size(self) -> tuple[int, int]:
        """The (H, W) at which it sees frames, in whole strides of its first convolution."""
        stride, stored = self.config.encoder.layers[0][2], self.data.resolution
        scale = min(1, self.config.resolution / max(stored))
        height, width = (stride * max(1, round(max(SMALLEST_SIDE, scale * side) / stride)) for side in stored)
        return height, width

    @property
    def shape(self) -> tuple[int, int]:
        """The (slots, dim) of a frame's latent. A distributed code has one slot."""
        return 1, self.config.dim

    @property
    def acted_slots(self) -> int:
        """How many slots can each take the actions of one object."""
        return 0

    @property
    @abstractmethod
    def has_dynamics(self) -> bool: ...

    @property
    def clip_length(self) -> int:
        """Frames in a training clip."""
        if not self.has_dynamics:
            return 1
        return self.config.dynamics.context + 1 if self.config.dynamics.kind == "transformer" else self.config.window

    @property
    def lead_in(self) -> int:
        """The frames from which its decoder is trained to draw the next. With none, it draws the frame that it sees."""
        return 0

    @property
    def convolutions(self) -> list[Convolution]:
        return [Convolution(*layer) for layer in self.config.encoder.layers]

    def build_encoder(self, frame: FrameShape) -> nn.Module:
        sizes = self.config.encoder
        return ConvEncoder(frame, self.convolutions, sizes.hidden, self.config.dim, sizes.batch_norm)

    def build_decoder(self, frame: FrameShape) -> nn.Module | None:
        return None

    def _build_dynamics(self, action_width: int) -> Dynamics:
        sizes, (slots, dim) = self.config.dynamics, self.shape
        if sizes.kind == "mlp":
            return MlpDynamics(dim, action_width, sizes.hidden, sizes.batch_norm)
        if sizes.kind == "graph":
            return GraphDynamics(slots, dim, action_width, sizes.hidden)
        return TransformerDynamics(slots, dim, action_width, sizes.width, sizes.depth, sizes.heads, sizes.context)

    def _new_network(self) -> WorldModel:
        frame = self.data.channels, *self.size
        count, per_object = (self.data.properties.get(name, 0) for name in ("action_count", "actions_per_object"))
        per_slot = per_object if self.acted_slots and count <= self.acted_slots * per_object else 0
        with seeded(self.config.seed):
            code = ActionCode(self.shape[0], count, self.data.action_values, per_slot)
            encoder = self.build_encoder(frame)
            dynamics = self._build_dynamics(code.width) if self.has_dynamics else None
            decoder = self.build_decoder(frame)
            if decoder is not None and self.config.decoder.mean_frame:
                decoder = FromMeanFrame(decoder, frame)
            network = WorldModel(encoder, code, dynamics, decoder)
            if self.config.smooth:
                smooth(network)
        return network.to(self.device).eval()

    # What it offers.

    @classmethod
    def methods(cls, config: Any) -> list[Method]:
        return [Method(config.method)]

    @classmethod
    def code_name(cls, config: Any) -> str:
        return str(config.method)

    @property
    def is_published(self) -> bool:
        """Whether it is the paper's kind of model at any size, with none of our additions."""
        normalised = isinstance(self.network.encoder, ConvEncoder) and self.config.encoder.batch_norm
        normalised |= isinstance(self.network.dynamics, MlpDynamics) and self.config.dynamics.batch_norm
        return not (normalised or self.config.smooth or isinstance(self.network.decoder, FromMeanFrame))

    def fields(self, method: Method | None) -> Fields:
        return super().fields(method) | {
            "variant": method and ("published" if self.is_published else "ours"),
            "decoder": self.decoder_name,
            "dynamics": self.config.dynamics.kind if self.has_dynamics else None,
        }

    # Learning.

    @abstractmethod
    def loss(self, clips: Clips) -> Loss: ...

    def trained_part(self) -> nn.Module:
        return self.network

    def fit(self, stage: Stage, dataset: Dataset, folder: Stages, checkpoint: Checkpoint) -> None:
        if dataset.actions is not None and self.data.action_values:
            self.network.action_code.standardise(torch.from_numpy(dataset.actions[clip_starts(dataset, "train", 2)]))
        if isinstance(self.network.decoder, FromMeanFrame):
            self.network.decoder.mean.copy_(self.mean_frame(dataset))
        batches = window_batches(dataset, self.clip_length, self.config.training.batch, self.size, self.device)
        fit_preset(self.config, self.trained_part(), lambda _: self.loss(batches()), batches, checkpoint)

    def mean_frame(self, dataset: Dataset) -> Tensor:
        """Of a sample of `train`."""
        indices = sample_frames(dataset, "train")
        return torch.stack([images.sum(dim=0) for _, images in self.frames(dataset, indices)]).sum(dim=0) / len(indices)

    def state(self) -> dict[str, Tensor]:
        return {f"model/{name}": weight for name, weight in self.network.state_dict().items()}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        self.network.load_state_dict(under("model/", state))

    # Answering.

    def frames(self, dataset: Dataset, indices: np.ndarray) -> Iterator[tuple[np.ndarray, Tensor]]:
        """Batches of those indices, with their frames as the network takes them."""
        for first in range(0, len(indices), self.batch):
            part = indices[first : first + self.batch]
            yield part, frame_tensor(dataset.frames[part], self.size, self.device)

    def codes(self, dataset: Dataset, frames: np.ndarray) -> Tensor:
        return self.encode(dataset.frames[frames])

    @torch.no_grad()
    def forecast(self, video: Video, actions: ArrayLike | None, on_mask: OnMask | None) -> Forecast:
        stack: deque[np.ndarray] = deque(maxlen=self.data.channels // 3)
        # A model with actions would need those of the frames seen too, so it starts from the last alone.
        latest: deque[np.ndarray] = deque(maxlen=1 if self.network.action_code.width else self.network.context)
        latents, found, size = [], [], video.size
        for moment in video:
            stack.extend([prepare_image(moment.picture, self.data.resolution)] * (1 if stack else self.data.channels))
            latest.append(np.concatenate(stack, axis=2))
            latents.append(self.encode(latest[-1]))
            if self.has_masks:
                found.append(Detections.of(mask := _mask(self, latents[-1], size), FIRST_SLOT))
                if on_mask:
                    on_mask(moment, mask, None)

        tracks, seen = Track.each_of(TrackTable.of(size, found)) if found else [], torch.stack(latents).cpu().numpy()
        if actions is None and (self.network.action_code.width or not self.has_dynamics):
            return Forecast(tracks, [], seen, None)
        predicted = self.rollout(np.stack(latest), actions)
        ahead = [Detections.of(_mask(self, latent, size), FIRST_SLOT) for latent in predicted] if self.has_masks else []
        rollout = Track.each_of(TrackTable.of(size, ahead), first_frame=len(seen)) if ahead else []
        draw = partial(_drawn, self, predicted, size) if self.network.decoder else None
        return Forecast(tracks, rollout, seen, predicted.cpu().numpy(), draw)

    @torch.no_grad()
    def arrays(self, dataset: Dataset, frames: np.ndarray, search: bool) -> Iterator[dict[str, np.ndarray]]:
        if search:
            self.use_search()
        for _, images in self.frames(dataset, frames):
            latents = self.network.encoder(images)
            masks = self.network.decoder(latents).masks if self.network.decoder else None
            found = {} if masks is None else {"masks": to_labels(masks, dataset.resolution)}
            yield {"slots": latents.cpu().numpy()} | found


def _paper_steps(model: VideoModel, dataset: Dataset) -> int:
    """The paper counts epochs, whose examples are frames, transitions, or a Transformer's whole clips."""
    length = model.clip_length if model.config.dynamics.kind == "transformer" else min(2, model.clip_length)
    examples = PAPER_EPOCHS[is_markov(dataset)] * len(clip_starts(dataset, "train", length))
    return -(-examples // (model.config.training.batch * (model.clip_length - length + 1)))


def _check_lengths(model: VideoModel, dataset: Dataset) -> None:
    config = model.config
    longest = int(episode_lengths(dataset, "train").max())
    if longest < model.clip_length:
        setting = (
            f"--dynamics.context {longest - 1}" if config.dynamics.kind == "transformer" else f"--window {longest}"
        )
        raise CompogenError(
            f"Training takes clips of {model.clip_length} frames, and the longest training episode of {dataset.path} "
            f"has {longest}. Use {setting if longest > 1 else 'longer videos'}."
        )
    held_out = np.concatenate([dataset.splits["id"], dataset.splits["ood"]])
    lengths = np.diff(dataset.offsets)[held_out]
    if model.has_dynamics and len(lengths) and lengths.min() <= config.horizon:
        episode, frames, sources = int(held_out[lengths.argmin()]), int(lengths.min()), dataset.sources
        raise CompogenError(
            f"Held-out episode {episode} of {dataset.path}{f' (from {sources[episode]})' if sources else ''} has "
            f"{frames} frames, and a horizon of {config.horizon} steps needs {config.horizon + 1}. "
            f"Use {f'--horizon {frames - 1} or ' if frames > 1 else ''}longer videos."
        )


FIRST_SLOT = 0  # Slot Attention keeps none for the background


def _mask(model: VideoModel, latent: Tensor, size: Size) -> np.ndarray:
    assert model.network.decoder is not None
    stored = model.data.resolution
    return resized(to_labels(model.network.decoder(latent[None]).masks, stored)[0][fitted_place(size, stored)], size)


def _drawn(model: VideoModel, latents: Tensor, size: Size) -> Iterator[Image.Image]:
    stored = model.data.resolution
    for frame in model.decode(latents):
        whole = np.asarray(Image.fromarray(frame[..., -3:]).resize(stored[::-1]))
        yield Image.fromarray(whole[fitted_place(size, stored)])
