"""An encoder, with dynamics or a decoder or both or neither: every model of Saanum et al."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from compogen.nn.layers import PRE_NORM, mlp, normalised_mlp


class ActionCode(nn.Module):
    """Maps actions [batch, time] or [batch, time, value] to codes [batch, time, slots, width].

    `count` is the number of discrete actions, and `values` the length of a continuous one; data without actions has
    neither. With `per_slot`, actions `k * per_slot` and up go to slot k alone, as in C-SWM. Otherwise all get all.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, slots: int, count: int = 0, values: int = 0, per_slot: int = 0) -> None:
        super().__init__()
        self.slots, self.count, self.values, self.per_slot = slots, count, values, per_slot
        self.width = per_slot or count or values
        self.register_buffer("mean", torch.zeros(values))
        self.register_buffer("scale", torch.ones(values))

    def standardise(self, actions: Tensor) -> None:
        """Take the units of continuous actions from these, [action, value]."""
        spread = actions.std(dim=0, correction=0)
        self.mean.copy_(actions.mean(dim=0))
        self.scale.copy_(spread.where(spread > 0, 1.0))

    def forward(self, actions: Tensor) -> Tensor:
        if self.per_slot:
            return functional.one_hot(actions, self.slots * self.per_slot).unflatten(2, (self.slots, -1)).float()
        code = functional.one_hot(actions, self.count).float() if self.count else (actions - self.mean) / self.scale
        return code.unsqueeze(2).expand(-1, -1, self.slots, -1)


# Models of the next latent (Saanum et al., equation 3). Each maps latents [batch, time, slots, dim] and action codes
# [batch, time, slots, code] to the latent that follows each time, from at most `context` times up to it. Each adds a
# change to the current latent.


class MlpDynamics(nn.Module):
    """For Markovian data and a distributed code."""

    context = 1

    def __init__(self, dim: int, action_width: int, hidden: int, batch_norm: bool = False) -> None:
        super().__init__()
        self.change = mlp(dim + action_width, hidden, hidden, dim, activation=nn.ReLU)
        if batch_norm:
            for place in 3, 1:
                self.change.insert(place, nn.BatchNorm1d(hidden))
            # Normalised units would begin by adding noise that is far larger than a step.
            for weights in self.change[-1].parameters():
                nn.init.zeros_(weights)

    def forward(self, latents: Tensor, actions: Tensor) -> Tensor:
        return latents + self.change(torch.cat([latents, actions], dim=-1).flatten(0, -2)).view(latents.shape)


class GraphDynamics(nn.Module):
    """C-SWM's graph network: each slot sums a message from every other slot."""

    context = 1
    others: Tensor

    def __init__(self, slots: int, dim: int, action_width: int, hidden: int) -> None:
        super().__init__()
        self.message = normalised_mlp(2 * dim, hidden, hidden)
        self.change = normalised_mlp(dim + action_width + hidden, hidden, dim)
        others = (torch.arange(slots)[:, None] + torch.arange(1, slots)) % slots
        self.register_buffer("others", others, persistent=False)

    def forward(self, latents: Tensor, actions: Tensor) -> Tensor:
        senders = latents[:, :, self.others]
        edges = torch.cat([latents.unsqueeze(3).expand_as(senders), senders], dim=-1)
        # The last layer is linear, so it is applied once to each slot's sum and not once to each edge.
        *hidden_layers, last = self.message
        for layer in hidden_layers:
            edges = layer(edges)
        received = last(edges.sum(dim=3)) + (self.others.shape[1] - 1) * last.get_parameter("bias")
        return latents + self.change(torch.cat([latents, actions, received], dim=-1))


class TransformerDynamics(nn.Module):
    """GPT-2's blocks over slots x time (appendix B.2). A token sees every slot of its own time and of earlier ones.

    With one slot this is the causal Transformer, and with several the slot Transformer.
    """

    hidden_from: Tensor

    def __init__(
        self, slots: int, dim: int, action_width: int, width: int, depth: int, heads: int, context: int
    ) -> None:
        super().__init__()
        self.context = context
        self.embed = nn.Linear(dim + action_width, width)
        self.times = nn.Parameter(0.02 * torch.randn(context, 1, width))
        self.slots = nn.Parameter(0.02 * torch.randn(slots, width))
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(width, heads, 4 * width, **PRE_NORM) for _ in range(depth)
        )
        self.change = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, dim))
        time = torch.arange(context).repeat_interleave(slots)
        self.register_buffer("hidden_from", time[:, None] < time, persistent=False)

    def forward(self, latents: Tensor, actions: Tensor) -> Tensor:
        times, slots = latents.shape[1:3]
        tokens = (self.embed(torch.cat([latents, actions], dim=-1)) + self.times[:times] + self.slots).flatten(1, 2)
        for block in self.blocks:
            tokens = block(tokens, src_mask=self.hidden_from[: times * slots, : times * slots])
        return latents + self.change(tokens).view(latents.shape)


Dynamics = MlpDynamics | GraphDynamics | TransformerDynamics


class WorldModel(nn.Module):
    """Clips are [batch, time, channel, H, W] and latents [batch, time, slots, dim]. Action t follows frame t.

    Data without actions has empty ones, [batch, time, 0].
    """

    def __init__(
        self,
        encoder: nn.Module,
        action_code: ActionCode,
        dynamics: Dynamics | None = None,
        decoder: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.encoder, self.action_code, self.dynamics, self.decoder = encoder, action_code, dynamics, decoder

    @property
    def context(self) -> int:
        """The frames that a prediction can draw on."""
        return 1 if self.dynamics is None else self.dynamics.context

    def encode(self, clips: Tensor) -> Tensor:
        """In the clips' precision even under autocast, so that a small change to a latent is not rounded away."""
        return self.encoder(clips.flatten(0, 1)).to(clips.dtype).unflatten(0, clips.shape[:2])

    def decode(self, latents: Tensor) -> Tensor:
        assert self.decoder is not None
        return self.decoder(latents.flatten(0, 1)).values.unflatten(0, latents.shape[:2])

    def predict(self, latents: Tensor, actions: Tensor) -> Tensor:
        """The latent after each of `latents`."""
        assert self.dynamics is not None
        return self.dynamics(latents, self.action_code(actions))

    def rollout(self, seen: Tensor, actions: Tensor) -> Tensor:
        """Predict in open loop from the latents `seen`, as far as the actions go. They start with the first seen."""
        latents = list(seen.unbind(dim=1))
        for known in range(len(latents), actions.shape[1] + 1):
            first = max(0, known - self.context)
            latents.append(self.predict(torch.stack(latents[first:], dim=1), actions[:, first:known])[:, -1])
        return torch.stack(latents[seen.shape[1] :], dim=1)


# Ours: changes that let a deep, narrow world model converge in a short training.
ACTION_GAIN = 6.0


@torch.no_grad()
def smooth(network: WorldModel) -> None:
    """Put a SiLU in the place of each ReLU, which can die, and give the linear layer before it He's initial weights."""
    for stack in [module for module in network.modules() if isinstance(module, nn.Sequential)]:
        for place, (before, layer) in enumerate(pairwise([None, *stack])):
            if isinstance(layer, nn.ReLU):
                stack[place] = nn.SiLU()
                if isinstance(before, nn.Linear):
                    nn.init.kaiming_normal_(before.weight)
                    nn.init.zeros_(before.bias)
    if isinstance(network.dynamics, MlpDynamics) and network.action_code.count:
        # One input among many must switch the hidden units, or the model long predicts a blur of all actions.
        network.dynamics.change.get_parameter("0.weight")[:, -network.action_code.width :] *= ACTION_GAIN
