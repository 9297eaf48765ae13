"""The auto-encoding losses of paper P. As there, squared errors are summed over a frame and over a latent."""

import torch
from torch import Tensor
from torch.nn import functional

from compogen.models.video.world_model import WorldModel
from compogen.training.clips import Clips
from compogen.training.loop import Loss


def _squared_distance(first: Tensor, second: Tensor) -> Tensor:
    """Its mean over clips and times."""
    return functional.mse_loss(first, second) * first[0, 0].numel()


def autoencoder_loss(model: WorldModel, clips: Clips) -> Loss:
    """Paper P, equation 4. It trains the auto-encoder and Slot Attention."""
    error = _squared_distance(model.decode(model.encode(clips.frames)), clips.frames)
    return Loss(error, {"mse": error / clips.frames[0, 0].numel()})


def sequential_autoencoder_loss(model: WorldModel, clips: Clips) -> Loss:
    """Paper P, equation 5: the next frame is decoded from the predicted latent."""
    latents = model.encode(clips.frames)
    predicted = model.predict(latents[:, :-1], clips.actions)
    error = _squared_distance(model.decode(predicted), clips.frames[:, 1:])
    prediction = _squared_distance(predicted, latents[:, 1:])
    return Loss(error + prediction, {"mse": error / clips.frames[0, 0].numel(), "prediction": prediction})


def frozen_encoder_loss(model: WorldModel, clips: Clips) -> Loss:
    """Paper P, appendix C.1: equation 4 with a frozen encoder, so that the decoder has only what the code holds."""
    with torch.no_grad():
        latents = model.encode(clips.frames)
    error = _squared_distance(model.decode(latents), clips.frames)
    return Loss(error, {"mse": error / clips.frames[0, 0].numel()})
