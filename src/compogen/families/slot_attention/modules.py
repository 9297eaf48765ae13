"""The Slot Attention auto-encoder (Locatello et al. 2020), and its decoder on a distributed code (appendix C.1)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from compogen.nn.mlp import mlp
from compogen.nn.protocols import Decoded
from compogen.nn.slot_encoders import LearnedSlotAttention, SlotAttention
from compogen.nn.video.convolutions import Convolution, FrameShape, Transposed, centred, convolutions, map_shapes


class Places(nn.Module):
    """A learned linear code of each place's distances to the four edges, [H, W, width]."""

    distances: Tensor

    def __init__(self, grid: Sequence[int], width: int) -> None:
        super().__init__()
        places = torch.stack(torch.meshgrid(*(torch.linspace(0, 1, side) for side in grid), indexing="ij"), dim=-1)
        self.register_buffer("distances", torch.cat([places, 1 - places], dim=-1), persistent=False)
        self.embed = nn.Linear(4, width)

    def forward(self) -> Tensor:
        return self.embed(self.distances)


class SlotAttentionEncoder(nn.Module):
    def __init__(
        self, frame: FrameShape, layers: Sequence[Convolution], slots: int, dim: int, iterations: int, learned: bool
    ) -> None:
        super().__init__()
        channels, *grid = map_shapes(frame, layers)[-1]
        self.maps = convolutions(frame[0], layers)
        self.places = Places(grid, channels)
        self.tokens = nn.Sequential(nn.LayerNorm(channels), mlp(channels, dim, dim, activation=nn.ReLU))
        self.grouping = (LearnedSlotAttention if learned else SlotAttention)(dim, slots, iterations)

    def forward(self, images: Tensor) -> Tensor:
        maps = self.maps(2 * centred(images)).permute(0, 2, 3, 1) + self.places()
        return self.grouping(self.tokens(maps.flatten(1, 2)))


class BroadcastDecoder(nn.Module):
    """Spreads each slot over a grid, decodes it to colours and alphas, and mixes the slots by their softmax.

    `layers` are transposed convolutions, each of which multiplies the grid by its stride. The last makes the output, so
    its channels are the frame's and one more.
    """

    def __init__(self, frame: FrameShape, layers: Sequence[Convolution], dim: int) -> None:
        super().__init__()
        self.size = frame[1:]
        stack: list[nn.Module] = []
        inputs, grid = dim, list(self.size)
        for outputs, kernel, stride, _ in layers:
            padding = (kernel - stride + 1) // 2
            extra = 2 * padding + stride - kernel
            stack += [Transposed(inputs, outputs, kernel, stride, padding, extra), nn.ReLU(inplace=True)]
            inputs, grid = outputs, [-(-side // stride) for side in grid]
        self.maps = nn.Sequential(*stack[:-1])
        self.places = Places(grid, dim)

    def forward(self, latent: Tensor) -> Decoded:
        spread = (latent.flatten(0, 1)[:, None, None] + self.places()).permute(0, 3, 1, 2)
        layers = self.maps(spread)[..., : self.size[0], : self.size[1]].unflatten(0, latent.shape[:2]).contiguous()
        colours, alphas = layers.split([layers.shape[2] - 1, 1], dim=2)
        masks = alphas.softmax(dim=1)
        return Decoded((colours * masks).sum(dim=1) + 0.5, masks.squeeze(2))


class SplittingDecoder(nn.Module):
    """Splits a distributed code into slots with an MLP, and decodes those."""

    def __init__(
        self, frame: FrameShape, layers: Sequence[Convolution], code: int, hidden: int, slots: int, dim: int
    ) -> None:
        super().__init__()
        self.slots = slots
        self.split = mlp(code, hidden, hidden, slots * dim, activation=nn.ReLU)
        self.broadcast = BroadcastDecoder(frame, layers, dim)

    def forward(self, latent: Tensor) -> Decoded:
        return self.broadcast(self.split(latent.flatten(1)).unflatten(1, (self.slots, -1)))
