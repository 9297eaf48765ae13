"""The layered model's latent and decoder, which lays each object's small canvas over the background, by depth."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from compogen.nn.layers import mlp
from compogen.nn.protocols import Decoded, Layout, background_first
from compogen.nn.windows import box_means, centred, pasting

# A slot starts with its row, column, scale, depth and presence. They are stored in units that make equal steps of
# gradient descent about equally large in effect.
POSE_DIM = 5
UNITS_ACROSS_WINDOW = 8.0
UNITS_PER_LOG_SCALE = 4.0
LARGEST_LOG_SCALE = 0.45
LARGEST_DEPTH = 4.0


class Objects(NamedTuple):
    """Each part is [batch, object, ...]."""

    position: Tensor  # (row, column) in pixels from the image's centre
    scale: Tensor  # the logarithm of the window's size over its usual one
    depth: Tensor  # higher is nearer
    presence: Tensor  # from 0 to 1
    appearance: Tensor  # [shape, texture], each of mean square one

    def map(self, change: Callable[[Tensor], Tensor]) -> "Objects":
        return Objects(*map(change, self))


def on_sphere(code: Tensor) -> Tensor:
    """Scaled to a mean square of one, so that noise of a fixed size limits what the code can say."""
    return code * (code.square().mean(dim=-1, keepdim=True) + 1e-8).rsqrt()


@dataclass(frozen=True)
class LayeredShape:
    """Slot 0 is the background. Dimensions are [pose, shape, texture, background], and zero outside a slot's role."""

    resolution: tuple[int, int]
    slots: int
    dim: int
    texture_dim: int
    background_dim: int
    window: float  # the pixels that an object's canvas spans at the usual scale
    canvas: int  # the canvas's own side
    spare: int = 0  # of the slots. They hold scenery that looks like an object, and training does without them.

    @property
    def trained_objects(self) -> int:
        return self.slots - self.spare - 1

    @property
    def appearance_dim(self) -> int:
        return self.dim - self.background_dim - POSE_DIM

    @property
    def shape_dim(self) -> int:
        return self.appearance_dim - self.texture_dim

    @property
    def layout(self) -> Layout:
        return Layout.background_first(self.slots, position_dims=4)

    def spacing(self, scale: Tensor) -> Tensor:
        """The image pixels between two pixels of a canvas."""
        return scale.exp() * self.window / self.canvas

    def appearance(self, raw: Tensor) -> Tensor:
        return torch.cat([on_sphere(part) for part in raw.split([self.shape_dim, self.texture_dim], dim=-1)], dim=-1)

    def join(self, background: Tensor, objects: Objects) -> Tensor:
        """An absent object's appearance is zero, so that a linear readout can call its slot empty."""
        numbers = torch.stack([objects.scale * UNITS_PER_LOG_SCALE, objects.depth, objects.presence], dim=-1)
        position = objects.position * UNITS_ACROSS_WINDOW / self.window
        return background_first(background, position, numbers, objects.appearance * objects.presence[..., None])

    def split(self, latent: Tensor) -> tuple[Tensor, Objects]:
        """The background's code, and the objects. Any real numbers give a valid scene."""
        others = latent[:, 1:]
        return on_sphere(latent[:, 0, -self.background_dim :]), Objects(
            others[..., :2] * self.window / UNITS_ACROSS_WINDOW,
            (others[..., 2] / UNITS_PER_LOG_SCALE).clamp(-LARGEST_LOG_SCALE, LARGEST_LOG_SCALE),
            others[..., 3].clamp(-2 * LARGEST_DEPTH, 2 * LARGEST_DEPTH),
            others[..., 4].clamp(0, 1),
            self.appearance(others[..., POSE_DIM : -self.background_dim]),
        )


# A background as a distribution of colours at each place. What it finds unlikely is where the objects are. A photograph
# that is cropped anew in every scene cannot be painted from a short code. Its colours can be predicted: gravel varies
# greatly in brightness and hardly in hue, so a faint animal stands out on it.

