"""Average linkage in a few dozen rounds. Clusters that are each other's nearest merge whatever else happens first."""

import torch
from torch import Tensor


def tree(distances: Tensor, real: Tensor) -> Tensor:
    """Every cluster of two points or more, as bool [picture, cluster, point], and after them empty ones.

    `distances` is [picture, point, point], and only the points that are `real` [picture, point] count.
    """
    pictures, count = real.shape
    numbers, each = torch.arange(count, device=real.device), torch.arange(pictures, device=real.device)[:, None]
    alone = numbers[:, None] == numbers
    members, sizes, alive = alone.expand(pictures, -1, -1), real.float(), real
    made, are_new = [], []
    while (count := alive.shape[1]) > 1:
        # Exactly symmetric, so that there is always a pair.
        is_pair = (alive[:, None] & alive[..., None]) > alone[:count, :count]
        distances = distances.minimum(distances.mT).where(is_pair, torch.inf)
        own, nearest = numbers[:count], distances.argmin(dim=2)
        partner = nearest.where(nearest.gather(1, nearest) == own, own)
        alive, first = _true_first(alive & (partner >= own))
        count = int(alive.sum(dim=1).max())
        alive, first = alive[:, :count], first[:, :count]
        second = partner.gather(1, first)
        is_new = second != first
        added = sizes.gather(1, second) * is_new
        sizes = sizes.gather(1, first) + added
        share = (added / sizes)[..., None]
        for _ in range(2):
            distances = distances[each, first].lerp(distances[each, second], share).mT
        members = members[each, first] | members[each, second]
        made.append(members)
        are_new.append(is_new & alive)
    is_new, order = _true_first(torch.cat(are_new, dim=1))
    count = real.shape[1] - 1
    return torch.cat(made, dim=1)[each, order[:, :count]] & is_new[:, :count, None]


def _true_first(flags: Tensor) -> tuple[Tensor, Tensor]:
    flags, order = flags.view(torch.uint8).sort(dim=1, descending=True, stable=True)
    return flags.view(torch.bool), order
