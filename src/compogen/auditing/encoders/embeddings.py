"""Features that were computed elsewhere and saved."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from compogen.data.store.dataset import Dataset
from compogen.support.errors import CompogenError

SUFFIXES = (".npy", ".npz", ".safetensors")
PICKLE_SUFFIXES = (".pt", ".pth", ".pkl", ".pickle", ".ckpt", ".bin")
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
