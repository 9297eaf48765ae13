"""World models with no decoder: CWM, C-SWM and CRL."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from compogen.data.store.dataset import Dataset
from compogen.interfaces.model import Request
from compogen.interfaces.video_config import (
    PAPER,
    PAPER_MOVI,
    both_sizes,
    contrastive_dynamics_loss,
    contrastive_static_loss,
    is_markov,
    is_on_grid,
    typical_length,
)
from compogen.interfaces.videos import VideoModel
from compogen.nn.layers import Convolution, FrameShape, convolutions, map_shapes, normalised_mlp
from compogen.support.errors import CompogenError
from compogen.training.frames import Clips, clip_starts
from compogen.training.loop import Loss

# The paper's C-SWM step, drawn as windows so that most frames are encoded once for two transitions.
CSWM_TRANSITIONS, CSWM_WINDOW = 1024, 17
CSWM_DEVIATION = 0.5  # of the Gaussian whose energy is its loss
INVERSE = 0.2
# Kipf et al. give each of their worlds an encoder of its own: these for objects in cells, and for stacked frames.
CELL = 10
CELL_ENCODER = {"layers": [(32, CELL, CELL, 0)], "maps": (1, 1, 0)}
STACKED_ENCODER = {"layers": [(32, 9, 1, 4)], "maps": (5, 5, 0)}
NOT_MARKOV = PAPER_MOVI | {"training.batch": 1024, "loss.margin": 100}  # of CWM and CRL at the paper's sizes


PRESETS = (
    both_sizes("cwm", {"method": "cwm"}, cpu={}, paper={})
    | both_sizes("crl", {"method": "crl"}, cpu={"training": {"steps": 1500, "batch": 96}}, paper={})
    | both_sizes(
        "cswm",
        {"method": "cswm", "loss.scale": 0.5 / CSWM_DEVIATION**2, "dynamics.kind": "graph"},
        cpu={
            "encoder": {"layers": [(32, 5, 5, 0)], "hidden": 128},
            "dynamics.hidden": 64,
            "training": {"steps": 3000, "learning_rate": 3e-3},
        },
        paper={"encoder.layers": 3 * [(32, 3, 1, 1)], "training": {"batch": CSWM_TRANSITIONS, "learning_rate": 5e-4}},
    )
)


CHECKED_STEPS = 200
WITHIN_CELLS = 0.8  # of the pixels that change, since an outline may reach into the next cell


class ContrastiveModel(VideoModel):
    presets = PRESETS

    @classmethod
    def default_preset(cls, dataset: Dataset) -> str | None:
        return "cwm"

    @classmethod
    def fitted(cls, request: Request) -> dict[str, Any]:
        fitted, dataset = super().fitted(request), request.dataset
        paper, markov = request.preset.startswith(PAPER), is_markov(dataset)
        discrete = dataset.manifest["properties"].get("action_count")
        if request.settings.get("loss.inverse") and not discrete:
            raise CompogenError("loss.inverse needs discrete actions, and this data has none. Leave it at 0.")
        if request.preset == "cwm" and markov and discrete:
            fitted["loss.inverse"] = INVERSE
        if cls.presets[request.preset]["method"] != "cswm":
            return fitted | (NOT_MARKOV if paper and not markov else {})
        if markov and (objects := dataset.manifest["properties"].get("object_count")):
            fitted["slots"] = objects  # their states say everything, so the background needs no slot
        if paper and markov:
            fitted["window"] = min(CSWM_WINDOW, typical_length(dataset))
            fitted["training.batch"] = CSWM_TRANSITIONS // (fitted["window"] - 1)
        fitted["dim"] = (
            2 if is_on_grid(dataset) else 4 if markov else PAPER_MOVI["dim"] // fitted["slots"] if paper else 8
        )
        if _moves_between_cells(dataset):
            fitted["encoder"] = CELL_ENCODER
        elif paper and dataset.frames.shape[3] > 3:
            fitted["encoder"] = STACKED_ENCODER
        return fitted

    @property
    def _has_slots(self) -> bool:
        return self.config.method == "cswm"

    @property
    def shape(self) -> tuple[int, int]:
        return self.config.slots if self._has_slots else 1, self.config.dim

    @property
    def acted_slots(self) -> int:
        return self.config.slots if self._has_slots else 0

    @property
    def has_dynamics(self) -> bool:
        return self.config.method != "crl"

    @property
    def is_published(self) -> bool:
        return super().is_published and not self.config.loss.inverse

    def build_encoder(self, frame: FrameShape) -> nn.Module:
        if not self._has_slots:
            return super().build_encoder(frame)
        layers = [*self.convolutions, Convolution(self.config.slots, *self.config.encoder.maps)]
        return ObjectMapEncoder(frame, layers, self.config.encoder.hidden, self.config.dim)

    def loss(self, clips: Clips) -> Loss:
        loss = contrastive_dynamics_loss if self.has_dynamics else contrastive_static_loss
        return loss(self.network, clips, self.config.loss)


def _moves_between_cells(dataset: Dataset) -> bool:
    """Whether frames are five cells a side, and a step changes little but the cell left and the one entered."""
    if not is_on_grid(dataset) or dataset.resolution != (5 * CELL,) * 2:
        return False
    steps = clip_starts(dataset, "train", 2)[:CHECKED_STEPS]
    changed = (dataset.frames[steps] != dataset.frames[steps + 1]).any(axis=3)
    cells = changed.reshape(-1, 5, CELL, 5, CELL).sum(axis=(2, 4)).reshape(-1, 25)
    return bool(np.sort(cells)[:, -2:].sum() > WITHIN_CELLS * cells.sum())


# On a CPU, a training batch whose maps have more values than the first goes through in chunks of the second.
MOST_UNCHUNKED, CHUNK = 2**23, 2**20


class ObjectMapEncoder(nn.Module):
    """C-SWM's encoder (Kipf et al. 2019): one sigmoid map for each slot, and an MLP that all maps share.

    The last of `layers` makes the maps, so its channels are the slots.
    """

    def __init__(self, frame: FrameShape, layers: Sequence[Convolution], hidden: int, dim: int) -> None:
        super().__init__()
        *earlier, features, (_, height, width) = map_shapes(frame, layers)
        self._frame_values = max(math.prod(shape) for shape in (*earlier, features))
        self.maps = convolutions(frame[0], layers[:-1], batch_norm=True)
        self.maps.extend([nn.Conv2d(features[0], *layers[-1]), nn.Sigmoid()])
        self.head = normalised_mlp(height * width, hidden, dim)

    def forward(self, images: Tensor) -> Tensor:
        images = images.contiguous(memory_format=torch.channels_last)
        if self.training and images.device.type == "cpu" and len(images) * self._frame_values > MOST_UNCHUNKED:
            maps = in_chunks(list(self.maps)[:-1], images, max(1, CHUNK // self._frame_values)).sigmoid()
        else:
            maps = self.maps(images)
        return self.head(maps.flatten(2).contiguous())


# Convolutions with batch normalisation, a few frames at a time. The maps of a large batch take hundreds of megabytes
# each. A CPU then spends much of a step on fetching fresh memory and on passes through it, where a few frames stay in
# its cache.


def _affine(chunk: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    """Of each channel. Batch norm's kernel does it, and its gradients, in far fewer passes than broadcasting."""
    zeros = torch.zeros_like(scale)
    return functional.batch_norm(chunk, zeros, zeros, scale, shift, eps=1.0)


