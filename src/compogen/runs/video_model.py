"""A video model, as a run stores it and as `compogen.load` returns it."""

from pathlib import Path
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from compogen.metrics.codes import as_array
from compogen.runs.folder import Run
from compogen.runs.frames import to_frames
from compogen.runs.image_model import Stage
from compogen.runs.video_building import build_world_model
from compogen.runs.video_config import VideoConfig
from compogen.support.errors import CompogenError
from compogen.training.clips import frame_tensor
from compogen.training.devices import batch_factor
from compogen.training.state import read_tensors, seeded, under, write_tensors

# Pixels handled at once on a CPU: about 100 frames at 50 px.
BATCH_PIXELS = 2**18


def weights_file(run: Run[VideoConfig], stage: Stage = "train") -> Path:
    return run.path / f"{stage}.safetensors"


class VideoModel:
    """Takes frames as a dataset stores them, uint8 [..., H, W, C]. `network` holds the plain torch modules.

    A new one has the untrained weights from which its run starts.
    """

    def __init__(self, run: Run[VideoConfig], device: torch.device) -> None:
        self.config, self.data, self.device = run.config, run.data, device
        self.size = run.config.working_size(run.data.resolution)
        self.batch = max(1, BATCH_PIXELS * batch_factor(device) // (self.size[0] * self.size[1]))
        with seeded(run.config.seed):
            self.network = build_world_model(run.config, run.data).to(device).eval()

    def save(self, path: Path) -> None:
        write_tensors(path, {f"model/{name}": weight for name, weight in self.network.state_dict().items()})

    @classmethod
    def from_run(cls, run: Run[VideoConfig], device: torch.device, stage: Stage | None = None) -> Self:
        path = weights_file(run, stage or "train")
        if not path.exists():
            if path.stem != "train":
                raise CompogenError(f"{run.path} has no {stage} stage. On videos, only layered-dynamics is replayed.")
            raise CompogenError(f"{run.path} has not finished training. Run the same command again.")
        model = cls(run, device)
        try:
            model.network.load_state_dict(under("model/", read_tensors(path)[0]))
        except RuntimeError as error:
            raise CompogenError(f"{path} does not fit the config.yaml beside it. Restore them. {error}") from error
        return model

    @torch.no_grad()
    def encode(self, frames: ArrayLike) -> Tensor:
        """Latents [..., slots, dim] of frames [..., H, W, C]. Frames of another size are scaled to the model's."""
        stored, channels = as_array(frames), self.data.channels
        if stored.dtype != np.uint8 or stored.ndim < 3 or stored.shape[-1] != channels or not stored.size:
            raise CompogenError(
                f"This model takes uint8 frames [..., H, W, {channels}], and got {stored.dtype} {stored.shape}. "
                "For float tensors, call `model.network.encoder`."
            )
        flat = stored.reshape(-1, *stored.shape[-3:])
        parts = (flat[first : first + self.batch] for first in range(0, len(flat), self.batch))
        latents = torch.cat([self.network.encoder(frame_tensor(part, self.size, self.device)) for part in parts])
        return latents.view(*stored.shape[:-3], *latents.shape[1:])

    @torch.no_grad()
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
        parts = latents.to(self.device).reshape(-1, *latents.shape[-2:]).split(self.batch)
        frames = np.concatenate([to_frames(self.network.decoder(part).values) for part in parts])
        return frames.reshape(*latents.shape[:-2], *frames.shape[1:])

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
