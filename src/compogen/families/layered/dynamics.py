"""The layered world model (ours): an image model on single frames, and then dynamics on its frozen slots."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from compogen.data.store.dataset import Dataset, frames_of
from compogen.families.layered.decoder import POSE_DIM
from compogen.families.layered.model import LayeredModel
from compogen.interfaces.model import Method, Request, fit_preset, inversions
from compogen.interfaces.parts import PartsConfig
from compogen.interfaces.video_config import SLOTS_IF_UNKNOWN, VideoConfig, is_on_grid
from compogen.interfaces.videos import VideoModel
from compogen.inversion.replaying import cluster
from compogen.metrics.readout import match
from compogen.nn.layers import FrameShape
from compogen.nn.world_model import WorldModel
from compogen.runs.folder import DataRecord, Stage, Stages
from compogen.runs.settings import override
from compogen.support.errors import CompogenError
from compogen.support.processes import by_first
from compogen.training.batches import Batches, Rows
from compogen.training.frames import MOST_ENCODED, clip_starts, episode_lengths
from compogen.training.loop import Loss
from compogen.training.state import Checkpoint

PRESET: dict[str, Any] = {
    "method": "layered",
    "images": LayeredModel.presets["layered"],
    "dynamics": {"kind": "graph", "hidden": 64},
    "training": {"steps": 3000, "learning_rate": 6e-3, "optimiser": "muon"},
}
GRID_WINDOW = 0.27  # a little more than a cell of five
SMALL_ERROR = 0.25  # larger ones are not squared, or the few frames in which the encoder errs would outweigh the rest
IMAGES = "images"  # the folder within the run that holds the image model's stages


class _Calling(nn.Module):
    def __init__(self, function: Callable[[Tensor], Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, values: Tensor) -> Any:
        return self.function(values)


class LayeredDynamicsModel(VideoModel):
    """`images` is the image model."""

    presets: ClassVar = {"layered-dynamics": PRESET}
    decoder_name, has_dynamics, has_masks, is_published = "layered", True, True, False

    def __init__(self, config: VideoConfig, data: DataRecord, device: torch.device) -> None:
        assert config.images is not None
        self.images, self._searching = LayeredModel(config.images, data, device), False
        super().__init__(config, data, device)

    @classmethod
    def preset_config(cls, preset: str) -> VideoConfig:
        return override(VideoConfig(preset=preset, method="layered", images=PartsConfig()), PRESET)

    @classmethod
    def fitted(cls, request: Request) -> dict[str, Any]:
        """`steps` shortens or lengthens every stage alike."""
        dataset = request.dataset
        if dataset.frames.shape[3] != 3:
            raise CompogenError(
                f"{request.preset} takes single frames, and {dataset.path} stacks several. Use another preset."
            )
        objects = dataset.manifest["properties"].get("object_count", SLOTS_IF_UNKNOWN - 1)
        images: dict[str, Any] = {"seed": request.seed, "slots": objects + 1}
        if is_on_grid(dataset):
            images["encoder.window"] = GRID_WINDOW
        for stage in ("training", "replay") if request.steps is not None else ():
            steps = PRESET["images"][stage]["steps"] * request.steps // PRESET["training"]["steps"]
            images[f"{stage}.steps"] = max(1, steps)
        return super().fitted(request) | {"images": images}

    @classmethod
    def refusal(cls, config: Any, stage: Stage) -> str | None:
        return None if stage == "replay" else super().refusal(config, stage)

    @classmethod
    def methods(cls, config: Any) -> list[Method]:
        return [Method("encoder"), *inversions("ours")]

    @property
    def size(self) -> tuple[int, int]:
        return self.images.size

    @property
    def shape(self) -> tuple[int, int]:
        return self.images.shape

    @property
    def acted_slots(self) -> int:
        return self.images.slots - 1

    def build_encoder(self, frame: FrameShape) -> nn.Module:
        self.order = SlotOrder(self.acted_slots, self.shape[1])
        return nn.Sequential(_Calling(self._infer), self.order)

    def _new_network(self) -> WorldModel:
        network = super()._new_network()
        network.decoder = _Calling(lambda latents: self.images.decoder(latents.roll(1, dims=1)))
        return network

    def _infer(self, frames: Tensor) -> Tensor:
        frames = frames.contiguous()
        return self.images.infer(frames, frames, "ours" if self._searching else None)

    def use_search(self) -> None:
        self._searching = True

    def read(self, folder: Stages, stage: Stage) -> None:
        super().read(folder, stage)
        self.images.read(Stages(folder.path / IMAGES), stage)

    def fit(self, stage: Stage, dataset: Dataset, folder: Stages, checkpoint: Checkpoint) -> None:
        """Replay changes the slots, so each stage has dynamics of its own."""
        inner = Stages(folder.path / IMAGES)
        by_first(lambda: inner.path.mkdir(exist_ok=True))
        self.images.run_stage(stage, dataset, inner)
        self.images.read(inner, stage)
        folder.write_log(f"images/{stage}", [line for line in by_first(inner.log) if line.pop("stage") == stage])
        self.network = self._new_network()
        self._fit_dynamics(dataset, checkpoint)

    def _fit_dynamics(self, dataset: Dataset, checkpoint: Checkpoint) -> None:
        length, episodes = self.clip_length, _worth_encoding(dataset, self.clip_length)
        frames = frames_of(dataset, episodes)
        found = self.images.encode_all(self.images.frames(dataset, frames))
        actions = np.empty((len(frames), 0), np.float32) if dataset.actions is None else dataset.actions[frames]
        steps, starts = (np.searchsorted(frames, clip_starts(dataset, episodes, n)) for n in (2, length))
        if self.network.action_code.values:
            self.network.action_code.standardise(torch.from_numpy(actions[steps]))
        _choose_identities(self, found, steps, actions[steps])

        codes = torch.cat([self.order(part) for part in found.split(self.batch)]).cpu().numpy()
        rows = [Rows(codes, self.device, starts, length), Rows(actions, self.device, starts, length - 1)]
        batches = Batches(rows, self.config.training.batch, lambda _, *parts: parts)
        assert self.network.dynamics is not None
        fit_preset(self.config, self.network.dynamics, lambda _: self.loss(batches()), batches, checkpoint)

    def loss(self, clips: Any) -> Loss:
        """Its clips are already encoded."""
        latents, actions = clips
        predicted = self.network.predict(latents[:, :-1], actions)
        return Loss(functional.smooth_l1_loss(predicted, latents[:, 1:], beta=SMALL_ERROR) * latents.shape[-1], {})


def _worth_encoding(dataset: Dataset, length: int) -> np.ndarray:
    """As many of the training episodes of that length or more as fit in memory."""
    long_enough = dataset.splits["train"][episode_lengths(dataset, "train") >= length]
    episodes = np.random.default_rng(0).permutation(long_enough)
    lengths = np.diff(dataset.offsets)[episodes]
    return np.sort(episodes[lengths.cumsum() - lengths < MOST_ENCODED])


def _choose_identities(model: LayeredDynamicsModel, latents: Tensor, steps: np.ndarray, actions: np.ndarray) -> None:
    """Cluster the objects' appearances. Where each action moves one object, that object's cluster takes its slot."""
    identities, per_object = model.order.identities, model.network.action_code.per_slot
    centres = cluster(latents[:, 1:, POSE_DIM:].flatten(0, 1), len(identities))[0]
    identities.copy_(functional.normalize(centres, dim=1))
    if per_object:
        places = torch.cat([model.order(part)[:, :-1, :2] for part in latents.split(model.batch)])
        moves = (places[steps + 1] - places[steps]).norm(dim=-1)
        acted = functional.one_hot(torch.from_numpy(actions // per_object), len(identities)).to(moves)
        identities.copy_(identities[match(-(acted.T @ moves)[None])[0]])


class SlotOrder(nn.Module):
    """Sorts a layered model's objects by which of the `identities` each looks like.

    The background goes last, so that slot k can take the actions of object k.
    """

    identities: Tensor  # [object, appearance]

    def __init__(self, objects: int, dim: int) -> None:
        super().__init__()
        self.register_buffer("identities", torch.randn(objects, dim - POSE_DIM))

    def forward(self, latents: Tensor) -> Tensor:
        background, objects = latents[:, :1], latents[:, 1:]
        slots = match(-self.identities @ objects[..., POSE_DIM:].mT)
        return torch.cat([objects.take_along_dim(slots[..., None], dim=1), background], dim=1)
