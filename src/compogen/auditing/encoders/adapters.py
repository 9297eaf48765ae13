"""Opens encoders of every sort as one thing that gives features, each with its untrained counterpart."""

import copy
import math
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from PIL import Image
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from compogen.auditing.classifiers.viewer import look
from compogen.auditing.models.factories import import_named, names_code, on_its_own_device
from compogen.auditing.models.interface import Classifier
from compogen.auditing.models.opening import ARRAY_SUFFIXES, PICKLE_SUFFIXES, is_no_backbone, open_classifier
from compogen.auditing.models.predictions import Predictions
from compogen.backbones.pretrained import PretrainedBackbone, require_normalisation
from compogen.backbones.weights import Weights
from compogen.data.store.dataset import Dataset, unpadded
from compogen.nn.slot_encoders import ViT
from compogen.runs.encoder_record import AuditConfig
from compogen.support.cache import Tensors, cache_folder, cache_key, cached
from compogen.support.errors import CompogenError
from compogen.support.files import PathLike
from compogen.support.progress import progress, with_progress
from compogen.support.threads import in_threads
from compogen.training.frames import CachedFeatures, to_tensor
from compogen.training.state import seeded

BATCH = 64
PHOTO_SIZE = 224, 224
STAND_IN_WIDTH = 128


class FeatureSource(Protocol):
    """Features are [image, ...] on the CPU, in whatever shape the encoder gives them."""

    @property
    def name(self) -> str: ...

    def of_frames(self, dataset: Dataset, indices: np.ndarray) -> Tensor: ...

    def of_pairs(self, dataset: Dataset, indices: np.ndarray) -> tuple[Tensor, Tensor] | None: ...

    def untrained(self, seed: int) -> "FeatureSource | None":
        """The same architecture with new random weights, where there is one."""