# The share of pixels that may be of any colour at all.
OUTLIERS = 0.15
# The longer side of the map of mean colours, and of the map of their spread.
MEAN_SIDE, SPREAD_SIDE = 32, 8
BACKGROUND_TAILS = 8.0  # Student's degrees of freedom
LOG_PRECISION = 2.0, 2.6  # the middle of its range, and its reach
LAGS = 1, 2, 4
TEXTURE_STATISTICS = 2 * 3 * len(LAGS)


def student(squared_distance: Tensor, tails: float) -> Tensor:
    """The log density of a three-dimensional Student distribution of unit scale."""
    constant = math.lgamma((tails + 3) / 2) - math.lgamma(tails / 2) - 1.5 * math.log(tails * math.pi)
    return constant - (tails + 3) / 2 * (squared_distance / tails).log1p()


class Backdrop(NamedTuple):
    """A background code's view of an image."""

    mean: Tensor  # [batch, 3, H, W]
    odds: Tensor  # [batch, 1, H, W], the logarithm of the odds that a pixel is background and no outlier

    @property
    def log_density(self) -> Tensor:
        return functional.softplus(self.odds) + math.log(OUTLIERS)

    @property
    def foreground(self) -> Tensor:
        return (-self.odds.detach()).sigmoid()


class BackgroundModel(nn.Module):
    opponents: Tensor

    def __init__(self, resolution: tuple[int, int], dim: int, hidden: int) -> None:
        super().__init__()
        self.resolution = resolution
        self._mean_size, self._spread_size = (
            [max(1, round(side * min(1, most / max(resolution)))) for side in resolution]
            for most in (MEAN_SIDE, SPREAD_SIDE)
        )
        self.features = nn.Sequential(mlp(dim, hidden, hidden), nn.GELU())
        self.colours = nn.Linear(hidden, 3 * math.prod(self._mean_size))
        self.spreads = nn.Linear(hidden, 6 * math.prod(self._spread_size))
        self.texture = mlp(dim, hidden // 2, TEXTURE_STATISTICS)
        with torch.no_grad():
            self.colours.weight *= 0.1
            self.colours.bias.fill_(0.5)
            self.spreads.weight *= 0.1
        opponents = functional.normalize(torch.tensor([[1.0, 1, 1], [1, 0, -1], [1, -2, 1]]), dim=1)
        self.register_buffer("opponents", opponents, persistent=False)

    def _enlarge(self, maps: Tensor) -> Tensor:
        """Bilinear, by two matrix products, whose gradient is far quicker than that of `interpolate`."""
        if maps.shape[2:] == self.resolution:
            return maps
        rows, columns = (
            functional.interpolate(torch.eye(side, dtype=maps.dtype, device=maps.device)[None], size, mode="linear")[0]
            for side, size in zip(maps.shape[2:], self.resolution, strict=True)
        )
        return rows.T @ (maps @ columns)

    def _opponent(self, images: Tensor) -> Tensor:
        """Brightness, and two differences of colour."""
        return (self.opponents @ images.flatten(2)).view(images.shape)

    def mean(self, code: Tensor) -> Tensor:
        return self._enlarge(self.colours(self.features(code)).unflatten(1, (3, *self._mean_size)))

    def forward(self, code: Tensor, images: Tensor) -> Backdrop:
        mean = self.mean(code)
        # The spread is a triangular matrix that whitens a colour.
        diagonal, below = self.spreads(self.features(code)).unflatten(1, (6, *self._spread_size)).chunk(2, dim=1)
        diagonal = (LOG_PRECISION[0] + LOG_PRECISION[1] * (0.6 * diagonal).tanh()).exp()
        below = 0.5 * below * torch.cat([diagonal[:, 1:], diagonal[:, 2:]], dim=1)
        a, b, c, ba, ca, cb = self._enlarge(torch.cat([diagonal, below], dim=1)).unbind(1)
        x, y, z = self._opponent(images - mean).unbind(1)
        distance = (a * x).square() + (b * y + ba * x).square() + (c * z + ca * x + cb * y).square()
        log_density = (a * b * c).log() + student(distance, BACKGROUND_TAILS)
        return Backdrop(mean, log_density[:, None] + math.log((1 - OUTLIERS) / OUTLIERS))

    def statistics(self, images: Tensor) -> Tensor:
        """How rough each image is, by colour, direction and distance. It tells bricks from gravel of the same grey."""
        colours = self._opponent(images)
        sampled = colours[..., ::2, ::2]
        moved = [colours.roll(lag, axis)[..., ::2, ::2] for lag in LAGS for axis in (2, 3)]
        return 4 + torch.cat([((part - sampled).abs() + 0.004).log().mean(dim=(2, 3)) for part in moved], dim=1)


GAIN = 3.0  # makes up for the sigmoid's shallow slope
# How far a pixel may stray from its object's brightness, at the start of training and afterwards. A narrow spread
# early on would make the model give up on the classes that it learns last.
FIRST_SPREAD, SPREAD = 0.2, 0.1
# Hue is painted this many times more exactly than brightness. Without that, grey on grey would earn nothing.
HUE_PRECISION = 2.5
TAILS = 4.0
# The share of an object's pixels that may be of any colour. It exceeds the background's, so that an object earns its
# slot before the decoder can paint it. Otherwise a finely patterned class would never be learned.
UNPAINTED = 0.35
CLEARLY_WRONG = 0.1  # a distance between colours


def full_precision() -> torch.autocast:
    """Positions need more digits than bfloat16 has, and the model is too small to gain from it."""
    return torch.autocast("cuda", enabled=False)


class Canvases(NamedTuple):
    colour: Tensor  # [batch, object, 3, side, side]
    alpha: Tensor  # [batch, object, 1, side, side]
    pattern: Tensor  # like `colour`: what the texture adds to its logits


class Layers(NamedTuple):
    """Objects in their places, without the background."""

    colour: Tensor  # [batch, 3, H, W], where any object is
    cover: Tensor  # [batch, 1, H, W], by all objects together
    share: Tensor  # [batch, object, H, W] of the cover
    alpha: Tensor  # [batch, object, H, W], hidden parts included

    def over(self, background: Tensor) -> Tensor:
        return torch.lerp(background, self.colour, self.cover)

    def odds(self, images: Tensor, backdrop: Backdrop, spread: Tensor | float = SPREAD) -> Tensor:
        """The logarithm of each pixel's density under the objects' colour over that under the background."""
        error = images - self.colour
        whole, brightness = error.square().sum(dim=1, keepdim=True), error.sum(dim=1, keepdim=True).square() / 3
        distance = torch.lerp(brightness, whole, HUE_PRECISION**2) / spread**2
        level = math.log(HUE_PRECISION**2 * (1 - UNPAINTED) / UNPAINTED) - 3 * torch.as_tensor(spread).log()
        painted = student(distance, TAILS) + level
        return functional.softplus(painted) + math.log(UNPAINTED) - backdrop.log_density

    def gain(self, images: Tensor, backdrop: Backdrop, spread: Tensor | float = SPREAD) -> Tensor:
        """How much likelier each pixel [batch, 1, H, W] is with the objects than without, in nats."""
        return (1 + 1e-4 + self.cover * (self.odds(images, backdrop, spread).exp() - 1)).log()

    def explained(self, images: Tensor, backdrop: Backdrop) -> Tensor:
        """The probability that each pixel got its colour from an object."""
        return (self.cover.clamp(1e-6, 1 - 1e-4).logit() + self.odds(images, backdrop)).sigmoid()


class LayeredDecoder(nn.Module):
    """An object's shape code gives its outline and plain colours, and its texture code a pattern on top of them."""

    radii: Tensor

    def __init__(self, shape: LayeredShape, hidden: int) -> None:
        super().__init__()
        self.shape, self.layout = shape, shape.layout
        self.background = BackgroundModel(shape.resolution, shape.background_dim, hidden // 2)
        self.outline = mlp(shape.shape_dim, hidden // 2, hidden // 2, shape.canvas**2)
        self.body = mlp(shape.shape_dim, hidden, hidden, 3 * shape.canvas**2)
        self.pattern = mlp(shape.texture_dim, hidden // 2, 3 * shape.canvas**2)
        along = centred(shape.canvas, torch.empty(0)) / (shape.canvas / 2)
        self.register_buffer("radii", (along[:, None] ** 2 + along**2).sqrt(), persistent=False)

    def outlines(self, code: Tensor) -> Tensor:
        """The alpha of each shape code. They start as discs, so that objects grow from the middle of the canvas."""
        return (GAIN * (self.outline(code).unflatten(-1, (1, *self.radii.shape)) - self.radii**2)).sigmoid()

    def canvases(self, appearance: Tensor) -> Canvases:
        side = self.shape.canvas
        body, texture = appearance.split([self.shape.shape_dim, self.shape.texture_dim], dim=-1)
        colour = GAIN * self.body(body).unflatten(-1, (3, side, side))
        pattern = GAIN * self.pattern(texture).unflatten(-1, (3, side, side))
        return Canvases((colour + pattern).sigmoid(), self.outlines(body), pattern)

    def layers(self, objects: Objects, canvases: Canvases | None = None) -> Layers:
        colour, alpha, _ = canvases or self.canvases(objects.appearance)
        shape = self.shape
        rows, columns = pasting(objects.position, shape.spacing(objects.scale), shape.resolution, shape.canvas)
        rows = rows * objects.presence[..., None, None]
        # With rows outermost, one product both stretches the canvases and adds them up.
        wide = ((colour * alpha).transpose(2, 3).flatten(2, 3) @ columns.mT).unflatten(2, (shape.canvas, 3))
        nearness = objects.depth.exp()[..., None, None]
        paint = (rows * nearness).transpose(1, 2).flatten(2) @ wide.flatten(1, 2).flatten(2)
        alphas = rows @ (alpha[:, :, 0] @ columns.mT)
        weights = alphas * nearness
        inverse = 1 / (weights.sum(dim=1, keepdim=True) + 1e-7)
        clear = torch.ones_like(inverse)
        for layer in (1 - alphas).split(1, dim=1):
            clear = clear * layer
        return Layers(paint.unflatten(2, (3, -1)).transpose(1, 2) * inverse, 1 - clear, weights * inverse, alphas)

    def unexplained(self, latent: Tensor, images: Tensor) -> Tensor:
        """How unlike its object, or else the background, each pixel [batch, 1, H, W] is, from 0 to 1."""
        background, objects = self.shape.split(latent)
        layers, backdrop = self.layers(objects), self.background(background, images)
        # Smoothing forgives an edge that is out by a fraction of a pixel.
        error = box_means((images - layers.colour) * layers.cover, 3, padding=1)
        distance = error.square().sum(dim=1, keepdim=True)
        return torch.lerp(backdrop.foreground, distance / (distance + CLEARLY_WRONG**2), layers.cover)

    def forward(self, latent: Tensor, pixels: Tensor | None = None) -> Decoded:
        with full_precision():
            background, objects = self.shape.split(latent)
            layers = self.layers(objects)
            values = layers.over(self.background.mean(background))
            masks = torch.cat([1 - layers.cover, layers.cover * layers.share], dim=1)
        if pixels is not None:
            values, masks = values.flatten(2)[..., pixels], masks.flatten(2)[..., pixels]
        return Decoded(values, masks)
