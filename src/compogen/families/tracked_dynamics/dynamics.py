"""The settings, the networks and the training of the world model for real video."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, Self

import numpy as np
import torch
from pydantic import Field, NonNegativeInt, model_validator
from torch import Tensor, nn

from compogen.backbones.patches import BACKBONE
from compogen.interfaces.forecasts import TrackTable
from compogen.interfaces.model import fit_preset
from compogen.interfaces.real_videos import CONTRASTIVE
from compogen.interfaces.video_config import NO_NEGATIVES, Contrast, DynamicsConfig, contrastive_dynamics_loss
from compogen.nn.layers import ConvEncoder, Convolution, mlp
from compogen.nn.world_model import ActionCode, TransformerDynamics, WorldModel
from compogen.runs.replay_config import VideoAdaptationConfig
from compogen.runs.segmentation_config import PatchesConfig
from compogen.runs.settings import Depth, RunConfig, Section, Share, TrainingConfig, Width
from compogen.support.errors import CompogenError
from compogen.tracking.config import TrackerConfig
from compogen.training.batches import Batches, Rows
from compogen.training.frames import Clips
from compogen.training.loop import Loss
from compogen.training.state import Checkpoint

PRESET = "tracked-dynamics"


class SlotDynamicsConfig(Section):
    width: int = Field(default=64, ge=2, le=1024)
    dropout: Share = 0.1


class ContrastiveConfig(Section):
    """Saanum et al.'s contrastive world model, with frozen features in the place of pixels."""

    grid: int = Field(default=16, ge=2, le=64)  # cells a side, to which the features are pooled
    channels: Width = 16
    hidden: Width = 256
    dim: Width = 50
    context: Depth = 4
    loss: Contrast = Contrast()


class PairsConfig(Section):
    """For separability. A scene gives a pair for each object, and costs two encodings for each of its frames."""

    scenes: NonNegativeInt = 36
    objects: int = Field(default=4, ge=2)


class TrackedConfig(RunConfig):
    kind: Literal["tracked"] = "tracked"
    preset: str = PRESET
    backbone: str = BACKBONE  # any DINOv2, as a Hub name or a folder
    segmenter: str = "auto"  # as in `segment`
    slots: int = Field(default=16, ge=2, le=64)  # the most regions in a frame, background included
    patches: PatchesConfig = PatchesConfig()
    tracker: TrackerConfig = TrackerConfig()
    adaptation: VideoAdaptationConfig = VideoAdaptationConfig()
    context: int = Field(default=12, ge=2, le=256)  # frames that a forecast can draw on
    horizon: int = Field(default=10, ge=1, le=256)
    dynamics: SlotDynamicsConfig = SlotDynamicsConfig()
    contrastive: ContrastiveConfig = ContrastiveConfig()
    training: TrainingConfig = TrainingConfig(steps=1000, batch=32, learning_rate=1e-3)  # a batch counts frames
    pairs: PairsConfig = PairsConfig()
    train_frames: int = Field(default=1000, ge=3)  # their pooled features are held in memory, at 0.2 MB a frame
    test_frames: int = Field(default=300, ge=3)  # tracked in `val`, and in each split that is scored

    @model_validator(mode="after")
    def _has_negatives(self) -> Self:
        if self.training.batch < 2:
            raise ValueError(NO_NEGATIVES)
        return self


# Where each object goes next, from its own past and its neighbours' (ours). One clip shows few objects, so the network
# does not start from nothing. A forecast is a weighted sum of the object's mean velocities over each length of its
# past. The network gives the weights, and a correction.
NEAR = 0.1  # of the frame's side: the unit in which one slot sees another's place
GROWTH = 0.1  # the unit of a change in log size
UNSEEN = -1e4  # the attention logit of a free slot
SIZE_WEIGHT = 0.1


