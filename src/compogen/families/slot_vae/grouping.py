"""Ours: split a frozen base's patch features into a background and objects, without labels or gradients."""

import torch
from scipy.cluster.vq import kmeans2
from torch import Tensor, nn
from torch.nn import functional

from compogen.nn.windows import pick_peaks

# Scenes are sorted into at most this many kinds, and fewer where a kind would have too few to average its objects away.
MOST_KINDS, SCENES_PER_KIND = 16, 40
ROUNDS = 11  # of k-means
REWEIGHTINGS = 5
SURELY_BACKGROUND = 0.25  # this share of the nearest patches weigh alike, or the mean would end on one of them
RIDGE = 1e-2
# Lengths are shares of the window, which is a little larger than the largest object.
BLUR = 0.2
REACH = 0.55  # what a peak hides from the next
SPREAD = 0.25  # of an object's patches around its centre
LEAST_PEAK = 0.3  # the share of a peak's surroundings that must be foreground for it to be an object
LIKENESS = 10.0  # the weight of cosine similarity against distance
REFINEMENTS = 5


def surprise(features: Tensor) -> Tensor:
    """How far each patch [scene, patch, width] is from the usual one at its place in similar scenes: [scene, patch]."""
    kinds = _kinds(features.mean(dim=1))
    distances = torch.empty_like(features[..., 0])
    for kind in kinds.unique():
        scenes = features[kinds == kind]
        # A background recurs and objects vary, so the mean, reweighted towards the patches nearest it, ends on the
        # background even where objects cover it most of the time.
        weights = torch.ones_like(scenes[..., 0])
        for _ in range(REWEIGHTINGS):
            usual = torch.einsum("sp,spw->pw", weights / weights.sum(dim=0), scenes)
            apart = (scenes - usual).norm(dim=2)
            weights = (apart.maximum(apart.quantile(SURELY_BACKGROUND, dim=0)) + 1e-3) ** -4
        distances[kinds == kind] = apart
    return distances


def _kinds(scenes: Tensor) -> Tensor:
    """K-means on vectors [scene, width], seeded by farthest points so that a rare background gets a cluster too."""
    seeds = scenes.mean(dim=0, keepdim=True)
    for _ in range(max(1, min(MOST_KINDS, len(scenes) // SCENES_PER_KIND))):
        seeds = torch.cat([seeds, scenes[torch.cdist(seeds, scenes).amin(dim=0).argmax(), None]])
    return _k_means(scenes, seeds[1:])


def _upper_class(values: Tensor) -> Tensor:
    """Which values fall in the higher of two k-means clusters."""
    upper = values > values.mean()
    if upper.all() or not upper.any():
        return torch.zeros_like(upper)
    return _k_means(values[:, None], torch.stack([values[~upper].mean(), values[upper].mean()])[:, None]) == 1


def _k_means(points: Tensor, seeds: Tensor) -> Tensor:
    arrays = (part.cpu().double().numpy() for part in (points, seeds.unique(dim=0)))
    return torch.from_numpy(kmeans2(*arrays, ROUNDS, minit="matrix")[1]).to(points.device)


class FeatureGrouping(nn.Module):
    """Maps features [batch, patch, width] to soft groups [batch, slot, patch]. The first is the background."""

    direction: Tensor
    offset: Tensor
    centres: Tensor
    distances: Tensor

    def __init__(self, width: int, grid: tuple[int, int], slots: int, window: float) -> None:
        """`window` is a share of the longer side."""
        super().__init__()
        self.slots, self.window = slots, window
        self.register_buffer("direction", torch.zeros(width))
        self.register_buffer("offset", torch.zeros(()))
        centres = torch.cartesian_prod(*((torch.arange(side) + 0.5 - side / 2) / max(grid) for side in grid))
        self.register_buffer("centres", centres, persistent=False)
        self.register_buffer("distances", (centres[:, None] - centres).norm(dim=2) / window, persistent=False)

    @torch.no_grad()
    def fit(self, features: Tensor) -> None:
        """Learn what foreground looks like from training scenes, by a ridge regression on which patches surprise.

        Surprise needs a background that was seen before. The regression needs only the patch.
        """
        surprising, patches = _upper_class(surprise(features).flatten()), features.flatten(0, 1)
        centred = patches - patches.mean(dim=0)
        scatter = centred.T @ centred + RIDGE * len(patches) * torch.eye(patches.shape[1]).to(patches)
        direction = torch.linalg.solve(scatter, centred.T @ surprising.to(patches))
        # Scale the scores into the log odds of two Gaussians with one variance.
        scores = patches @ direction
        upper = _upper_class(scores)
        if upper.any():  # otherwise nothing ever changed
            high, low = scores[upper].mean(), scores[~upper].mean()
            gain = (high - low) / (scores - torch.where(upper, high, low)).var().clamp_min(1e-6)
            self.direction, self.offset = gain * direction, -gain * (high + low) / 2

    def forward(self, features: Tensor) -> Tensor:
        foreground = (features @ self.direction + self.offset).sigmoid()
        shares, present = self._seeds(foreground)
        unit = functional.normalize(features, dim=2)
        for _ in range(REFINEMENTS):  # soft k-means on look and place
            weights = functional.normalize(shares * foreground[:, None], p=1, dim=2)
            likeness = functional.normalize(weights @ unit, dim=2) @ unit.mT
            apart = ((weights @ self.centres)[:, :, None] - self.centres).square().sum(dim=3)
            scores = LIKENESS * likeness - apart / (2 * (SPREAD * self.window) ** 2)
            shares = scores.masked_fill(~present[..., None], -torch.inf).softmax(dim=1)
        return torch.cat([1 - foreground[:, None], shares * foreground[:, None]], dim=1)

    def _seeds(self, foreground: Tensor) -> tuple[Tensor, Tensor]:
        """The surroundings [batch, object, patch] of each peak in turn, and whether it is high enough to count."""
        blur = (-((self.distances / BLUR) ** 2) / 2).exp()
        blur = blur / blur.sum(dim=1).max()
        peaks = pick_peaks(
            lambda hidden: (foreground * (hidden == 0)) @ blur, self.centres, self.slots - 1, REACH * self.window
        )
        is_first = torch.arange(self.slots - 1, device=blur.device) == 0
        return blur[peaks.cell], (peaks.height > LEAST_PEAK) | is_first
