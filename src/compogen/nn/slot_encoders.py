"""Brady et al.'s encoders (appendix B.2): a base encoder's tokens, grouped into slots."""

import torch
from torch import Tensor, nn

from compogen.nn.mlp import PRE_NORM, mlp
from compogen.nn.protocols import Posterior

# A posterior that starts wide drowns the latent in noise before the decoder has learned to read it.
FIRST_LOG_VARIANCE = -5.0
CORNER = 1.5  # a squared distance from the centre, of at most 2
MOST_FAVOURED = 0.5  # a cap, so that a slot attends evenly within its side


def leanings(grid: tuple[int, int], slots: int, strength: float) -> Tensor:
    """Ours: attention logits [slot, token] that keep slot 0 to the corners, and each other to a side of the image.

    A query that sees everything often settles on two objects, or on one with the background, and never lets go.
    """
    places = torch.cartesian_prod(*(torch.linspace(-1, 1, side) for side in grid))
    angles = torch.pi / 4 + 2 * torch.pi * torch.arange(slots - 1) / max(1, slots - 1)
    sides = torch.stack([angles.cos(), angles.sin()], dim=1) @ places.T
    corners = places.square().sum(dim=1) - CORNER
    return (strength * torch.cat([corners[None], sides])).clamp(max=MOST_FAVOURED)


class TransformerSlots(nn.Module):
    """Learned queries that attend to each other and to the tokens, with any `bias` [slot, token] on the latter."""

    bias: Tensor | None

    def __init__(self, width: int, slots: int, depth: int, heads: int, bias: Tensor | None = None) -> None:
        super().__init__()
        self.register_buffer("bias", bias, persistent=False)
        self.queries = nn.Parameter(torch.randn(slots, width))
        self.layers = nn.ModuleList(
            nn.TransformerDecoderLayer(width, heads, 2 * width, **PRE_NORM) for _ in range(depth)
        )

    def forward(self, tokens: Tensor) -> Tensor:
        slots = self.queries.expand(len(tokens), -1, -1)
        for layer in self.layers:
            slots = layer(slots, tokens, memory_mask=self.bias)
        return slots


class SlotAttention(nn.Module):
    """Slots that compete for tokens (Locatello et al. 2020).

    Training samples the first slots. Evaluation uses one fixed sample, so an image always gets the same answer.
    """

    fixed_noise: Tensor

    def __init__(self, width: int, slots: int, iterations: int) -> None:
        super().__init__()
        self.iterations = iterations
        self.mean = nn.Parameter(nn.init.xavier_uniform_(torch.empty(1, width)))
        self.log_scale = nn.Parameter(nn.init.xavier_uniform_(torch.empty(1, width)))
        self.register_buffer("fixed_noise", torch.randn(slots, width))
        self.keys_and_values = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * width, bias=False))
        self.queries = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width, bias=False))
        self.update = nn.GRUCell(width, width)
        self.refine = nn.Sequential(nn.LayerNorm(width), mlp(width, 2 * width, width, activation=nn.ReLU))

    def forward(self, tokens: Tensor) -> Tensor:
        noise = self.fixed_noise.expand(len(tokens), -1, -1)
        slots = self.mean + self.log_scale.exp() * (torch.randn_like(noise) if self.training else noise)
        keys, values = self.keys_and_values(tokens).chunk(2, dim=-1)
        for _ in range(self.iterations):
            slots = self._iterate(slots, keys, values)
        return slots

    def _iterate(self, slots: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        shares = (self.queries(slots) @ keys.mT * keys.shape[-1] ** -0.5).softmax(dim=1) + 1e-8
        pooled = shares / shares.sum(dim=2, keepdim=True) @ values
        slots = self.update(pooled.flatten(0, 1), slots.flatten(0, 1)).view(slots.shape)
        return slots + self.refine(slots)


class LearnedSlotAttention(SlotAttention):
    """The first slots are learned, and only the last iteration passes gradients, straight to them (Jia et al. 2023)."""

    def __init__(self, width: int, slots: int, iterations: int) -> None:
        super().__init__(width, slots, iterations)
        self.first = nn.Parameter(self.fixed_noise)
        del self.mean, self.log_scale, self.fixed_noise

    def forward(self, tokens: Tensor) -> Tensor:
        slots = first = self.first.expand(len(tokens), -1, -1)
        keys, values = self.keys_and_values(tokens).chunk(2, dim=-1)
        with torch.no_grad():
            for _ in range(self.iterations - 1):
                slots = self._iterate(slots, keys, values)
        return self._iterate(slots.detach() + (first - first.detach()), keys, values)


class SlotEncoder(nn.Module):
    """A backbone, a grouping of its tokens, and a Gaussian over each slot. Calling it gives the mean."""

    def __init__(
        self, backbone: nn.Module, grouping: nn.Module, width: int, dim: int, log_variance: float = FIRST_LOG_VARIANCE
    ) -> None:
        super().__init__()
        self.backbone, self.grouping, self.first_log_variance = backbone, grouping, log_variance
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * dim))

    def posterior(self, images: Tensor) -> Posterior:
        mean, log_variance = self.head(self.grouping(self.backbone(images).flatten(1, 2))).chunk(2, dim=-1)
        return Posterior(mean, log_variance + self.first_log_variance)

    def forward(self, images: Tensor) -> Tensor:
        return self.posterior(images).mean
