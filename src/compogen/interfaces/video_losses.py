"""The losses of Saanum et al., which several families share: contrastive (CWM, C-SWM and CRL) and auto-encoding."""

from typing import Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor
from torch.nn import functional

from compogen.nn.world_model import WorldModel
from compogen.runs.settings import Section
from compogen.support.shares import gathered
from compogen.training.clips import Clips
from compogen.training.frames import random_shift
from compogen.training.loop import Loss

NO_NEGATIVES = "A contrastive loss takes its negatives from other clips. Make training.batch 2 or more."
SHARPNESS = 8.0  # the logit of a change that is typical of its action, and of typical length


class Contrast(Section):
    """The settings of a contrastive loss."""

    margin: PositiveFloat = 1.0
    scale: PositiveFloat = 1.0  # of the slot-mean squared distance; C-SWM's is 0.5 / 0.5^2
    anchor: Literal["prediction", "state"] = "prediction"  # what the negatives are pushed away from
    shift: int = Field(default=4, ge=0, le=128)  # CRL's augmentation, in pixels
    inverse: NonNegativeFloat = 0.0  # ours: the weight of telling a discrete action from the code's change

    def energy(self, first: Tensor, second: Tensor) -> Tensor:
        return self.scale * (first - second).square().sum(dim=-1).mean(dim=-1)

    def hinge(self, anchors: Tensor, negatives: Tensor, allowed: Tensor) -> Tensor:
        """The mean of max(0, margin - energy) over latents [clip, time, slots, dim] of the `allowed` pairs of clips.

        The paper draws one negative for each anchor. All of them have the same expectation, less noise, and cost one
        matrix product.
        """
        clips, times, slots = anchors.shape[:3]
        # In bfloat16, or far from the origin, the expansion of the square would lose its digits.
        with torch.autocast("cuda", enabled=False):
            centre = negatives.detach().mean(dim=(0, 1))
            first, second = ((part - centre).flatten(2).flatten(0, 1) for part in (anchors, negatives))
            lengths = first.square().sum(1, keepdim=True) + second.square().sum(1)
            squared = torch.addmm(lengths, first, second.T, alpha=-2)
        shortfall = functional.relu(self.margin - self.scale / slots * squared).view(clips, times, clips, -1)
        return (shortfall.mean(dim=(1, 3)) * allowed).sum() / allowed.sum().clamp(min=1)


def _disjoint(clips: Clips) -> Tensor:
    """Which pairs of clips share no frame. Within a clip, a negative could be the very frame to be predicted."""
    starts = gathered(clips.starts)
    return (starts[:, None] - starts).abs() >= clips.frames.shape[1]


def contrastive_dynamics_loss(model: WorldModel, clips: Clips, contrast: Contrast) -> Loss:
    """Saanum et al., equation 7. With the `state` as anchor it is the loss of Kipf et al. (2019)."""
    latents = model.encode(clips.frames)
    predicted = model.predict(latents[:, :-1], clips.actions)
    positive = contrast.energy(predicted, latents[:, 1:]).mean()
    anchors = predicted if contrast.anchor == "prediction" else latents[:, :-1]
    negative = contrast.hinge(gathered(anchors), gathered(latents[:, 1:]), _disjoint(clips))
    terms = {"positive": positive, "negative": negative}
    if not contrast.inverse:
        return Loss(positive + negative, terms)
    changes, actions = gathered((latents.diff(dim=1).flatten(2).flatten(0, 1), clips.actions.flatten()))
    inverse = _inverse_dynamics_loss(changes, actions, model.action_code.count)
    return Loss(positive + negative + contrast.inverse * inverse, terms | {"inverse": inverse})


def _inverse_dynamics_loss(changes: Tensor, actions: Tensor, count: int) -> Tensor:
    """Ours: each change of code [step, dim] must name its action, by its likeness to the batch's other changes.

    A few objects tell clips apart, so the hinge pays nothing for the last. Its actions can be told apart only if the
    code follows it.
    """
    with torch.autocast("cuda", enabled=False):
        changes = changes * (changes.square().sum(dim=1).mean() + 1e-8).rsqrt()
        taken = functional.one_hot(actions, count).to(changes.dtype)
        likeness = changes @ (changes.T @ taken) - taken * changes.square().sum(dim=1, keepdim=True)
        return functional.cross_entropy(SHARPNESS * likeness / (taken.sum(dim=0) - taken).clamp(min=1), actions)


def contrastive_static_loss(model: WorldModel, clips: Clips, contrast: Contrast) -> Loss:
    """Saanum et al., equation 6, with a random shift as the augmentation h."""
    latents = model.encode(clips.frames)
    views = model.encode(random_shift(clips.frames.flatten(0, 1), contrast.shift).unflatten(0, clips.frames.shape[:2]))
    positive = contrast.energy(latents, views).mean()
    negative = contrast.hinge(gathered(latents), gathered(views), _disjoint(clips))
    return Loss(positive + negative, {"positive": positive, "negative": negative})


# The auto-encoding losses of Saanum et al. As there, squared errors are summed over a frame and over a latent.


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
