"""The auto-encoding losses of Saanum et al. As there, squared errors are summed over a frame and over a latent."""

import torch
from torch import Tensor
from torch.nn import functional

from compogen.nn.video.world_model import WorldModel
from compogen.training.clips import Clips
from compogen.training.loop import Loss


def _squared_distance(first: Tensor, second: Tensor) -> Tensor:
    """Its mean over clips and times."""
    return functional.mse_loss(first, second) * first[0, 0].numel()


def autoencoder_loss(model: WorldModel, clips: Clips, frozen_encoder: bool = False) -> Loss:
    """Equation 4. With a frozen encoder (appendix C.1), the decoder has only what the code already holds."""
    with torch.set_grad_enabled(torch.is_grad_enabled() and not frozen_encoder):
        latents = model.encode(clips.frames)
    error = _squared_distance(model.decode(latents), clips.frames)
    return Loss(error, {"mse": error / clips.frames[0, 0].numel()})


def sequential_autoencoder_loss(model: WorldModel, clips: Clips, detached: float = 0.0) -> Loss:
    """Equation 5: the next frame is decoded from the predicted latent.

    Without actions the decoder can draw the next frame from the present code, and the dynamics learn nothing. A larger
    weight on their error only shrinks the code, so ours is on `detached` codes.
    """
    latents = model.encode(clips.frames)
    predicted = model.predict(latents[:, :-1], clips.actions)
    error = _squared_distance(model.decode(predicted), clips.frames[:, 1:])
    prediction = _squared_distance(predicted, latents[:, 1:])
    total = error + prediction
    if detached:
        fixed = latents.detach()
        again = _squared_distance(model.predict(fixed[:, :-1], clips.actions), fixed[:, 1:])
        total = total + detached * (again - again.detach())  # its gradient only, or it would swamp the logged loss
    return Loss(total, {"mse": error / clips.frames[0, 0].numel(), "prediction": prediction})
