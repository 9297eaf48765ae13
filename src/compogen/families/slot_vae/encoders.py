"""Our two encoders for the slot VAE, which say where each object is.

The glimpse encoder suits any decoder: it locates objects, and reads each from a window around it. The groups encoder is
for a frozen base: it groups the base's features, and reads each group into a slot.

In both, slot 0 is the background. Dimensions are [position, appearance, background], and zero outside a slot's role.
"""

import torch
from scipy.cluster.vq import kmeans2
from torch import Tensor, nn
from torch.nn import functional

from compogen.backbones.pretrained import PretrainedBackbone
from compogen.nn.layers import mlp
from compogen.nn.protocols import Layout, Posterior, background_first
from compogen.nn.slot_encoders import FIRST_LOG_VARIANCE, VaeEncoder, ViT
from compogen.nn.windows import HIDDEN, cut, pick_peaks, saliency_loss

# Two slots may not start closer than this share of a window.
EXCLUSION = 0.55
PEAK_WIDTH = 0.6  # of that distance: soft enough for a gradient to move a peak, and too narrow to mix two
GUIDANCE_WEIGHT = 0.05
# Positions are stored as this many units across the image, so that they vary about as much as appearances do.
POSITION_UNITS = 8.0
POSITION_LOG_VARIANCE = -12.0


def _posterior(background: Tensor, positions: Tensor, appearances: Tensor, saliency: Tensor | None = None) -> Posterior:
    """The two codes hold means and then log variances. Positions are all but exact."""
    (background, behind), (appearances, spread) = background.chunk(2, dim=-1), appearances.chunk(2, dim=-1)
    exact = torch.full_like(positions, POSITION_LOG_VARIANCE)
    log_variance = background_first(behind + FIRST_LOG_VARIANCE, exact, spread + FIRST_LOG_VARIANCE)
    return Posterior(background_first(background, positions, appearances), log_variance, saliency)


class GlimpseEncoder(VaeEncoder):
    """Finds objects one after another on a saliency map, and reads each from a window around it.

    An object's code therefore does not depend on where it stands.
    """

    centres: Tensor

    def __init__(
        self, backbone: ViT, size: tuple[int, int], slots: int, dim: int, background_dim: int, window: int, hidden: int
    ) -> None:
        super().__init__()
        self.backbone, self.layout = backbone, Layout.background_first(slots, position_dims=2)
        self.slots, self.background_dim, self.window = slots, background_dim, window
        self.pixels_per_unit = max(size) / POSITION_UNITS
        axes = [((torch.arange(n) + 0.5) / n - 0.5) * side for n, side in zip(backbone.grid, size, strict=True)]
        self.register_buffer("centres", torch.cartesian_prod(*axes), persistent=False)
        self.saliency = nn.Conv2d(backbone.width, 1, 3, padding=1)
        self.background = mlp(backbone.width, backbone.width, 2 * background_dim)
        # From a background code to an image, less 0.5. It is too narrow to paint objects as well.
        self.painter = nn.Sequential(mlp(background_dim, 64, 64, 3 * size[0] * size[1]), nn.Unflatten(1, (3, *size)))
        self.align = mlp(3 * window**2, hidden // 2, hidden // 4, 2)
        self.appearance = mlp(3 * window**2, hidden, hidden, 2 * (dim - background_dim - 2))

    def _locate(self, saliency: Tensor) -> Tensor:
        radius = EXCLUSION * self.window
        return pick_peaks(
            lambda hidden: saliency - HIDDEN * hidden,
            self.centres,
            self.slots - 1,
            radius,
            lambda distance: (distance / (PEAK_WIDTH * radius)) ** 4,
        ).position

    def posterior(self, images: Tensor) -> Posterior:
        tokens = self.backbone(images)
        saliency = self.saliency(tokens.permute(0, 3, 1, 2)).squeeze(1)
        centred = 4 * images - 2
        rough = self._locate(saliency.flatten(1))
        positions = rough + self.window / 4 * self.align(cut(centred, rough.detach(), self.window).flatten(2)).tanh()
        codes = self.appearance(cut(centred, positions.detach(), self.window).flatten(2))
        return _posterior(self.background(tokens.mean(dim=(1, 2))), positions / self.pixels_per_unit, codes, saliency)

    def backdrop(self, latent: Tensor) -> Tensor:
        """The encoder's own guess at the image without its objects. Only training uses it."""
        return self.painter(latent[:, 0, -self.background_dim :]) + 0.5

    def guided(self, images: Tensor, masks: Tensor) -> tuple[Tensor, Tensor]:
        """The latent, and a loss for looking anywhere but at the objects in the decoder's `masks`."""
        mean, _, saliency = self.posterior(images)
        assert saliency is not None
        return mean, GUIDANCE_WEIGHT * saliency_loss(saliency, 1 - masks[:, 0], self.window)


class GroupEncoder(VaeEncoder):
    """Takes images, or features that the base has already made. Fit its `grouping` before training it."""

    def __init__(
        self, base: PretrainedBackbone, slots: int, dim: int, background_dim: int, window: float, hidden: int
    ) -> None:
        super().__init__()
        self.base, self.layout = base, Layout.background_first(slots, position_dims=2)
        self.grouping = FeatureGrouping(base.width, base.grid, slots, window)
        self.background = mlp(base.width, hidden, 2 * background_dim)
        self.appearance = mlp(base.width, hidden, 2 * (dim - background_dim - 2))

    def patches(self, inputs: Tensor) -> Tensor:
        """Features [batch, patch, width]."""
        return (self.base(inputs) if inputs.shape[1] == 3 else inputs).flatten(2).mT.contiguous()

    def posterior(self, inputs: Tensor) -> Posterior:
        patches = self.patches(inputs)
        groups = self.grouping(patches)
        # A group smaller than a patch fades to zero, which is how a slot comes to be empty.
        weights = groups / groups.sum(dim=2, keepdim=True).clamp_min(1)
        pooled = weights @ patches
        positions = POSITION_UNITS * weights[:, 1:] @ self.grouping.centres
        return _posterior(self.background(pooled[:, 0]), positions, self.appearance(pooled[:, 1:]))

    def mask_loss(self, inputs: Tensor, masks: Tensor, size: tuple[int, ...], pixels: Tensor | None = None) -> Tensor:
        """The cross-entropy of a decoder's `masks` against the groups, over `pixels` or a whole image of `size`."""
        groups = self.grouping(self.patches(inputs)).unflatten(2, self.base.grid)
        wanted = functional.interpolate(groups, size, mode="bilinear").flatten(2)
        wanted = wanted if pixels is None else wanted[..., pixels]
        return -(wanted * (masks.flatten(2) + 1e-6).log()).sum(dim=1).mean()


# Ours: split a frozen base's patch features into a background and objects, without labels or gradients.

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
