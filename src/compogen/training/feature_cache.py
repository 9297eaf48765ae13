"""Frozen features on disk, keyed by weights and data, so that no run computes them twice."""

import zlib
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor

from compogen.backbones.pretrained import PretrainedBackbone
from compogen.data.store.dataset import Dataset
from compogen.support.cache import cache_folder, require_room
from compogen.support.devices import batch_factor
from compogen.support.files import needing_room, say_if_held
from compogen.support.progress import progress
from compogen.training.batches import Rows
from compogen.training.frames import to_tensor

TOKENS_AT_ONCE = 2048


def _mark(row: bytes) -> int:
    """Never 0, which stands for a row that was not written."""
    return zlib.crc32(row) or 1


def _is_sound(rows: BinaryIO, frame: int, length: int, mark: int) -> bool:
    rows.seek(frame * length)
    return bool(mark) and _mark(rows.read(length)) == mark


class CachedFeatures:
    """Features [frame, width, h, w] of some frames. Those missing or damaged are computed now.

    One sparse file holds a row for each frame of the dataset, and a second holds each finished row's checksum.
    """

    def __init__(
        self, backbone: PretrainedBackbone, dataset: Dataset, frames: np.ndarray, size: tuple[int, int] | None = None
    ) -> None:
        """With `size`, frames are first scaled to it, as a model that works at that size sees them."""
        self._size = size or dataset.resolution
        self._device = backbone.mean.device
        content = "".join(filter(str.isalnum, dataset.manifest["content_hash"]))[:16]
        folder = cache_folder() / "features" / f"{backbone.fingerprint}-{content}-{self._size[0]}x{self._size[1]}"
        rows, marks = folder / "rows.float16", folder / "checksums.uint32"
        shape = len(dataset.frames), backbone.width, *backbone.grid
        row_bytes = 2 * int(np.prod(shape[1:]))
        say_if_held(folder / "lock", folder)
        with needing_room(folder), FileLock(folder / "lock"):  # the lock makes its folder
            lengths = {marks: 4 * shape[0], rows: shape[0] * row_bytes}
            if any(not path.exists() or path.stat().st_size != length for path, length in lengths.items()):
                for path, length in lengths.items():
                    with path.open("wb") as file:
                        file.truncate(length)
            stored, asked = np.fromfile(marks, "<u4"), np.unique(frames).tolist()
            with rows.open("rb") as file:
                missing = [one for one in asked if not _is_sound(file, one, row_bytes, stored[one])]
            if missing:
                require_room(folder, len(asked) * row_bytes)
                self._compute(backbone, dataset, np.array(missing), rows, marks)
        self._rows = np.memmap(rows, np.float16, "r", shape=shape)

    @torch.no_grad()
    def _compute(
        self, backbone: PretrainedBackbone, dataset: Dataset, missing: np.ndarray, rows: Path, marks: Path
    ) -> None:
        batch = max(1, TOKENS_AT_ONCE * batch_factor(self._device) // (backbone.grid[0] * backbone.grid[1]))
        # Plain writes, since a full disk would kill a process that wrote through a memory map.
        with (
            rows.open("r+b") as row_file,
            marks.open("r+b") as mark_file,
            progress("features", len(missing)) as advance,
        ):
            for start in range(0, len(missing), batch):
                part = missing[start : start + batch]
                features = backbone(to_tensor(dataset.frames[part], self._size, self._device))
                for frame, row in zip(part.tolist(), features.half().cpu().numpy(), strict=True):
                    row_file.seek(frame * row.nbytes)
                    row_file.write(row.tobytes())
                    mark_file.seek(4 * frame)
                    mark_file.write(_mark(row.tobytes()).to_bytes(4, "little"))
                row_file.flush()
                mark_file.flush()
                advance(len(part))

    def rows(self, frames: np.ndarray) -> Rows:
        """In half precision."""
        return Rows(self._rows, self._device, frames)

    def __getitem__(self, frames: np.ndarray) -> Tensor:
        return self.rows(frames)[np.arange(len(frames))].float()
