"""The network. Every patch proposes the mask of its own object, looks at what that covers, and proposes it again."""

from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from compogen.backbones.patches import Grid, Patches
from compogen.runs.replay_config import HeadConfig

CELL = 4  # pixels of a fine mask along one patch
KEY = 48  # the width of the product that makes a mask
HEADS = 2


class Maps(NamedTuple):
    """What the head reads from each patch [image, patch, ...]. Places are in patches."""

    tokens: Tensor
    keys: Tensor
    distances: Tensor
    objectness: Tensor  # a logit
    salience: Tensor  # the logit that it belongs to the subject
    places: Tensor
    centres: Tensor  # of its object
    extents: Tensor  # the log deviation of its object along rows and columns
    fine: Tensor  # [image, dim, H, W]


class Proposals(NamedTuple):
    """[image, seed, ...], all in logits but the queries."""

    first: Tensor  # masks [..., patch]
    masks: Tensor
    fine_queries: Tensor
    overlap: Tensor  # the mask's IoU with its seed's object


def inputs_of(patches: Patches) -> Tensor:
    """[patch, dim]"""
    return torch.cat([patches.features.flatten(0, 1), patches.earlier, patches.attention[:, None]], dim=1)


def pixels_of(image: Image.Image, grid: Grid) -> Tensor:
    """Uint8 [H, W, 3], at the size of a fine mask."""
    return torch.from_numpy(np.array(image.resize((CELL * grid[1], CELL * grid[0]), Image.Resampling.BILINEAR)))


def fine_masks(masks: Tensor, queries: Tensor, fine: Tensor) -> Tensor:
    """Logits [image, seed, H, W]: the coarse ones, and a correction from each pixel's features."""
    coarse = masks.unflatten(2, (fine.shape[2] // CELL, -1))
    detail = (queries @ fine.flatten(2)).unflatten(2, fine.shape[2:])
    return functional.interpolate(coarse, scale_factor=CELL, mode="bilinear") + detail


def _mlp(inputs: int, width: int) -> nn.Module:
    return nn.Sequential(nn.LayerNorm(inputs), nn.Linear(inputs, 2 * width), nn.GELU(), nn.Linear(2 * width, width))


class Block(nn.Module):
    """A patch hears from its neighbours, from the patches that the backbone groups it with, and from any."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.near = nn.Conv2d(width, width, 3, padding=1, groups=width)
        self.norm, self.mlp = nn.LayerNorm(width), _mlp(width, width)
        self.queries, self.keys, self.values, self.attended, self.grouped = (nn.Linear(width, width) for _ in range(5))

    def forward(self, tokens: Tensor, likeness: Tensor, grid: Grid) -> Tensor:
        tokens = tokens + self.near(tokens.mT.unflatten(2, grid)).flatten(2).mT
        normed = self.norm(tokens)
        parts = (
            layer(normed).unflatten(2, (HEADS, -1)).transpose(1, 2) for layer in (self.queries, self.keys, self.values)
        )
        attended = functional.scaled_dot_product_attention(*parts).transpose(1, 2).flatten(2)
        tokens = tokens + self.attended(attended) + self.grouped(likeness @ normed)
        return tokens + self.mlp(tokens)


class Head(nn.Module):
    mean: Tensor
    deviation: Tensor

    def __init__(self, config: HeadConfig, backbone_width: int) -> None:
        super().__init__()
        self.config, width, inputs = config, config.width, (1 + len(config.earlier)) * backbone_width + 1
        self.register_buffer("mean", torch.zeros(inputs))
        self.register_buffer("deviation", torch.ones(inputs))
        self.stem = nn.Linear(inputs, width)
        self.blocks = nn.ModuleList(Block(width) for _ in range(config.depth))
        self.norm, self.keys, self.dense = nn.LayerNorm(width), nn.Linear(width, KEY), nn.Linear(width, 6)
        self.first, self.second = nn.Linear(width, KEY + 4), nn.Linear(width, KEY + 4 + config.fine + 1)
        self.look = _mlp(3 * width + 2, width)
        self.spread, self.colours = nn.Linear(width, config.fine * CELL**2), nn.Conv2d(3, config.fine, 3, padding=1)
        self.mix = nn.Conv2d(config.fine, config.fine, 3, padding=1)

    def forward(self, inputs: Tensor, distances: Tensor, pixels: Tensor, dropout: float = 0.0) -> Maps:
        """Each argument has the images first."""
        grid, distances = (pixels.shape[1] // CELL, pixels.shape[2] // CELL), distances.float()
        # Standardising and dropping channels cost less in the weights than in every patch.
        weight = self.stem.weight * functional.dropout(1 / self.deviation, dropout)
        tokens = functional.linear(inputs.float(), weight, self.stem.bias - weight @ self.mean)
        likeness = (-distances / self.config.reach).softmax(dim=2)
        for block in self.blocks:
            tokens = block(tokens, likeness, grid)
        tokens = self.norm(tokens)
        dense = self.dense(tokens).float()
        places = torch.cartesian_prod(*(torch.arange(side, device=dense.device) for side in grid)).float()[None]
        extents = dense[..., 4:].clamp(-2, 4)
        centres = places + dense[..., 2:4] * extents.detach().exp()
        spread = functional.pixel_shuffle(self.spread(tokens).mT.unflatten(2, grid), CELL)
        fine = self.mix(functional.gelu(spread + self.colours(pixels.permute(0, 3, 1, 2) / 40 - 3)))
        return Maps(tokens, self.keys(tokens), distances, dense[..., 0], dense[..., 1], places, centres, extents, fine)

    def propose(self, maps: Maps, seeds: Tensor | slice = slice(None)) -> Proposals:
        """From the patches `seeds`."""
        tokens, centres, scales = maps.tokens[:, seeds], maps.centres[:, seeds], (-maps.extents[:, seeds]).exp()

        def away(points: Tensor) -> Tensor:
            rows, columns = ((points[:, None, :, at] - centres[..., at, None]) * scales[..., at, None] for at in (0, 1))
            return (rows.square() + columns.square()).log1p()

        # A twin has the same features, but lies farther off and points to another centre.
        costs = 8 * maps.distances[:, seeds], away(maps.places), away(maps.centres)

        def masks(queries: Tensor) -> Tensor:
            logits = queries[..., :KEY] @ maps.keys.mT + 4 * queries[..., KEY, None] + 3
            for gain, cost in zip(functional.softplus(queries[..., KEY + 1 : KEY + 4]).unbind(2), costs, strict=True):
                logits = logits - gain[..., None] * cost
            return logits

        first = masks(self.first(tokens))
        inside = first.detach().sigmoid()
        edge = inside * (1 - inside)
        areas = torch.stack([inside.sum(dim=2), edge.sum(dim=2)], dim=2) + 1e-3
        covered = inside @ maps.tokens / areas[..., :1], edge @ maps.tokens / areas[..., 1:]
        second = self.second(tokens + self.look(torch.cat([tokens, *covered, areas.log1p()], dim=2)))
        return Proposals(first, masks(second), second[..., KEY + 4 : -1], second[..., -1])