class _Moments(torch.autograd.Function):
    """Each channel's mean and variance, with a gradient that takes one pass."""

    @staticmethod
    def forward(context: Any, chunk: Tensor) -> Tensor:
        mean, variance = torch.batch_norm_update_stats(chunk, None, None, 0)
        context.save_for_backward(chunk, mean)
        return torch.stack([mean, variance])

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        chunk, mean = context.saved_tensors
        by_mean, by_variance = gradient / chunk[:, 0].numel()
        return _affine(chunk, 2 * by_variance, by_mean - 2 * by_variance * mean)


def _statistics(norm: nn.BatchNorm2d, chunks: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """The scale and shift that normalise the whole batch. The running statistics move as in the norm's own call."""
    counts = [chunk[:, 0].numel() for chunk in chunks]
    shares = chunks[0].new_tensor(counts) / sum(counts)
    means, variances = torch.stack([_Moments.apply(chunk) for chunk in chunks]).unbind(1)
    mean = shares @ means
    variance = shares @ (variances + (means - mean).square())
    with torch.no_grad():
        norm.get_buffer("running_mean").lerp_(mean, norm.momentum or 0)
        norm.get_buffer("running_var").lerp_(variance * sum(counts) / (sum(counts) - 1), norm.momentum or 0)
        norm.get_buffer("num_batches_tracked").add_(1)
    scale = norm.weight * (variance + norm.eps).rsqrt()
    return scale, norm.bias - mean * scale


def _stage(activation: nn.Module, convolution: nn.Module, chunk: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    return convolution(activation(_affine(chunk, scale, shift)))


def in_chunks(layers: Sequence[nn.Module], images: Tensor, size: int) -> Tensor:
    """What the layers give in training, if they are convolutions with a batch norm and an activation between them."""
    chunks = [layers[0](chunk) for chunk in images.split(size)]
    for norm, *stage in zip(layers[1::3], layers[2::3], layers[3::3], strict=True):
        assert isinstance(norm, nn.BatchNorm2d)
        affine = _statistics(norm, chunks)
        # The backward pass repeats the cheap part of a stage, and stops before the convolution.
        chunks = [
            checkpoint(_stage, *stage, chunk, *affine, use_reentrant=False, preserve_rng_state=False)
            for chunk in chunks
        ]
    return torch.cat(chunks)
