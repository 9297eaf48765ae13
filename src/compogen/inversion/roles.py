"""Which slots can stand in for each other, found without labels."""

import warnings
from typing import NamedTuple

import torch
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor
from torch.nn import functional

from compogen.inversion.decoding import decode, layout_of
from compogen.nn.protocols import Decoder

# A slot that covers less of the image than this shows nothing.
LEAST_AREA = 0.005
MASK_GRID = 4
BATCH = 64


class Roles(NamedTuple):
    role: Tensor  # [image, slot]
    empty: Tensor  # [image, slot]


def cluster(points: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """K-means centres, and each point's cluster."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # fewer distinct points than clusters does no harm
        fitted = KMeans(min(count, len(points)), random_state=0).fit(points.cpu().double().numpy())
    return points.new_tensor(fitted.cluster_centers_), points.new_tensor(fitted.labels_, dtype=torch.long)


@torch.no_grad()
def find_roles(decoder: Decoder, latents: Tensor) -> Roles:
    """Roles from the decoder's layout, or else from where each slot draws, or else from its place in the latent."""
    count, slots, _ = latents.shape
    layout = layout_of(decoder)
    numbers = [layout.roles.index(role) for role in layout.roles] if layout else range(slots)
    role = torch.tensor(numbers, device=latents.device).expand(count, -1)
    coarse = []
    for batch in latents.split(BATCH):
        masks = decode(decoder, batch).masks
        if masks is None or masks.ndim != 4:
            return Roles(role, torch.zeros_like(role, dtype=torch.bool))
        coarse.append(functional.adaptive_avg_pool2d(masks, MASK_GRID).flatten(2))
    places = torch.cat(coarse)
    empty = places.mean(dim=2) < LEAST_AREA
    if layout is None:
        role = cluster(places.flatten(0, 1), 4 * slots)[1].view(count, slots)
    return Roles(2 * role + empty, empty)