def _stretched(dataset: Dataset, indices: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """The photographs themselves, whose frames are only small, padded copies."""
    return np.array([dataset.picture(index).resize(size[::-1], Image.Resampling.BICUBIC) for index in indices.tolist()])


@dataclass(frozen=True)
class Called:
    """Any map from float images [batch, 3, H, W] in [0, 1] to features."""

    name: str
    encoder: Callable[[Tensor], Any]
    device: torch.device

    def of_frames(self, dataset: Dataset, indices: np.ndarray) -> Tensor:
        if dataset.photos is None:
            return self._encode(dataset.frames.__getitem__, indices)
        return self._encode(lambda some: _stretched(dataset, some, PHOTO_SIZE), indices)

    def of_pairs(self, dataset: Dataset, indices: np.ndarray) -> tuple[Tensor, Tensor]:
        assert dataset.pairs is not None
        before, after = dataset.pairs.before, dataset.pairs.after
        return self._encode(before.__getitem__, indices), self._encode(after.__getitem__, indices)

    @torch.no_grad()
    def _encode(self, read: Callable[[np.ndarray], np.ndarray], indices: np.ndarray) -> Tensor:
        modes = {part: part.training for part in self.encoder.modules()} if isinstance(self.encoder, nn.Module) else {}
        parts = []
        try:
            if isinstance(self.encoder, nn.Module):
                self.encoder.eval()
            with seeded(0, self.device), progress("features", len(indices)) as advance:
                for start in range(0, len(indices), BATCH):
                    chosen = read(indices[start : start + BATCH])
                    parts.append(self._call(to_tensor(chosen, (chosen.shape[1], chosen.shape[2]), self.device)))
                    advance(len(chosen))
        finally:
            for part, training in modes.items():
                part.training = training
        if len(shapes := {tuple(part.shape[1:]) for part in parts}) > 1:
            raise CompogenError(f"{self.name} gives features of several shapes, {sorted(shapes)}. Give one shape.")
        return torch.cat(parts)

    @cached_property
    def _callable(self) -> Callable[[Tensor], Any]:
        return self.encoder if isinstance(self.encoder, nn.Module) else on_its_own_device(self.encoder)

    def _call(self, images: Tensor) -> Tensor:
        try:
            output = self._callable(images)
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
        features = torch.as_tensor(output.copy() if isinstance(output, np.ndarray) else output)
        return features.to("cpu", torch.float32, copy=True)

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


@dataclass(frozen=True)
class Pretrained:
    name: str
    backbone: PretrainedBackbone

    def of_frames(self, dataset: Dataset, indices: np.ndarray) -> Tensor:
        if dataset.photos is None:
            stored = CachedFeatures(self.backbone, dataset, indices)
            return torch.cat([stored[indices[at : at + BATCH]].half().cpu() for at in range(0, len(indices), BATCH)])
        singly = with_progress("features", indices[:, None], len(indices))
        return torch.stack([self._of_photo(dataset, index) for index in singly])

    @torch.no_grad()
    def _of_photo(self, dataset: Dataset, index: np.ndarray) -> Tensor:
        height, width = (side * self.backbone.patch for side in self.backbone.grid)
        pixels = _stretched(dataset, index, (height, width))

        def compute() -> Tensors:
            patches = self.backbone(to_tensor(pixels, (height, width), self.backbone.mean.device))[0]
            return {"patches": patches.half().cpu().contiguous()}

        key = cache_key("patches", self.backbone.fingerprint, pixels.tobytes())
        return cached(cache_folder() / "classifiers", key, compute)["patches"]

    def of_pairs(self, dataset: Dataset, indices: np.ndarray) -> tuple[Tensor, Tensor]:
        return Called(self.name, self.backbone, self.backbone.mean.device).of_pairs(dataset, indices)

    def untrained(self, seed: int) -> "Pretrained":
        fresh = PretrainedBackbone(self.backbone.name, self.backbone.grid)
        with seeded(seed):
            fresh.model = type(fresh.model)(fresh.model.config).float().eval().requires_grad_(False)
        fresh.digest = Weights.of(fresh.model.state_dict(), fresh.weights.normalisation, self.backbone.name).digest
        return Pretrained("the same architecture, re-initialised", fresh.to(self.backbone.mean.device))


@dataclass(frozen=True)
class BelowHead:
    """What a classifier's last layer is given, of each image at its best, through the model's preprocessing."""

    name: str
    classifier: Classifier

    def of_frames(self, dataset: Dataset, indices: np.ndarray) -> Tensor:
        return look(self.classifier, "features", unpadded(dataset).picture, indices)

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


MAIN, PAIRS = "embeddings", ("pair_before", "pair_after")


class Saved:
    """One row for each image of the dataset, in its order, and optionally one for each frame of its pairs."""

    def __init__(self, name: str, dataset: Dataset) -> None:
        self.name = name
        arrays = _read(Path(name))
        others = [key for key in arrays if key not in PAIRS]
        if MAIN not in arrays and len(others) != 1:
            held = ", ".join(others[:8]) + ", ..." * (len(others) > 8) or "nothing"
            raise CompogenError(f"{name} holds {held}. Save the features as its only array, or call them {MAIN!r}.")
        self._frames = arrays[MAIN if MAIN in arrays else others[0]]
        self._check(self._frames, len(dataset), f"images of {dataset.path}")
        self._pairs = [arrays[key] for key in PAIRS if key in arrays]
        for part in self._pairs:
            self._check(part, 0 if dataset.pairs is None else len(dataset.pairs.objects), f"pairs of {dataset.path}")
        if len(self._pairs) == 1 or any(part.shape[1:] != self._frames.shape[1:] for part in self._pairs):
            raise CompogenError(f"{name} needs both {' and '.join(PAIRS)}, with rows like the images', or neither.")

    @property
    def pair_bytes(self) -> bytes:
        return b"".join(_rows(part, np.arange(len(part))).numpy().tobytes() for part in self._pairs)

    def _check(self, array: Any, rows: int, what: str) -> None:
        if array.ndim < 2 or len(array) != rows:
            raise CompogenError(
                f"{self.name} has an array of shape {list(array.shape)} for the {rows:,} {what}. "
                "Save one row of features for each, in the dataset's order."
            )
        if isinstance(array, np.ndarray) and array.dtype.kind not in "fiub":
            raise CompogenError(f"{self.name} holds values of type {array.dtype}. Save real numbers.")

    def of_frames(self, dataset: Dataset, indices: np.ndarray) -> Tensor:
        return _rows(self._frames, indices)

    def of_pairs(self, dataset: Dataset, indices: np.ndarray) -> tuple[Tensor, Tensor] | None:
        return (_rows(self._pairs[0], indices), _rows(self._pairs[1], indices)) if self._pairs else None

    def untrained(self, seed: int) -> None:
        return None


def _read(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise CompogenError(f"{path} does not exist. Check its name.")
    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {MAIN: loaded}
        with loaded:
            return {key: np.asarray(loaded[key]) for key in loaded}
    except (ValueError, OSError, EOFError, zipfile.BadZipFile, SafetensorError) as error:
        raise CompogenError(
            f"{path} is damaged, or holds pickled objects, which are never loaded. Save plain arrays of numbers."
        ) from error


def _rows(array: np.ndarray | Tensor, indices: np.ndarray) -> Tensor:
    chosen = array[indices]
    return chosen.float() if isinstance(chosen, Tensor) else torch.from_numpy(np.array(chosen, dtype=np.float32))


Encoder = PathLike | Callable[[Tensor], Any]
OTHER_FORMS = (
    "Any other encoder can be audited as module:callable, or as embeddings in a .npy, .npz or .safetensors file."
)


def name_of(encoder: Encoder) -> str:
    return getattr(encoder, "__name__", type(encoder).__name__) if callable(encoder) else str(encoder)


def open_encoder(encoder: Encoder, dataset: Dataset, config: AuditConfig, device: torch.device) -> FeatureSource:
    name = name_of(encoder)
    if callable(encoder):
        # The caller's own module stays where it is, and the images go to it.
        weight = next(encoder.parameters(), None) if isinstance(encoder, nn.Module) else None
        return Called(name, encoder, device if weight is None else weight.device)
    path = Path(name)
    if not path.is_dir():
        if path.suffix.lower() in ARRAY_SUFFIXES:
            return Saved(name, dataset)
        if path.suffix.lower() in PICKLE_SUFFIXES:
            raise CompogenError(f"{name} looks like a pickle, which could run code and is never loaded. {OTHER_FORMS}")
        if names_code(name):
            found = import_named(name, config.seed, "an encoder").value
            if not callable(found):
                raise CompogenError(f"{name} gives a {type(found).__name__}, which cannot be called. Name an encoder.")
            return Called(name, found.to(device) if isinstance(found, nn.Module) else found, device)
    if is_no_backbone(name):
        classifier = open_classifier(name, dataset, device)
        if isinstance(classifier, Predictions):
            raise CompogenError(f"{name} holds predictions, and no features. Audit it alone, with --role classifier.")
        classifier.reading.required_layer()  # its input is the features
        if "normalisation" in classifier.prepare.undeclared:
            raise CompogenError(
                f"{name} does not declare how its images are normalised, and its features cannot tell. Put its "
                "preprocessor_config.json beside it, or give a function that normalises them as module:callable."
            )
        return BelowHead(name, classifier)
    try:
        backbone = PretrainedBackbone(name, patch_grid(dataset.resolution, config.grid)).to(device)
    except CompogenError as error:
        raise CompogenError(f"{error} {OTHER_FORMS}") from error
    require_normalisation(name)
    return Pretrained(name, backbone)
