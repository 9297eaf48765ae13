"""Runs the tracker over a clip once, and keeps what it found in little room."""

import zlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch

from compogen.data.store.annotations import Size
from compogen.interfaces.footage import Followed
from compogen.interfaces.forecasts import Sighting, TrackTable
from compogen.support.cache import Tensors
from compogen.tracking.tracker import TrackedFrame

COLUMNS = "frames", *Sighting._fields


class _PackedMasks(Sequence[np.ndarray]):
    def __init__(self, content: np.ndarray, lengths: np.ndarray, size: Size) -> None:
        self._parts, self._size = np.split(content, lengths.cumsum()[:-1]), size

    def __len__(self) -> int:
        return len(self._parts)

    def __getitem__(self, frame: Any) -> Any:
        return np.frombuffer(zlib.decompress(self._parts[frame]), np.uint8).reshape(self._size)


def sighting(frame: TrackedFrame) -> Sighting:
    return Sighting(frame.numbers, frame.slots, np.hstack([frame.centres, frame.boxes[:, 2:]]).astype(np.float32))


def packed(tracked: Iterable[TrackedFrame]) -> Tensors:
    found, looks, masks = [], [], []
    for frame in tracked:
        found.append(sighting(frame))
        looks.append(frame.features.astype(np.float16))
        masks.append(zlib.compress(frame.labels.astype(np.uint8).tobytes(), 1))
    tracks = TrackTable.of(frame.labels.shape, found)
    arrays = {name: getattr(tracks, name) for name in ("size", *COLUMNS)} | {
        "looks": np.concatenate(looks),
        "masks": np.frombuffer(b"".join(masks), np.uint8),
        "mask_lengths": [len(mask) for mask in masks],
    }
    return {name: torch.from_numpy(np.array(values)) for name, values in arrays.items()}


def unpacked(frames: range, tensors: Tensors) -> Followed:
    arrays = {name: part.numpy() for name, part in tensors.items()}
    height, width = arrays["size"].tolist()
    tracks = TrackTable((height, width), len(frames), *(arrays[name] for name in COLUMNS))
    return Followed(frames, tracks, _PackedMasks(arrays["masks"], arrays["mask_lengths"], tracks.size), arrays["looks"])


def slots_in(clip: Followed, frame: int, count: int) -> np.ndarray:
    """[slot, 4 + dim]: each object's box and mean features. The background's slot and free ones hold zeros."""
    rows, slots = clip.tracks.rows(frame), np.zeros((count, 4 + clip.looks.shape[1]), np.float32)
    slots[clip.tracks.slots[rows]] = np.hstack([clip.tracks.boxes[rows], clip.looks[rows]])
    return slots
