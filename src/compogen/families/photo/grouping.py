"""From patches to objects. Clustering proposes a tree of regions, and the most object-like of them become slots."""

from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import squareform
from torch import Tensor
from torch.nn import functional

from compogen.families.photo.backbone import Grid, Patches
from compogen.families.photo.config import GroupingConfig
from compogen.families.photo.foreground import border_of

FEWEST_PATCHES = 3  # smaller regions are mostly the backbone's noise
# Scenery has less foreground than the first of a pair, and more of the picture's border than the second.
SCENERY = (0.25, 0.1), (0.5, 0.5)
SURE_FOREGROUND = 0.6  # only such regions may merge, or an object would take in its surroundings


class Regions(NamedTuple):
    members: Tensor  # bool [region, patch]
    objectness: Tensor
    foreground: Tensor
    is_scenery: Tensor


def group(patches: Patches, foreground: Tensor, slots: int, config: GroupingConfig) -> Tensor:
    """Each patch's slot [row, column]. 0 is the background, and objects follow with the most foreground first."""
    distances = patches.distances.float()
    regions = _rate(_tree(distances), patches, foreground, config)
    left = torch.ones(len(regions.members), dtype=torch.bool)
    objects: list[Tensor] = []
    while left.any() and len(objects) < slots - 1:
        best = int(regions.objectness.where(left, -torch.inf).argmax())
        if objects and regions.objectness[best] < config.least:
            break
        region = regions.members[best]
        left &= ~regions.members[:, region].any(dim=1)
        if regions.is_scenery[best]:
            continue
        # An animal's head can stand out from its body more than the whole does from the room.
        wholes = [one for one in objects if min(foreground[one].mean(), regions.foreground[best]) > SURE_FOREGROUND]
        seams = torch.tensor([_seam(region, one, distances, patches.grid) for one in wholes])
        if wholes and seams.min() < config.seam:
            wholes[int(seams.argmin())] |= region
        else:
            objects.append(region.clone())
    for one in [one for one in objects if foreground[one].mean() > 0.5]:
        for piece in _loose_pieces(one, patches.grid, config.piece)[: slots - 1 - len(objects)]:
            one &= ~piece
            objects.append(piece)
    labels = torch.zeros(len(distances), dtype=torch.long)
    for slot, one in enumerate(sorted(objects, key=lambda one: -foreground[one].square().sum()), start=1):
        labels[one] = slot
    return labels.view(patches.grid)


def _tree(distances: Tensor) -> Tensor:
    """The regions [region, patch] of average linkage, less the tiniest and the whole."""
    merges = linkage(squareform(distances.numpy(), checks=False), "average")[:-1, :2].astype(int)
    members = torch.eye(2 * len(distances) - 2, len(distances), dtype=torch.bool).numpy()
    for region, (first, second) in enumerate(merges.tolist(), start=len(distances)):
        members[region] = members[first] | members[second]
    return torch.from_numpy(members[members.sum(axis=1) >= FEWEST_PATCHES])


def _rate(members: Tensor, patches: Patches, foreground: Tensor, config: GroupingConfig) -> Regions:
    inside, around = (functional.normalize(part.float(), p=1) for part in (members, _ring(members, patches.grid)))
    contrast = (inside @ patches.distances.float() * (around - inside)).sum(dim=1)
    own_foreground = inside @ foreground
    objectness = (
        config.contrast * contrast
        + config.attention * inside @ patches.attention.float()
        + config.foreground * own_foreground
        + config.size * members.float().mean(dim=1).log()
    )
    border = members[:, border_of(patches.grid)].float().mean(dim=1)
    return Regions(members, objectness, own_foreground, is_scenery(own_foreground, border))


def is_scenery(foreground: Tensor, border: Tensor) -> Tensor:
    """From each region's mean foreground, and its share of the picture's border."""
    return torch.stack([(foreground < most) & (border > least) for most, least in SCENERY]).any(dim=0)


def _ring(members: Tensor, grid: Grid) -> Tensor:
    """The patches that touch each region [region, patch] from outside."""
    grown = functional.pad(members.unflatten(1, grid), (1, 1, 1, 1))
    grown = grown[:, :-2] | grown[:, 1:-1] | grown[:, 2:]
    return (grown[..., :-2] | grown[..., 1:-1] | grown[..., 2:]).flatten(1) & ~members


def _loose_pieces(region: Tensor, grid: Grid, least_share: float) -> list[Tensor]:
    """Those that do not touch the region's largest piece, and are big enough to be its twins, largest first."""
    pieces = torch.from_numpy(ndimage.label(region.view(grid).numpy(), np.ones((3, 3)))[0]).flatten()
    sizes, order = pieces.bincount()[1:].sort(descending=True, stable=True)
    return [
        pieces == piece + 1 for piece in order[1:][(sizes[1:] > FEWEST_PATCHES) & (sizes[1:] >= least_share * sizes[0])]
    ]


def _seam(first: Tensor, second: Tensor, distances: Tensor, grid: Grid) -> float:
    """The mean distance between touching patches of two regions, or infinity if none touch."""
    rows, columns = (part.view(grid).nonzero() for part in (first, second))
    touching = (rows[:, None] - columns).abs().amax(dim=2) <= 1
    return float(distances[first][:, second][touching].mean()) if touching.any() else torch.inf
