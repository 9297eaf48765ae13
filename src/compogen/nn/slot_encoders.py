"""Brady et al.'s encoders (appendix B.2): the tokens of a ViT or a pretrained backbone, grouped into slots."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from compogen.backbones.pretrained import PretrainedBackbone
from compogen.nn.layers import PRE_NORM, mlp
from compogen.nn.protocols import Posterior

FIRST_PLACES = 0.1  # the deviation at which position embeddings start


def _convolutional_stem(patch: int, width: int) -> nn.Module:
    """Overlapping patches, which cope with small shifts far sooner than the usual linear embedding."""
    last = 1 if patch % 2 else 2
    first = patch // last
    return nn.Sequential(nn.Conv2d(3, 16, first + 2, first, 1), nn.ReLU(), nn.Conv2d(16, width, last + 2, last, 1))


class Block(nn.TransformerEncoderLayer):
    """torch's pre-norm layer, less the copies around its attention, which take a quarter of a small model's step."""

    def forward(self, tokens: Tensor) -> Tensor:  # type: ignore[override]
        attention = self.self_attn
        packed = functional.linear(self.norm1(tokens), attention.in_proj_weight, attention.in_proj_bias)
        queries, keys, values = (
            part.transpose(1, 2) for part in packed.unflatten(-1, (3, attention.num_heads, -1)).unbind(2)
        )
        mixed = functional.scaled_dot_product_attention(queries, keys, values).transpose(1, 2).flatten(2)
        tokens = tokens + attention.out_proj(mixed)
        return tokens + self.linear2(functional.gelu(self.linear1(self.norm2(tokens))))


class ViT(nn.Module):
    """Maps images to a grid of tokens [batch, h, w, width]."""

    def __init__(
        self,
        resolution: tuple[int, int],
        patch: int,
        width: int,
        depth: int,
        heads: int,
        expansion: int = 4,
        stem: bool = False,
        places: float = FIRST_PLACES,
    ) -> None:
        super().__init__()
        self.width = width
        self.grid = resolution[0] // patch, resolution[1] // patch
        self.embed = _convolutional_stem(patch, width) if stem else nn.Conv2d(3, width, patch, stride=patch)
        self.places = nn.Parameter(places * torch.randn(self.grid[0] * self.grid[1], width))
        self.blocks = nn.Sequential(*(Block(width, heads, expansion * width, **PRE_NORM) for _ in range(depth)))
        self.norm = nn.LayerNorm(width)

    def forward(self, images: Tensor) -> Tensor:
        tokens = self.embed((4 * images - 2).contiguous(memory_format=torch.channels_last)).flatten(2).mT + self.places
        return self.norm(self.blocks(tokens)).unflatten(1, self.grid)


class PretrainedTokens(nn.Module):
    """A pretrained backbone in the place of a ViT. It takes images, or features that the backbone has already made."""

    def __init__(self, base: PretrainedBackbone, width: int, places: float = FIRST_PLACES) -> None:
        super().__init__()
        self.base, self.grid = base, base.grid
        self.project = nn.Linear(base.width, width)
        self.places = nn.Parameter(places * torch.randn(*base.grid, width))
        self.norm = nn.LayerNorm(width)

    def forward(self, inputs: Tensor) -> Tensor:
        features = self.base(inputs) if inputs.shape[1] == 3 else inputs
        return self.norm(self.project(features.permute(0, 2, 3, 1)) + self.places)


# A posterior that starts wide drowns the latent in noise before the decoder has learned to read it.
FIRST_LOG_VARIANCE = -5.0
CORNER = 1.5  # a squared distance from the centre, of at most 2
MOST_FAVOURED = 0.5  # a cap, so that a slot attends evenly within its side


def side_bias(grid: tuple[int, int], slots: int, strength: float) -> Tensor:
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


class VaeEncoder(nn.Module):
    """Calling it gives the mean of its posterior."""

    def posterior(self, inputs: Tensor, /) -> Posterior:
        raise NotImplementedError

    def forward(self, inputs: Tensor) -> Tensor:
        return self.posterior(inputs).mean


class SlotEncoder(VaeEncoder):
    """A backbone, a grouping of its tokens, and a Gaussian over each slot."""

    def __init__(
        self, backbone: nn.Module, grouping: nn.Module, width: int, dim: int, log_variance: float = FIRST_LOG_VARIANCE
    ) -> None:
        super().__init__()
        self.backbone, self.grouping, self.first_log_variance = backbone, grouping, log_variance
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * dim))

    def posterior(self, images: Tensor) -> Posterior:
        mean, log_variance = self.head(self.grouping(self.backbone(images).flatten(1, 2))).chunk(2, dim=-1)
        return Posterior(mean, log_variance + self.first_log_variance)
