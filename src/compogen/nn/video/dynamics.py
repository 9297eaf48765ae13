"""Models of the next latent (Saanum et al., equation 3).

Each maps latents [batch, time, slots, dim] and action codes [batch, time, slots, code] to the latent that follows each
time, from at most `context` times up to it. Each adds a change to the current latent.
"""

import torch
from torch import Tensor, nn

from compogen.nn.mlp import PRE_NORM, mlp
from compogen.nn.video.convolutions import normalised_mlp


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
