"""The manifest's `content_hash`, which covers a dataset's arrays and class names in every format."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from compogen.data.store.dataset import Dataset
from compogen.data.store.soundness import damaged
from compogen.support.growing_array import npy_header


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


def refuse_damage(dataset: Dataset) -> None:
    if not has_its_content(dataset):
        raise damaged(dataset.path, "its arrays have changed since it was made, and `compogen verify` says which")
