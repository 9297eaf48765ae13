"""Reads the background, finds objects where it does not hold, and reads each from a window around it."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from compogen.families.layered.decoder import (
    LARGEST_DEPTH,
    LARGEST_LOG_SCALE,
    TEXTURE_STATISTICS,
    Backdrop,
    BackgroundModel,
    LayeredShape,
    Objects,
    full_precision,
    on_sphere,
)
from compogen.nn.layers import mlp
from compogen.nn.windows import HIDDEN, centred, cut, pick_peaks

FIRST_EXCLUSION = 0.42  # in windows: how near two peaks may be until replay teaches the encoder to part objects
# Of two slots nearer than this, or than a little over the exclusion, the second is emptied.
SAME_PLACE, OVER_EXCLUSION = 0.27, 0.02
ALIGNING_SIDE, ALIGNING_SCALE = 16, 0.1


def _convolution(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, size, stride, (size - stride + 1) // 2), nn.ReLU()]


def _window_reader(side: int, width: int, *sizes: int) -> nn.Sequential:
    convolutions = *_convolution(4, width, 4, 2), *_convolution(width, 2 * width, 3, 2)
    return nn.Sequential(*convolutions, nn.Flatten(), mlp(2 * width * (side // 4) ** 2, *sizes))


def _channels_last(images: Tensor) -> Tensor:
    return images.contiguous(memory_format=torch.channels_last)


def near_an_earlier(position: Tensor, distance: Tensor | float) -> Tensor:
    """For each of the positions [batch, object, 2]."""
    return ((position[:, :, None] - position[:, None]).norm(dim=-1) < distance).tril(-1).any(dim=2)


class Survey(NamedTuple):
    """What the encoder knows of whole images."""

    background: Tensor  # the code
    statistics: Tensor
    backdrop: Backdrop
    view: Tensor  # [batch, 4, H, W]: the image, and its foreground
    saliency: Tensor  # [batch, cell] logits of an object's centre


class LayeredEncoder(nn.Module):
    """It shares the decoder's model of backgrounds."""

    centres: Tensor
    exclusion: Tensor

    def __init__(self, shape: LayeredShape, background: BackgroundModel, cell: int, width: int, hidden: int) -> None:
        """Saliency has a value for each `cell` pixels, and an even number along each side."""
        super().__init__()
        self.shape, self.background, self.cell = shape, background, cell
        self.cells = rows, columns = shape.resolution[0] // cell, shape.resolution[1] // cell
        narrow = max(1, width // 3)
        self.colours = nn.Sequential(*_convolution(3, 2 * narrow, cell, cell), *_convolution(2 * narrow, 2 * narrow, 1))
        self.places = nn.Sequential(
            *_convolution(2 * narrow, 2 * narrow, 2, 2), *_convolution(2 * narrow, 2 * narrow, 3, 2), nn.Flatten()
        )
        summary = 2 * narrow * (1 + (rows + 2) // 4 * ((columns + 2) // 4)) + TEXTURE_STATISTICS
        self.summarise = mlp(summary, hidden // 2, hidden // 2, shape.background_dim)
        self.saliency = nn.Sequential(
            *_convolution(4, 2 * narrow, cell, cell),
            *_convolution(2 * narrow, width, 3, 2),
            *_convolution(width, width),
            *_convolution(width, width),
            nn.Conv2d(width, 4, 1),
            nn.PixelShuffle(2),
            nn.Flatten(),
        )
        self.aligner = _window_reader(ALIGNING_SIDE, narrow, hidden // 2, 3)
        self.reader = _window_reader(shape.canvas, narrow, hidden, hidden, shape.appearance_dim + 2)
        axes = [centred(count, torch.empty(0)) * cell for count in self.cells]
        self.register_buffer("centres", torch.cartesian_prod(*axes), persistent=False)
        self.register_buffer("exclusion", torch.tensor(FIRST_EXCLUSION))

    def survey(self, images: Tensor, backdrop_learns: bool = False) -> Survey:
        centred_images = 4 * images - 2
        colours, statistics = self.colours(_channels_last(centred_images)), self.background.statistics(images)
        summary = torch.cat([self.places(colours), 4 * colours.mean(dim=(2, 3)), statistics], dim=1)
        code = on_sphere(self.summarise(summary))
        with torch.set_grad_enabled(backdrop_learns):
            backdrop = self.background(code, images)
        view = self.view(images, backdrop)
        return Survey(code, statistics, backdrop, view, self.saliency(_channels_last(view)))

    def view(self, images: Tensor, backdrop: Backdrop) -> Tensor:
        return torch.cat([4 * images - 2, 3 * backdrop.foreground - 0.5], dim=1)

    @torch.no_grad()
    def peaks(self, saliency: Tensor, count: int) -> Tensor:
        """The positions [batch, count, 2] of the highest, each at the centre of mass of the cells that touch it."""
        return pick_peaks(
            lambda hidden: saliency - HIDDEN * hidden,
            self.centres,
            count,
            self.exclusion * self.shape.window,
            lambda distance: HIDDEN * (distance > 1.5 * self.cell),
        ).position

    def align(self, view: Tensor, rough: Tensor) -> tuple[Tensor, Tensor]:
        """The position and scale of the object near each `rough` position."""
        spacing = torch.full_like(rough[..., 0], (1 + ALIGNING_SCALE) * self.shape.window / ALIGNING_SIDE)
        windows = cut(view, rough, ALIGNING_SIDE, spacing).flatten(0, 1)
        change = self.aligner(_channels_last(windows)).unflatten(0, rough.shape[:2]).tanh()
        return rough + change[..., :2] * self.shape.window / 4, change[..., 2] * LARGEST_LOG_SCALE

    def windows(self, view: Tensor, position: Tensor, scale: Tensor) -> Tensor:
        return cut(view, position.detach(), self.shape.canvas, self.shape.spacing(scale.detach()))

    def read(self, view: Tensor, position: Tensor, scale: Tensor) -> tuple[Objects, Tensor]:
        """The objects at those poses, and the logits of their presence."""
        windows = self.windows(view, position, scale).flatten(0, 1)
        codes = self.reader(_channels_last(windows)).unflatten(0, scale.shape)
        logits, depth = 2 * codes[..., -2] + 2, LARGEST_DEPTH * codes[..., -1].tanh()
        return Objects(position, scale, depth, logits.sigmoid(), self.shape.appearance(codes[..., :-2])), logits

    def find(self, survey: Survey, count: int) -> tuple[Objects, Tensor]:
        """What `read` gives at the highest peaks. Two of them may be one object."""
        return self.read(survey.view, *self.align(survey.view, self.peaks(survey.saliency, count)))

    def distinct(self, objects: Objects) -> Objects:
        same_place = (self.exclusion + OVER_EXCLUSION).clamp(max=SAME_PLACE)
        repeated = near_an_earlier(objects.position, same_place * self.shape.window)
        return objects._replace(presence=objects.presence * ~repeated)

    def forward(self, images: Tensor) -> Tensor:
        with full_precision():
            survey = self.survey(images)
            return self.shape.join(survey.background, self.distinct(self.find(survey, self.shape.slots - 1)[0]))
