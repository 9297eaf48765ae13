"""The contrastive losses of Saanum et al.: with dynamics (CWM and C-SWM) and without (CRL)."""

from typing import Literal

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor
from torch.nn import functional

from compogen.nn.video.world_model import WorldModel
from compogen.runs.settings import Section
from compogen.support.shares import gathered, own_share, share_count
from compogen.training.clips import Clips
from compogen.training.loop import Loss


class Contrast(Section):
    """The settings of a contrastive loss."""

    margin: PositiveFloat = 1.0
    scale: PositiveFloat = 1.0  # of the slot-mean squared distance; C-SWM's is 0.5 / 0.5^2
    anchor: Literal["prediction", "state"] = "prediction"  # what the negatives are pushed away from
    shift: int = Field(default=4, ge=0, le=128)  # CRL's augmentation, in pixels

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
    return Loss(positive + negative, {"positive": positive, "negative": negative})


def random_shift(images: Tensor, reach: int) -> Tensor:
    """Move each image by up to `reach` pixels each way, repeating its border (the augmentation of DrQ-v2)."""
    count, _, height, width = images.shape
    shifts = torch.randint(-reach, reach + 1, (2, count * share_count(), 1), device=images.device)
    down, right = own_share(shifts.unbind())
    rows = (torch.arange(height, device=images.device) + down).clamp(0, height - 1)
    columns = (torch.arange(width, device=images.device) + right).clamp(0, width - 1)
    each = torch.arange(count, device=images.device)[:, None, None]
    return images.permute(0, 2, 3, 1)[each, rows[:, :, None], columns[:, None]].permute(0, 3, 1, 2)


def contrastive_static_loss(model: WorldModel, clips: Clips, contrast: Contrast) -> Loss:
    """Saanum et al., equation 6, with a random shift as the augmentation h."""
    latents = model.encode(clips.frames)
    views = model.encode(random_shift(clips.frames.flatten(0, 1), contrast.shift).unflatten(0, clips.frames.shape[:2]))
    positive = contrast.energy(latents, views).mean()
    negative = contrast.hinge(gathered(latents), gathered(views), _disjoint(clips))
    return Loss(positive + negative, {"positive": positive, "negative": negative})
