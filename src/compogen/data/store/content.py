"""The manifest's `content_hash`, which covers a dataset's arrays and class names in every format."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from compogen.data.store.dataset import Dataset
from compogen.support.growing_array import npy_header
from compogen.support.progress import say

MOST_CHECKED_UNASKED = 2**31  # bytes, which take a few seconds


def content_hash(shapes: Mapping[str, list[int]], names: Mapping[str, Sequence[str]], rows: Iterable[bytes]) -> str:
    """`rows` has the SHA-256 of each array's rows, in the order of `shapes`."""
    return hashlib.sha256(json.dumps([shapes, names]).encode() + b"".join(rows)).hexdigest()


def array_files(dataset: Dataset) -> list[Path]:
    return [dataset.path / f"{Path(name).name}.npy" for name in dataset.manifest["arrays"]]


def has_its_content(dataset: Dataset) -> bool:
    """Whether every byte of the arrays is as it was written."""
    manifest, digests = dataset.manifest, []
    for path in array_files(dataset):
        array = np.lib.format.open_memmap(path, mode="r")
        header = npy_header(array.dtype.newbyteorder("<"), array.shape)
        with path.open("rb") as file:
            if file.read(len(header)) != header or path.stat().st_size != len(header) + array.nbytes:
                return False
            digests.append(hashlib.file_digest(file, "sha256").digest())
    return bool(content_hash(manifest["arrays"], manifest["names"], digests) == manifest["content_hash"])


def warn_of_damage(dataset: Dataset) -> None:
    """Not a refusal, since one wrong pixel in the only copy should not end all work with it."""
    size = sum(path.stat().st_size for path in array_files(dataset))
    if size <= MOST_CHECKED_UNASKED and not has_its_content(dataset):
        say(f"Warning: {dataset.path} is damaged, or was changed after it was made. See `compogen verify`.")
