"""Encoders of every sort, as one thing that gives features, each with its untrained counterpart."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from compogen.auditing.classifiers.viewer import look, real
from compogen.auditing.models.interface import Classifier
from compogen.backbones.pretrained import PretrainedBackbone
from compogen.data.store.dataset import Dataset
from compogen.nn.vit import ViT
from compogen.support.errors import CompogenError
from compogen.support.progress import progress
from compogen.support.threads import in_threads
from compogen.training.feature_cache import CachedFeatures
from compogen.training.frames import to_tensor
from compogen.training.state import seeded

BATCH = 64
STAND_IN_WIDTH = 128


class Source(Protocol):
    """Features are [image, ...] on the CPU, in whatever shape the encoder gives them."""

    @property
    def name(self) -> str: ...

    def of_frames(self, dataset: Dataset, indices: np.ndarray) -> Tensor: ...

    def of_pairs(self, dataset: Dataset, indices: np.ndarray) -> tuple[Tensor, Tensor] | None: ...

    def untrained(self, seed: int) -> "Source | None":
        """The same architecture with new random weights, where there is one."""


@dataclass(frozen=True)
class Called:
    """Any map from float images [batch, 3, H, W] in [0, 1] to features."""

    name: str
    encoder: Callable[[Tensor], Any]
    device: torch.device

    def of_frames(self, dataset: Dataset, indices: np.ndarray) -> Tensor:
        return self._encode(dataset.frames, indices)

    def of_pairs(self, dataset: Dataset, indices: np.ndarray) -> tuple[Tensor, Tensor]:
        assert dataset.pairs is not None
        return self._encode(dataset.pairs.before, indices), self._encode(dataset.pairs.after, indices)

    @torch.no_grad()
    def _encode(self, frames: np.ndarray, indices: np.ndarray) -> Tensor:
        modes = {part: part.training for part in self.encoder.modules()} if isinstance(self.encoder, nn.Module) else {}
        parts = []
        try:
            if isinstance(self.encoder, nn.Module):
                self.encoder.eval()
            with seeded(0, self.device), progress("features", len(indices)) as advance:
                for start in range(0, len(indices), BATCH):
                    chosen = frames[indices[start : start + BATCH]]
                    parts.append(self._call(to_tensor(chosen, (frames.shape[1], frames.shape[2]), self.device)))
                    advance(len(chosen))
        finally:
            for part, training in modes.items():
                part.training = training
        if len(shapes := {tuple(part.shape[1:]) for part in parts}) > 1:
            raise CompogenError(f"{self.name} gives features of several shapes, {sorted(shapes)}. Give one shape.")
        return torch.cat(parts)

    def _call(self, images: Tensor) -> Tensor:
        try:
            output = self.encoder(images)
        except Exception as error:  # the user's code may raise anything
            raise CompogenError(
                f"{self.name} failed with {error!r}. "
                f"It must take float images {list(images.shape)} in [0, 1], on {images.device}."
            ) from error
        output = getattr(output, "last_hidden_state", output)
        if not isinstance(output, Tensor | np.ndarray):
            raise CompogenError(f"{self.name} returns a {type(output).__name__}. Return one tensor of features.")
        if output.ndim < 2 or len(output) != len(images):
            raise CompogenError(
                f"{self.name} returns {list(output.shape)} for {len(images)} images. Return [image, ...] features."
            )
        # A copy, since an encoder may write each batch into the same buffer.
        return torch.as_tensor(output.copy() if isinstance(output, np.ndarray) else output).to(
            "cpu", torch.float32, copy=True
        )

    def untrained(self, seed: int) -> "Called | None":
        if not isinstance(self.encoder, nn.Module) or next(self.encoder.parameters(), None) is None:
            return None
        try:
            fresh = copy.deepcopy(self.encoder)
        except (TypeError, RuntimeError):  # it holds a file, a lock or a graph
            return None
        with seeded(seed, self.device), torch.no_grad():
            # Weights that no layer knows how to reset must not keep what they learned.
            for weight in fresh.parameters():
                if weight.is_floating_point():
                    weight.normal_(weight.mean().item(), weight.std(correction=0).item())
            for layer in reversed(list(fresh.modules())):
                if reset := getattr(layer, "reset_parameters", None) or getattr(layer, "_reset_parameters", None):
                    reset()
        return Called("the same architecture, re-initialised", fresh, self.device)


class _UntrainedBackbone(PretrainedBackbone):
    def __init__(self, name: str, grid: tuple[int, int], seed: int) -> None:
        super().__init__(name, grid)
        with seeded(seed):
            self.model = type(self.model)(self.model.config).float().eval().requires_grad_(False)
        self.digest = self._digest()


@dataclass(frozen=True)
class Pretrained:
    name: str
    backbone: PretrainedBackbone

    def of_frames(self, dataset: Dataset, indices: np.ndarray) -> Tensor:
        cached = CachedFeatures(self.backbone, dataset, indices)
        return torch.cat([cached[indices[at : at + BATCH]].half().cpu() for at in range(0, len(indices), BATCH)])

    def of_pairs(self, dataset: Dataset, indices: np.ndarray) -> tuple[Tensor, Tensor]:
        return Called(self.name, self.backbone, self.backbone.mean.device).of_pairs(dataset, indices)

    def untrained(self, seed: int) -> "Pretrained":
        fresh = _UntrainedBackbone(self.backbone.name, self.backbone.grid, seed).to(self.backbone.mean.device)
        return Pretrained("the same architecture, re-initialised", fresh)


@dataclass(frozen=True)
class BelowHead:
    """What a classifier's last layer is given, of each picture at its best, through the model's preprocessing."""

    name: str
    classifier: Classifier

    def of_frames(self, dataset: Dataset, indices: np.ndarray) -> Tensor:
        return look(self.classifier, dataset, "features", real(indices))

    def of_pairs(self, dataset: Dataset, indices: np.ndarray) -> tuple[Tensor, Tensor]:
        assert dataset.pairs is not None
        return self._of_arrays(dataset.pairs.before, indices), self._of_arrays(dataset.pairs.after, indices)

    def _of_arrays(self, frames: np.ndarray, indices: np.ndarray) -> Tensor:
        found = in_threads(lambda index: self.classifier([Image.fromarray(np.array(frames[index]))]).features, indices)
        return torch.cat([part for part in found if part is not None])

    def untrained(self, seed: int) -> None:
        return None


def patch_grid(size: tuple[int, int], longer: int) -> tuple[int, int]:
    height, width = (max(1, round(longer * side / max(size))) for side in size)
    return height, width


def stand_in(
    size: tuple[int, int], grid: int, shape: tuple[int, int] | None, seed: int, device: torch.device
) -> Called:
    """An untrained ViT, for an encoder with no weights to draw again. It gives patches, or [token, dim] of `shape`."""
    patch = math.ceil(max(size) / grid)
    rows, columns = patch_grid(size, grid)
    with seeded(seed):
        network = nn.Sequential(
            nn.Upsample((rows * patch, columns * patch), mode="bilinear"),
            ViT((rows * patch, columns * patch), patch, STAND_IN_WIDTH, depth=1, heads=4, expansion=2),
            nn.Flatten(1, 2),
        )
        if shape is not None:
            values = rows * columns * STAND_IN_WIDTH
            shape = shape[0], min(shape[1], max(1, values // shape[0]))  # a larger code would hold nothing more
            network.extend([nn.Flatten(), nn.Linear(values, math.prod(shape)), nn.Unflatten(1, shape)])
    projected = "" if shape is None else f", projected at random to {shape[0]} x {shape[1]}"
    return Called(
        f"a stand-in: an untrained one-block ViT on {rows} x {columns} patches{projected}", network.to(device), device
    )