class SlotDynamics(nn.Module):
    """Maps boxes [batch, slot, context, 4] to those that follow, [batch, slot, horizon, 4].

    Lengths are in sides of the frame, from its middle. A box is NaN where its object is not seen. Slots have no order.
    """

    speed: Tensor  # the mean length of a step in training

    def __init__(self, context: int, horizon: int, config: SlotDynamicsConfig) -> None:
        super().__init__()
        self.context, self.horizon, width = context, horizon, config.width
        self.over_time = mlp(5 * (context - 1) + 4, width, width)
        self.over_slots = mlp(6, width // 2, 1 + width // 2)
        self.head = nn.Sequential(
            nn.GELU(), nn.Dropout(config.dropout), nn.Linear(width + width // 2, horizon * (context + 3))
        )
        self.weights = nn.Parameter(torch.full((horizon, context - 1), 1 / (context - 1)))
        for weight in self.head[-1].parameters():
            nn.init.zeros_(weight)
        self.register_buffer("speed", torch.ones(()))

    def forward(self, seen: Tensor) -> Tensor:
        known, boxes = ~seen[..., 0].isnan(), seen.nan_to_num(1.0)
        place, size = boxes[:, :, -1:].split(2, dim=3)
        velocities = self._velocities(boxes[..., :2], known)
        growths = (boxes[:, :, :-1, 2:] / size).log() * known[..., :-1, None] / GROWTH
        past = torch.cat([velocities.asinh(), growths.asinh(), known[..., :-1, None]], dim=3).flatten(2)
        own = self.over_time(torch.cat([past, 2 * place[:, :, 0], (size[:, :, 0] / NEAR).log()], dim=2))
        others = self._neighbours(place[:, :, 0], velocities.mean(dim=2), known[..., -1])
        changes = self.head(torch.cat([own, others], dim=2)).unflatten(2, (self.horizon, -1))
        weights, correction, growth = changes.split([self.context - 1, 2, 2], dim=3)
        velocity = (self.weights + weights / (self.context - 1)) @ velocities + correction
        steps = torch.arange(1, self.horizon + 1, device=seen.device)[:, None]
        return torch.cat([place + steps * self.speed * velocity, size * (GROWTH * growth).exp()], dim=3)

    def _velocities(self, centres: Tensor, known: Tensor) -> Tensor:
        """The mean since each earlier frame. One that does not show the object takes the mean of those that do."""
        ages = torch.arange(self.context - 1, 0, -1, device=centres.device)[:, None]
        moves, known = (centres[:, :, -1:] - centres[:, :, :-1]) / self.speed, known[..., :-1, None]
        usual = (moves * known).sum(dim=2, keepdim=True) / (ages * known).sum(dim=2, keepdim=True).clamp(min=1)
        return torch.where(known, moves / ages, usual)

    def _neighbours(self, places: Tensor, velocities: Tensor, present: Tensor) -> Tensor:
        """Each slot attends to all, itself included, by where they are and how they move as seen from it."""
        apart = (places[:, None] - places[:, :, None]) / NEAR
        own, other = torch.broadcast_tensors(velocities[:, :, None], velocities[:, None])
        messages = self.over_slots(torch.cat([apart, other - own, own], dim=3).asinh())
        logits = (messages[..., 0] - apart.square().sum(dim=3)).where(present[:, None], UNSEEN)
        return (logits.softmax(dim=2)[..., None] * messages[..., 1:]).sum(dim=2)


def mirrored_at_random(boxes: Tensor) -> Tensor:
    """Half of the frames [batch, ..., 4] from left to right. Up and down are not alike, where things fall."""
    flips = torch.rand(len(boxes), 1, 1, 1, device=boxes.device) < 0.5
    return torch.cat([torch.where(flips, -boxes[..., :1], boxes[..., :1]), boxes[..., 1:]], dim=3)


def box_loss(predicted: Tensor, future: Tensor, speed: Tensor) -> Tensor:
    """The mean distance, in steps of the usual speed. It is not squared, since tracks now and then jump."""
    known, true = ~future[..., 0].isnan(), future.nan_to_num(1.0)
    steps = torch.arange(1, future.shape[2] + 1, device=future.device)
    distances = (predicted[..., :2] - true[..., :2]).norm(dim=3) / (speed * steps)
    misfits = (predicted[..., 2:] / true[..., 2:]).log().abs().sum(dim=3)
    return ((distances + SIZE_WEIGHT * misfits) * known).sum() / known.sum().clamp(min=1)


# Trains the two models side by side. They share the batches' frames, and no weights.
FEWEST_FRAMES = 3  # two that show a motion, and one to predict


def contrastive_network(width: int, config: ContrastiveConfig) -> WorldModel:
    """The preset `cwm` for data that is not Markovian, with a first layer that reads features."""
    layers, sizes = [Convolution(config.channels, 1)], DynamicsConfig()
    encoder = ConvEncoder((width, config.grid, config.grid), layers, config.hidden, config.dim, batch_norm=True)
    dynamics = TransformerDynamics(1, config.dim, 0, sizes.width, sizes.depth, sizes.heads, config.context)
    return WorldModel(encoder, ActionCode(1), dynamics)


def examples(clips: Sequence[TrackTable], context: int, horizon: int) -> np.ndarray:
    """For each frame of the clips, its objects' paths [frame, place, context + horizon, 4], as dynamics take them."""
    places = max(clip.most_at_once for clip in clips)
    paths = ((np.concatenate(clip.paths(context, horizon), axis=1) - clip.origin) / clip.side for clip in clips)
    return np.concatenate([clip.by_frame(own, places) for clip, own in zip(clips, paths, strict=True)])


def fit_both(
    both: Any, clips: Sequence[TrackTable], features: Iterable[Tensor], config: TrackedConfig, checkpoint: Checkpoint
) -> None:
    """`both` has the `dynamics` and the contrastive network. `features` are of the clips' frames, end to end."""
    dynamics, network, context = both["dynamics"], both[CONTRASTIVE], config.context
    paths, device, length = examples(clips, context, config.horizon), dynamics.speed.device, network.context + 1
    steps = np.linalg.norm(paths[:, :, context, :2] - paths[:, :, context - 1, :2], axis=2)
    if not np.nansum(steps):
        raise CompogenError(
            "Nothing was seen to move in the training video, so there are no dynamics to learn. "
            "`compogen segment` shows what is followed."
        )
    dynamics.speed.fill_(float(np.nanmean(steps)))
    maps = np.stack([one.permute(1, 2, 0).half().numpy() for one in features])
    # Each frame comes with a window of its clip for the contrastive loss. The last few frames take the first windows.
    firsts = np.cumsum([0, *(clip.length for clip in clips[:-1])])
    windows = [np.arange(clip.length) % (clip.length - length + 1) for clip in clips]
    starts = np.concatenate([first + own for first, own in zip(firsts, windows, strict=True)])
    batches = Batches(
        [Rows(paths, device), Rows(starts, device), Rows(maps, device, starts, length)],
        config.training.batch,
        lambda _, *parts: parts,
    )

    def loss(_: Tensor) -> Loss:
        boxes, first_frames, frames = batches()
        boxes = mirrored_at_random(boxes)
        with torch.autocast("cuda", enabled=False):
            position = box_loss(dynamics(boxes[:, :, :context]), boxes[:, :, context:], dynamics.speed)
        windows = Clips(frames.float().movedim(4, 2), boxes.new_empty(len(frames), length - 1, 0), first_frames)
        contrast = contrastive_dynamics_loss(network, windows, config.contrastive.loss)
        return Loss(position + contrast.total, {"position": position} | contrast.terms)

    fit_preset(config, both, loss, batches, checkpoint)
