"""`photo.foreground` for a batch."""

import torch
from torch import Tensor
from torch.nn import functional

from compogen.families.photo.backbone import Patches
from compogen.families.photo.batched.layout import Layout
from compogen.families.photo.foreground import BORDER_NEIGHBOURS, SPREAD_REACH, SPREAD_STEPS


def foreground(patches: Patches, layout: Layout, head: Tensor | None) -> Tensor:
    """From 0 to 1 [picture, patch], and 0 in the padding."""
    features = patches.features.float()
    if head is not None:
        return (features @ head[:-1] + head[-1]).clamp(0, 1) * layout.real
    features = functional.normalize(features - layout.mean(features), dim=2)
    to_border = (features @ features.mT).where(layout.border[:, None], -torch.inf)
    nearest = to_border.topk(min(BORDER_NEIGHBOURS, to_border.shape[2]), sorted=False).values
    unusual = -nearest.nan_to_num(neginf=torch.nan).nanmean(dim=2)
    guess = _stretched(patches.attention.float(), layout) + _stretched(unusual, layout) / 2
    spread = likeness(patches, layout, SPREAD_REACH)
    for _ in range(SPREAD_STEPS):
        guess = (spread @ guess[..., None])[..., 0]
    return _stretched(guess, layout)


def likeness(patches: Patches, layout: Layout, reach: float) -> Tensor:
    """The share [picture, patch, patch] that each patch takes from each other."""
    return (patches.distances.float() / -reach).where(layout.real[:, None], -torch.inf).softmax(dim=2)


def _stretched(values: Tensor, layout: Layout) -> Tensor:
    least, most = values.where(layout.real, values[:, :1]).aminmax(dim=1, keepdim=True)
    return (values - least) / (most - least).clamp(min=1e-6) * layout.real
