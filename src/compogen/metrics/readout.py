"""The readout of Brady et al. (appendix B.3): one linear layer for all slots, fitted with Hungarian matching."""

from dataclasses import dataclass
from functools import cache
from itertools import permutations
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor, nn

from compogen.support.cores import sharing_cores
from compogen.support.errors import CompogenError

NOTHING = -1
# Matching from random weights can lock in a swap of two classes that often appear together, so the fit starts without.
UNMATCHED_SHARE = 0.1


class Naming(NamedTuple):
    """What each slot was named. No ground truth goes into it."""

    objects: np.ndarray  # [image, slot]: an object class, or NOTHING
    background: np.ndarray  # [image]: a background class, or NOTHING where there are no such classes
    background_slot: np.ndarray  # [image]
    confidence: np.ndarray  # [image, slot]: the probability of what the slot was named


@dataclass(frozen=True)
class Classes:
    """A slot's possible names, in the order of its logits: objects, backgrounds, then empty."""

    objects: int
    backgrounds: int

    @property
    def empty(self) -> int:
        return self.objects + self.backgrounds

    def targets(self, objects: np.ndarray, background: np.ndarray, slots: int) -> Tensor:
        """Class numbers [image, slots] in no particular order, from labels in which -1 is absent."""
        things = np.column_stack([objects, np.where(background < 0, NOTHING, background + self.objects)])
        needed = int((things >= 0).sum(axis=1).max())
        if needed > slots:
            raise CompogenError(f"Too few slots: an image has {needed} things to name, and there are {slots} slots.")
        things = np.sort(np.where(things < 0, self.empty, things), axis=1)
        things = np.pad(things, ((0, 0), (0, slots)), constant_values=self.empty)[:, :slots]
        return torch.from_numpy(things.astype(np.int64))

    def name(self, logits: Tensor) -> Naming:
        """The slot surest of a background names it. Each other slot names its likeliest object, or nothing."""
        probability = logits.detach().float().softmax(dim=-1).cpu().numpy()
        best, confidence = probability.argmax(axis=-1), probability.max(axis=-1)
        objects = np.where(best < self.objects, best, NOTHING)
        if not self.backgrounds:
            absent = np.full(len(objects), NOTHING)
            return Naming(objects, absent, absent, confidence)
        of_backgrounds = probability[..., self.objects : self.empty].reshape(len(objects), -1)
        slot, background = np.divmod(of_backgrounds.argmax(axis=1), self.backgrounds)
        objects[np.arange(len(objects)), slot] = NOTHING
        confidence[np.arange(len(objects)), slot] = of_backgrounds.max(axis=1)
        return Naming(objects, background, slot, confidence)


class Readout(nn.Linear):
    """Slots to logits [batch, slots x heads, class]. A flat latent is one slot, with a head for each thing in it."""

    def __init__(self, dim: int, classes: int, heads: int = 1, device: torch.device | None = None) -> None:
        super().__init__(dim, heads * classes, device=device)
        self.heads = heads

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input).unflatten(-1, (self.heads, -1)).flatten(-3, -2)


def matched_cross_entropy(logits: Tensor, targets: Tensor, loose: Tensor | bool = False) -> Tensor:
    """Cross-entropy of logits [batch, slots, class] against targets [batch, slots], in their best order.

    If `loose`, every slot is scored against every target of its image instead.
    """
    cost = -logits.log_softmax(dim=-1).gather(2, targets[:, None].expand(-1, logits.shape[1], -1))
    if isinstance(loose, Tensor):
        return torch.where(loose, cost.mean(), matched_cost(cost).mean())
    return (cost if loose else matched_cost(cost)).mean()


def fit_readout(slots: Tensor, targets: Tensor, classes: int, steps: int = 1500, seed: int = 0) -> Readout:
    """Fit a linear layer from slots [image, slot, dim] to unordered class numbers [image, thing]."""
    slots, targets = slots.detach().float(), targets.to(slots.device)
    centre = slots.mean(dim=(0, 1))
    # One scale for all dimensions: scaling each alone would magnify those that hold only noise.
    scale = (slots - centre).std().clamp_min(1e-8)
    standard = (slots - centre) / scale
    readout = nn.utils.skip_init(
        Readout, slots.shape[-1], classes, targets.shape[1] // slots.shape[1], device=slots.device
    )
    nn.init.zeros_(readout.bias)
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        readout.weight.copy_(0.01 * torch.randn(readout.weight.shape, generator=generator))
    optimiser = torch.optim.Adam(readout.parameters(), lr=0.03, weight_decay=2e-5, fused=True)
    decay = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, 0.02, steps)
    batches = torch.randint(len(slots), (steps, 256), generator=generator).to(slots.device)
    with torch.enable_grad(), sharing_cores() as share:
        for step, batch in enumerate(batches):
            share()
            optimiser.zero_grad()
            loose = readout.heads == 1 and step < UNMATCHED_SHARE * steps
            matched_cross_entropy(readout(standard[batch]), targets[batch], loose).backward()
            optimiser.step()
            decay.step()
    readout.requires_grad_(False)
    readout.weight /= scale
    readout.bias -= readout.weight @ centre
    return readout


# Exact minimum-cost matching of slots to targets, for a batch at once.


# Up to here, trying every order beats the Hungarian algorithm, for which a GPU must also wait on the host.
MOST_ENUMERATED = 5
MOST_ENUMERATED_ON_CUDA = 8


@cache
def _orders(size: int, device: torch.device) -> Tensor:
    return torch.tensor(list(permutations(range(size))), device=device)


def match(cost: Tensor) -> Tensor:
    """For costs [batch, slot, target], the target [batch, slot] of each slot in the cheapest one-to-one matching."""
    cost, size = cost.detach(), cost.shape[1]
    if size > (MOST_ENUMERATED_ON_CUDA if cost.is_cuda else MOST_ENUMERATED):
        columns = [linear_sum_assignment(matrix)[1] for matrix in cost.float().nan_to_num().cpu().numpy()]
        return torch.from_numpy(np.stack(columns)).to(cost.device)
    orders = _orders(size, cost.device)
    return orders[cost[:, torch.arange(size, device=cost.device), orders].sum(dim=-1).argmin(dim=1)]


def matched_cost(cost: Tensor) -> Tensor:
    """Each slot's cost [batch, slot] under the cheapest matching, with gradients."""
    return cost.gather(2, match(cost)[..., None]).squeeze(2)
