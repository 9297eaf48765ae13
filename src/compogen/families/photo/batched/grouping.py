"""`photo.grouping` for a batch. Every picture takes its next region at once."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from compogen.families.photo.backbone import Patches
from compogen.families.photo.batched.layout import Layout
from compogen.families.photo.batched.linkage import tree
from compogen.families.photo.config import GroupingConfig
from compogen.families.photo.grouping import FEWEST_PATCHES, SURE_FOREGROUND, Regions, is_scenery


def group(patches: Patches, layout: Layout, foreground: Tensor, slots: int, config: GroupingConfig) -> Tensor:
    """Each patch's slot [picture, patch]."""
    distances = patches.distances.float()
    regions = _rate(tree(distances, layout.real), patches, layout, foreground, config)
    labels = _choose(regions, distances, layout, foreground, slots, config)
    labels = _part_loose_pieces(labels, layout, foreground, slots, config.piece)
    weights = _sums(labels, foreground.square(), slots)
    weights[:, 0] = torch.inf
    return weights.argsort(dim=1, descending=True, stable=True).argsort(dim=1).gather(1, labels)


def one_hot(labels: Tensor, slots: int) -> Tensor:
    """Bool [picture, slot, cell] of labels [picture, cell]."""
    return labels[:, None] == torch.arange(slots, device=labels.device)[:, None]


def _leads_to(first: Tensor, second: Tensor) -> Tensor:
    """The product of bool matrices. A CPU would emulate half precision."""
    kind = torch.float16 if first.is_cuda else torch.float32
    return first.to(kind) @ second.to(kind) > 0


def _sums(labels: Tensor, values: Tensor, slots: int) -> Tensor:
    return (one_hot(labels, slots) * values[:, None]).sum(dim=2)


def _rate(members: Tensor, patches: Patches, layout: Layout, foreground: Tensor, config: GroupingConfig) -> Regions:
    """The tiniest regions and the whole get an objectness of minus infinity."""
    ring = _leads_to(members, layout.touching) & ~members
    inside, around = (functional.normalize(part.float(), p=1, dim=2) for part in (members, ring))
    contrast = (inside @ patches.distances.float() * (around - inside)).sum(dim=2)
    attention, own_foreground = (inside @ torch.stack([patches.attention.float(), foreground], dim=2)).unbind(2)
    sizes = members.sum(dim=2)
    objectness = (
        config.contrast * contrast
        + config.attention * attention
        + config.foreground * own_foreground
        + config.size * (sizes / layout.counts).log()
    ).where((sizes >= FEWEST_PATCHES) & (sizes < layout.counts), -torch.inf)
    border = (members & layout.border[:, None]).sum(dim=2) / layout.border.sum(dim=1, keepdim=True)
    return Regions(members, objectness, own_foreground, is_scenery(own_foreground, border))


def _choose(
    regions: Regions, distances: Tensor, layout: Layout, foreground: Tensor, slots: int, config: GroupingConfig
) -> Tensor:
    """Labels [picture, patch], with the objects in the order that they were found in."""
    members, touching = regions.members, layout.touching.float()
    seams, overlap = distances * touching, _leads_to(members, members.mT)
    each, numbers = (torch.arange(length, device=distances.device) for length in (len(distances), slots))
    left, labels, count = regions.objectness, torch.zeros_like(layout.real, dtype=torch.long), torch.zeros_like(each)
    while True:
        objectness, best = left.max(dim=1)
        goes_on = (objectness > -torch.inf) & (count < slots - 1) & ((count == 0) | (objectness >= config.least))
        if not goes_on.any():
            return labels
        left = left.masked_fill(overlap[each, best], -torch.inf)
        region = members[each, best, None].float()
        along = torch.cat([region @ seams, region @ touching, foreground[:, None], layout.real[:, None]], dim=1)
        apart, touches, front, size = (along @ (labels[..., None] == numbers).float()).unbind(1)
        is_sure = (front / size).minimum(regions.foreground[each, best, None]) > SURE_FOREGROUND
        seam, whole = (apart / touches).where(is_sure & (touches > 0) & (numbers > 0), torch.inf).min(dim=1)
        is_taken, is_part = goes_on & ~regions.is_scenery[each, best], seam < config.seam
        count = count + (is_taken & ~is_part)
        labels = labels + region[:, 0].long() * (whole.where(is_part, count) * is_taken)[:, None]


def _part_loose_pieces(labels: Tensor, layout: Layout, foreground: Tensor, slots: int, least_share: float) -> Tensor:
    count = labels.shape[1]
    linked = layout.touching & (labels[:, None] == labels[..., None])
    for _ in range(math.ceil(math.log2(count))):  # each doubles the longest path
        linked = _leads_to(linked, linked)
    patch = torch.arange(count, device=labels.device)
    first, sizes = linked.byte().argmax(dim=2), linked.sum(dim=2)  # of each patch's piece
    rank = sizes * count + count - 1 - first
    leading = (one_hot(labels, slots) * rank[:, None]).amax(dim=2).gather(1, labels)
    is_front = (_sums(labels, foreground, slots) / _sums(labels, layout.real, slots) > 0.5).gather(1, labels)
    is_twin = (rank < leading) & (sizes > FEWEST_PATCHES) & (sizes >= least_share * (leading // count))
    parts = is_twin & is_front & (labels > 0) & (first == patch)
    turn = (labels.where(parts, slots) * count * (count + 1) - rank).argsort(dim=1).argsort(dim=1)
    numbers = labels.amax(dim=1, keepdim=True) + 1 + turn
    return numbers.where(parts & (numbers < slots), labels).gather(1, first) * layout.real
