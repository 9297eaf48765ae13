"""Trains the two models side by side. They share the batches' frames, and no weights."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from compogen.families.contrastive.loss import contrastive_dynamics_loss
from compogen.families.footage import CONTRASTIVE
from compogen.families.track_table import TrackTable
from compogen.families.tracked_dynamics.config import ContrastiveConfig, TrackedConfig
from compogen.families.tracked_dynamics.dynamics import box_loss, mirrored_at_random
from compogen.families.videos.config import DynamicsConfig
from compogen.nn.video.actions import ActionCode
from compogen.nn.video.convolutions import ConvEncoder, Convolution
from compogen.nn.video.dynamics import TransformerDynamics
from compogen.nn.video.world_model import WorldModel
from compogen.support.errors import CompogenError
from compogen.training.batches import Batches, Rows
from compogen.training.clips import Clips
from compogen.training.loop import Loss, Schedule, fit
from compogen.training.state import Checkpoint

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

    schedule, title = Schedule(**config.training.model_dump(exclude={"batch"})), f"training {config.preset}"
    fit(both, loss, schedule, batches=batches, seed=config.seed, title=title, checkpoint=checkpoint)
