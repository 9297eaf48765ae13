"""What the head is asked of one image whose masks are known, or guessed by a teacher."""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from compogen.backbones.patches import Grid, Patches
from compogen.compositing.crowds import Labelled, Outline
from compogen.data.store.annotations import resized
from compogen.runs.replay_config import ReplayTrainingConfig
from compogen.segmentation.replay.head import CELL, Head, fine_masks, inputs_of, pixels_of
from compogen.training.loop import Loss

UNASKED = -6  # the logit that stands in where a mask is free
SEED_COVER = 0.4  # of a patch, that its object must fill for it to be a seed
SEED_BALANCE = 0.7  # at 1 every object has equally many seeds, and at 0 every patch is as likely


class Targets(NamedTuple):
    pixels: Tensor
    labels: Tensor  # [H, W], at the size of a fine mask
    objectness: Tensor  # [label]
    outlines: Tensor  # [label]
    subject: Tensor  # [patch]; empty for a replayed scene, which has none

    @classmethod
    def of(cls, scene: Labelled, grid: Grid, subject: Tensor | None = None) -> Self:
        used, labels = np.unique(np.r_[0, resized(scene.labels, (CELL * grid[0], CELL * grid[1])).flat], False, True)
        cover = torch.empty(0) if subject is None else functional.adaptive_avg_pool2d(subject[None].float(), grid)
        parts = labels[1:].reshape(CELL * grid[0], -1).astype(np.int16), scene.objectness[used], scene.outlines[used]
        numbers, objectness, outlines = map(torch.from_numpy, parts)
        return cls(pixels_of(scene.image, grid), numbers, objectness, outlines, cover.flatten())


def image_loss(head: Head, patches: Patches, targets: Targets, config: ReplayTrainingConfig) -> Loss:
    maps = head(inputs_of(patches)[None], patches.distances[None], targets.pixels[None], config.dropout)
    cells = functional.pixel_unshuffle(targets.labels[None], CELL).flatten(1).long()
    ones = torch.ones_like(cells, dtype=torch.float32)
    cover = ones.new_zeros(len(targets.outlines), cells.shape[1]).scatter_add_(0, cells, ones) / CELL**2
    terms = dict.fromkeys(["objectness", "subject", "masks", "fine", "overlap", "places"], ones.new_zeros(()))
    terms["objectness"] = 2 * cross_entropy(maps.objectness[0], (targets.objectness @ cover).clamp(max=1))
    if len(targets.subject):
        terms["subject"] = cross_entropy(maps.salience[0], targets.subject)

    areas, (share, owners) = cover.sum(dim=1), (cover * (targets.outlines != Outline.NONE)[:, None]).max(dim=0)
    chances = (share > SEED_COVER) * (0.2 + targets.objectness[owners]) / areas[owners].clamp(min=1) ** SEED_BALANCE
    if count := min(config.seeds, int(chances.count_nonzero())):
        seeds, few = chances.multinomial(count), config.fine_seeds
        found, own = head.propose(maps, seeds), owners[seeds]
        doubted = _touching_parts(cover, targets.outlines == Outline.PART, patches.grid)[own] @ cover > 0.5
        first, masks = (logits[0].masked_fill(doubted, UNASKED) for logits in (found.first, found.masks))
        terms["masks"] = _mask_loss(first, cover[own]) / 2 + _mask_loss(masks, cover[own])
        fine = fine_masks(masks[None, :few], found.fine_queries[:, :few], maps.fine)[0].flatten(1)
        terms["fine"] = _mask_loss(fine, (targets.labels.flatten() == own[:few, None]).float())
        common = ((masks > 0) * cover[own]).sum(dim=1)
        terms["overlap"] = cross_entropy(found.overlap[0], common / ((masks > 0).sum(dim=1) + areas[own] - common))

        weights = functional.normalize(cover, p=1)
        centres = weights @ maps.places[0]
        extents = (weights @ maps.places[0].square() - centres.square() + 0.25).sqrt()[owners]
        errors = ((maps.centres[0] - centres[owners]) / extents).abs() + (maps.extents[0] - extents.log()).abs()
        terms["places"] = 0.3 * errors.sum(dim=1) @ chances / chances.sum()
    return Loss(torch.stack([*terms.values()]).sum(), terms)


def _touching_parts(cover: Tensor, is_part: Tensor, grid: Grid) -> Tensor:
    """[label, label]. Attention often parts a head from its body, so neither is asked to leave the other out."""
    near = functional.max_pool2d(cover.view(-1, *grid), 3, 1, 1).flatten(1) > 0.3
    return ((near.float() @ cover.T > 1) & is_part & is_part[:, None]).float().fill_diagonal_(0)


def _mask_loss(logits: Tensor, truth: Tensor) -> Tensor:
    """Dice and cross-entropy, of masks [mask, pixel]."""
    masks = logits.sigmoid()
    dice = 2 * (masks * truth).sum(dim=1) / ((masks.square() + truth.square()).sum(dim=1) + 1e-3)
    return 1 - dice.mean() + 4 * cross_entropy(logits, truth)
