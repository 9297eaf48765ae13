"""The `attention` segmenter, which needs no weights of ours.

Clustering proposes a tree of regions, and the most object-like of them become objects. The foreground is guessed from
one image, or read by a linear head that has learned from many such guesses.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy  # whose parts load when they are first used
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from compogen.backbones.patches import Grid, Patches
from compogen.runs.segmentation_config import ForegroundConfig, GroupingConfig, SegmentationConfig
from compogen.segmentation.interface import Masks


@dataclass(frozen=True)
class AttentionSegmenter:
    config: SegmentationConfig
    head: Tensor | None = None  # from `fit_head`

    @property
    def fingerprint(self) -> bytes:
        return b"" if self.head is None else self.head.numpy().tobytes()

    def __call__(self, image: Image.Image, patches: Patches) -> Masks:
        config = self.config
        front = foreground(patches, self.head, config.foreground)
        labels, objectness = group(patches, front, config.slots, config.grouping)
        likeness = (-patches.distances.float() / config.grouping.reach).softmax(dim=1)
        regions = (likeness @ functional.one_hot(labels.flatten()).float()).T.unflatten(1, patches.grid)
        return Masks(regions[1:], objectness.sigmoid(), subject_of(front, config.foreground).view(patches.grid))


def subject_of(foreground: Tensor, config: ForegroundConfig) -> Tensor:
    return (foreground > min(config.subject, config.faint * float(foreground.max()))).float()


def border_of(grid: Grid) -> Tensor:
    """Bool [patch]."""
    border = torch.ones(grid, dtype=torch.bool)
    border[1:-1, 1:-1] = False
    return border.flatten()


def guess_foreground(patches: Patches, config: ForegroundConfig) -> Tensor:
    """From 0 to 1 [patch]: what the class token attends to and the border lacks, spread over like patches."""
    features = patches.features.flatten(0, 1).float()
    features = functional.normalize(features - features.mean(dim=0), dim=1)
    to_border = features @ features[border_of(patches.grid)].T
    unusual = -to_border.topk(min(config.neighbours, to_border.shape[1])).values.mean(dim=1)
    guess = _stretched(patches.attention.float()) + _stretched(unusual) / 2
    spread = (-patches.distances.float() / config.reach).softmax(dim=1)
    for _ in range(config.steps):
        guess = spread @ guess
    return _stretched(guess)


def _stretched(values: Tensor) -> Tensor:
    return (values - values.min()) / (values.max() - values.min()).clamp(min=1e-6)


def moments(patches: Patches, config: ForegroundConfig) -> Tensor:
    """One image's part in `fit_head`: the mean products of features, a constant and the guess."""
    features = functional.pad(patches.features.flatten(0, 1).float(), (0, 1), value=1)
    columns = torch.cat([features, (guess_foreground(patches, config) > 0.5)[:, None]], dim=1)
    return features.T @ columns / len(features)


def fit_head(images: Iterable[Tensor], config: ForegroundConfig) -> Tensor:
    """Ridge regression from a patch to the guess, as weights and a bias [dim + 1].

    What is foreground in most images stays so where one guess misses it, and a stray island or cloud drops out.
    """
    total, count = torch.zeros((), dtype=torch.float64), 0
    for part in images:
        total, count = total + part.double(), count + 1
    products, targets = total[:, :-1] / count, total[:, -1] / count
    return torch.linalg.solve(products + config.ridge * torch.eye(len(products)), targets).float()


def foreground(patches: Patches, head: Tensor | None, config: ForegroundConfig) -> Tensor:
    """From 0 to 1 [patch]."""
    if head is None:
        return guess_foreground(patches, config)
    return (patches.features.flatten(0, 1).float() @ head[:-1] + head[-1]).clamp(0, 1)


class Regions(NamedTuple):
    members: Tensor  # bool [region, patch]
    objectness: Tensor
    foreground: Tensor
    is_scenery: Tensor


def group(patches: Patches, foreground: Tensor, slots: int, config: GroupingConfig) -> tuple[Tensor, Tensor]:
    """Each patch's slot [row, column], and each object's objectness. Objects have the most foreground first."""
    distances = patches.distances.float()
    regions = _rate(_tree(distances, config.patches), patches, foreground, config)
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
        wholes = [one for one in objects if min(foreground[one].mean(), regions.foreground[best]) > config.sure]
        seams = torch.tensor([_seam(region, one, distances, patches.grid) for one in wholes])
        if wholes and seams.min() < config.seam:
            wholes[int(seams.argmin())] |= region
        else:
            objects.append(region.clone())
    for one in [one for one in objects if foreground[one].mean() > 0.5]:
        for piece in _loose_pieces(one, patches.grid, config)[: slots - 1 - len(objects)]:
            one &= ~piece
            objects.append(piece)
    labels = torch.zeros(len(distances), dtype=torch.long)
    objects.sort(key=lambda one: -foreground[one].square().sum())
    for slot, one in enumerate(objects, start=1):
        labels[one] = slot
    members = labels == torch.arange(1, len(objects) + 1)[:, None]
    return labels.view(patches.grid), _rate(members, patches, foreground, config).objectness


def _tree(distances: Tensor, fewest: int) -> Tensor:
    """The regions [region, patch] of average linkage, less the tiniest and the whole."""
    pairs = scipy.spatial.distance.squareform(distances.numpy(), checks=False)
    merges = scipy.cluster.hierarchy.linkage(pairs, "average")[:-1, :2].astype(int)
    members = torch.eye(2 * len(distances) - 2, len(distances), dtype=torch.bool).numpy()
    for region, (first, second) in enumerate(merges.tolist(), start=len(distances)):
        members[region] = members[first] | members[second]
    return torch.from_numpy(members[members.sum(axis=1) >= fewest])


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
    is_scenery = torch.zeros(len(members), dtype=torch.bool)
    for most, least in config.scenery:
        is_scenery |= (own_foreground < most) & (border > least)
    return Regions(members, objectness, own_foreground, is_scenery)


def _ring(members: Tensor, grid: Grid) -> Tensor:
    """The patches that touch each region [region, patch] from outside."""
    grown = functional.pad(members.unflatten(1, grid), (1, 1, 1, 1))
    grown = grown[:, :-2] | grown[:, 1:-1] | grown[:, 2:]
    return (grown[..., :-2] | grown[..., 1:-1] | grown[..., 2:]).flatten(1) & ~members


def _loose_pieces(region: Tensor, grid: Grid, config: GroupingConfig) -> list[Tensor]:
    """Those that do not touch the region's largest piece, and are big enough to be its twins, largest first."""
    pieces = torch.from_numpy(scipy.ndimage.label(region.view(grid).numpy(), np.ones((3, 3)))[0]).flatten()
    sizes, order = pieces.bincount()[1:].sort(descending=True, stable=True)
    return [
        pieces == piece + 1
        for piece in order[1:][(sizes[1:] > config.patches) & (sizes[1:] >= config.piece * sizes[0])]
    ]


def _seam(first: Tensor, second: Tensor, distances: Tensor, grid: Grid) -> float:
    """The mean distance between touching patches of two regions, or infinity if none touch."""
    rows, columns = (part.view(grid).nonzero() for part in (first, second))
    touching = (rows[:, None] - columns).abs().amax(dim=2) <= 1
    return float(distances[first][:, second][touching].mean()) if touching.any() else torch.inf
