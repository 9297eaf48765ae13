"""Runs a model of small frames on a clip of any size."""

from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import ArrayLike
from PIL import Image
from torch import Tensor

from compogen.data.io.images import fitted_place, prepare_image
from compogen.data.store.annotations import Size, resized
from compogen.data.video.streams import Video
from compogen.families.forecasts import Forecast, OnMask, Track
from compogen.families.track_table import Sighting, TrackTable
from compogen.training.frames import to_labels

if TYPE_CHECKING:
    from compogen.families.videos.model import VideoModel

FIRST_SLOT = 0  # Slot Attention keeps none for the background


@torch.no_grad()
def forecast(model: "VideoModel", video: Video, actions: ArrayLike | None, on_mask: OnMask | None) -> Forecast:
    stack: deque[np.ndarray] = deque(maxlen=model.data.channels // 3)
    # A model with actions would need those of the frames seen too, so it starts from the last alone.
    latest: deque[np.ndarray] = deque(maxlen=1 if model.network.action_code.width else model.network.context)
    latents, found, size = [], [], video.size
    for moment in video:
        stack.extend([prepare_image(moment.picture, model.data.resolution)] * (1 if stack else model.data.channels))
        latest.append(np.concatenate(stack, axis=2))
        latents.append(model.encode(latest[-1]))
        if model.has_masks:
            found.append(Sighting.of(mask := _mask(model, latents[-1], size), FIRST_SLOT))
            if on_mask:
                on_mask(moment, mask, None)

    tracks, seen = Track.each_of(TrackTable.of(size, found)) if found else [], torch.stack(latents).cpu().numpy()
    if actions is None and (model.network.action_code.width or not model.has_dynamics):
        return Forecast(tracks, [], seen, None)
    predicted = model.rollout(np.stack(latest), actions)
    ahead = [Sighting.of(_mask(model, latent, size), FIRST_SLOT) for latent in predicted] if model.has_masks else []
    rollout = Track.each_of(TrackTable.of(size, ahead), first_frame=len(seen)) if ahead else []
    draw = partial(_drawn, model, predicted, size) if model.network.decoder else None
    return Forecast(tracks, rollout, seen, predicted.cpu().numpy(), draw)


def _mask(model: "VideoModel", latent: Tensor, size: Size) -> np.ndarray:
    assert model.network.decoder is not None
    stored = model.data.resolution
    return resized(to_labels(model.network.decoder(latent[None]).masks, stored)[0][fitted_place(size, stored)], size)


def _drawn(model: "VideoModel", latents: Tensor, size: Size) -> Iterator[Image.Image]:
    stored = model.data.resolution
    for frame in model.decode(latents):
        whole = np.asarray(Image.fromarray(frame[..., -3:]).resize(stored[::-1]))
        yield Image.fromarray(whole[fitted_place(size, stored)])
