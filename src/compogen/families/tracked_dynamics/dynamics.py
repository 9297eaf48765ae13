"""Where each object goes next, from its own past and its neighbours' (ours).

One clip shows few objects, so the network does not start from nothing. A forecast is a weighted sum of the object's
mean velocities over each length of its past. The network gives the weights, and a correction.
"""

import torch
from torch import Tensor, nn

from compogen.families.tracked_dynamics.config import SlotDynamicsConfig
from compogen.nn.mlp import mlp

NEAR = 0.1  # of the frame's side: the unit in which one slot sees another's place
GROWTH = 0.1  # the unit of a change in log size
UNSEEN = -1e4  # the attention logit of a free slot
SIZE_WEIGHT = 0.1


class SlotDynamics(nn.Module):
    """Maps boxes [batch, slot, context, 4] to those that follow, [batch, slot, horizon, 4].

    Lengths are in sides of the frame, from its middle. A box is NaN where its object is not seen. Slots have no order.
    """

    speed: Tensor  # the mean length of a step in training

    def __init__(self, context: int, horizon: int, config: SlotDynamicsConfig) -> None:
        super().__init__()
        self.context, self.horizon, width = context, horizon, config.width
        self.over_time = mlp(5 * (context - 1) + 4, width, width)
        self.over_slots = mlp(6, width // 2, 1 + width // 2)
        self.head = nn.Sequential(
            nn.GELU(), nn.Dropout(config.dropout), nn.Linear(width + width // 2, horizon * (context + 3))
        )
        self.weights = nn.Parameter(torch.full((horizon, context - 1), 1 / (context - 1)))
        for weight in self.head[-1].parameters():
            nn.init.zeros_(weight)
        self.register_buffer("speed", torch.ones(()))

    def forward(self, seen: Tensor) -> Tensor:
        known, boxes = ~seen[..., 0].isnan(), seen.nan_to_num(1.0)
        place, size = boxes[:, :, -1:].split(2, dim=3)
        velocities = self._velocities(boxes[..., :2], known)
        growths = (boxes[:, :, :-1, 2:] / size).log() * known[..., :-1, None] / GROWTH
        past = torch.cat([velocities.asinh(), growths.asinh(), known[..., :-1, None]], dim=3).flatten(2)
        own = self.over_time(torch.cat([past, 2 * place[:, :, 0], (size[:, :, 0] / NEAR).log()], dim=2))
        others = self._neighbours(place[:, :, 0], velocities.mean(dim=2), known[..., -1])
        changes = self.head(torch.cat([own, others], dim=2)).unflatten(2, (self.horizon, -1))
        weights, correction, growth = changes.split([self.context - 1, 2, 2], dim=3)
        velocity = (self.weights + weights / (self.context - 1)) @ velocities + correction
        steps = torch.arange(1, self.horizon + 1, device=seen.device)[:, None]
        return torch.cat([place + steps * self.speed * velocity, size * (GROWTH * growth).exp()], dim=3)

    def _velocities(self, centres: Tensor, known: Tensor) -> Tensor:
        """The mean since each earlier frame. One that does not show the object takes the mean of those that do."""
        ages = torch.arange(self.context - 1, 0, -1, device=centres.device)[:, None]
        moves, known = (centres[:, :, -1:] - centres[:, :, :-1]) / self.speed, known[..., :-1, None]
        usual = (moves * known).sum(dim=2, keepdim=True) / (ages * known).sum(dim=2, keepdim=True).clamp(min=1)
        return torch.where(known, moves / ages, usual)

    def _neighbours(self, places: Tensor, velocities: Tensor, present: Tensor) -> Tensor:
        """Each slot attends to all, itself included, by where they are and how they move as seen from it."""
        apart = (places[:, None] - places[:, :, None]) / NEAR
        own, other = torch.broadcast_tensors(velocities[:, :, None], velocities[:, None])
        messages = self.over_slots(torch.cat([apart, other - own, own], dim=3).asinh())
        logits = (messages[..., 0] - apart.square().sum(dim=3)).where(present[:, None], UNSEEN)
        return (logits.softmax(dim=2)[..., None] * messages[..., 1:]).sum(dim=2)


def mirrored_at_random(boxes: Tensor) -> Tensor:
    """Half of the frames [batch, ..., 4] from left to right. Up and down are not alike, where things fall."""
    flips = torch.rand(len(boxes), 1, 1, 1, device=boxes.device) < 0.5
    return torch.cat([torch.where(flips, -boxes[..., :1], boxes[..., :1]), boxes[..., 1:]], dim=3)


def box_loss(predicted: Tensor, future: Tensor, speed: Tensor) -> Tensor:
    """The mean distance, in steps of the usual speed. It is not squared, since tracks now and then jump."""
    known, true = ~future[..., 0].isnan(), future.nan_to_num(1.0)
    steps = torch.arange(1, future.shape[2] + 1, device=future.device)
    distances = (predicted[..., :2] - true[..., :2]).norm(dim=3) / (speed * steps)
    misfits = (predicted[..., 2:] / true[..., 2:]).log().abs().sum(dim=3)
    return ((distances + SIZE_WEIGHT * misfits) * known).sum() / known.sum().clamp(min=1)
