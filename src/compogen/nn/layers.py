"""MLPs, the convolutional encoders of Saanum et al. (appendix B.1) and of C-SWM, and the first one's decoder."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from compogen.nn.protocols import Decoded
from compogen.support.errors import CompogenError

# The options of every Transformer layer here.
PRE_NORM: dict[str, Any] = {"dropout": 0.0, "activation": "gelu", "batch_first": True, "norm_first": True}


def mlp(*sizes: int, activation: Callable[[], nn.Module] = nn.GELU) -> nn.Sequential:
    """Linear layers of the given widths, with an activation between them and none at the end."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(sizes):
        layers += [nn.Linear(inputs, outputs), activation()]
    return nn.Sequential(*layers[:-1])


FrameShape = tuple[int, int, int]  # channels, H, W


class Convolution(NamedTuple):
    channels: int
    kernel: int
    stride: int = 1
    padding: int = 0


def map_shapes(frame: FrameShape, layers: Sequence[Convolution]) -> list[FrameShape]:
    """The shape of the frame, and of the output of each layer."""
    shapes = [frame]
    for channels, kernel, stride, padding in layers:
        height, width = ((side + 2 * padding - kernel) // stride + 1 for side in shapes[-1][1:])
        if min(height, width) < 1:
            raise CompogenError(
                f"Frames of {frame[1]} x {frame[2]} are too small for this encoder's convolutions. "
                "Set a larger --resolution, or use fewer or smaller convolutions."
            )
        shapes.append((channels, height, width))
    return shapes


def convolutions(inputs: int, layers: Sequence[Convolution], batch_norm: bool = False) -> nn.Sequential:
    """The layers, each followed by a ReLU."""
    stack = nn.Sequential()
    for layer in layers:
        stack.append(nn.Conv2d(inputs, *layer))
        if batch_norm:
            stack.append(nn.BatchNorm2d(layer.channels))
        stack.append(nn.ReLU(inplace=True))
        inputs = layer.channels
    return stack


def centred(images: Tensor) -> Tensor:
    """Colours in [-0.5, 0.5], in the memory order in which convolutions run fastest."""
    return images.contiguous(memory_format=torch.channels_last) - 0.5


class ConvEncoder(nn.Module):
    """Convolutions, then an MLP with two hidden layers. The code is distributed, so it has one slot."""

    def __init__(
        self, frame: FrameShape, layers: Sequence[Convolution], hidden: int, dim: int, batch_norm: bool = False
    ) -> None:
        super().__init__()
        channels, height, width = map_shapes(frame, layers)[-1]
        self.maps = convolutions(frame[0], layers, batch_norm)
        self.head = mlp(channels * height * width, hidden, hidden, dim, activation=nn.ReLU)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.maps(centred(images)).permute(0, 2, 3, 1).flatten(1))[:, None]


class Transposed(nn.ConvTranspose2d):
    """Where the kernels tile the output, this is one matrix product, which a CPU runs several times faster."""

    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        if self.kernel_size != self.stride or any(self.padding) or any(self.output_padding):
            return super().forward(input, output_size)
        assert self.bias is not None
        rows, columns = self.stride
        weight, bias = self.weight.permute(2, 3, 1, 0).flatten(0, 2), self.bias.repeat(rows * columns)
        tiles = functional.linear(input.permute(0, 2, 3, 1), weight, bias).unflatten(3, (rows, columns, -1))
        return tiles.transpose(2, 3).flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2)


class ConvDecoder(nn.Module):
    """The transpose of a `ConvEncoder` with the same arguments."""

    def __init__(self, frame: FrameShape, layers: Sequence[Convolution], hidden: int, dim: int) -> None:
        super().__init__()
        shapes = map_shapes(frame, layers)
        channels, height, width = shapes[-1]
        self.first_map = height, width, channels
        self.head = mlp(dim, hidden, hidden, channels * height * width, activation=nn.ReLU)
        self.maps = nn.Sequential()
        for (inputs, kernel, stride, padding), target in reversed(list(zip(layers, shapes, strict=False))):
            # A strided convolution drops the rows and columns that do not fill a stride. They are put back here.
            rows, columns = ((side + 2 * padding - kernel) % stride for side in target[1:])
            self.maps.append(nn.ReLU())
            self.maps.append(Transposed(inputs, target[0], kernel, stride, padding, (rows, columns)))

    def forward(self, latent: Tensor) -> Decoded:
        maps = self.head(latent.flatten(1)).unflatten(1, self.first_map).permute(0, 3, 1, 2)
        return Decoded(self.maps(maps) + 0.5)


def normalised_mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    """The MLP that C-SWM uses throughout: two hidden layers, the second with a LayerNorm."""
    return nn.Sequential(
        nn.Linear(inputs, hidden),
        nn.ReLU(inplace=True),
        nn.Linear(hidden, hidden),
        nn.LayerNorm(hidden),
        nn.ReLU(inplace=True),
        nn.Linear(hidden, outputs),
    )


class FromMeanFrame(nn.Module):
    """Ours: a decoder that starts from the mean frame, and so spends a short training on what moves.

    It puts `mean` in place of the mid-grey around which `decoder` draws. The trainer fills it in.
    """

    mean: Tensor

    def __init__(self, decoder: nn.Module, frame: FrameShape) -> None:
        super().__init__()
        self.decoder = decoder
        self.register_buffer("mean", torch.full(frame, 0.5))

    def forward(self, latent: Tensor) -> Decoded:
        values, masks, _ = self.decoder(latent)
        return Decoded(values + (self.mean - 0.5), masks)
