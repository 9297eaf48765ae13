"""Clips of consecutive frames, read from a stored dataset as they are needed."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from compogen.data.store.dataset import Dataset
from compogen.training.batches import Batches, Rows
from compogen.training.frames import frame_tensor

MOST_FRAMES = 500


class Clips(NamedTuple):
    frames: Tensor  # [clip, time, channel, H, W], in [0, 1]
    actions: Tensor  # [clip, time - 1, ...]; [clip, time - 1, 0] where the data has none
    starts: Tensor  # [clip], the index of each first frame in the dataset


def read_clips(
    dataset: Dataset, starts: np.ndarray, length: int, resolution: tuple[int, int], device: torch.device
) -> Clips:
    indices = starts[:, None] + np.arange(length)
    if dataset.actions is None:
        actions = torch.empty(len(starts), length - 1, 0)
    else:
        actions = torch.from_numpy(dataset.actions[indices[:, :-1]])
    frames = frame_tensor(dataset.frames[indices], resolution, device)
    return Clips(frames, actions.to(device), torch.from_numpy(starts).to(device))


def episode_lengths(dataset: Dataset, split: str) -> np.ndarray:
    return np.diff(dataset.offsets)[dataset.splits[split]]


def clip_starts(dataset: Dataset, split: str | np.ndarray, length: int, stride: int = 1) -> np.ndarray:
    """The first frames of the clips in a split, or in some episodes: each one's first clip, then its second, and on."""
    episodes = dataset.splits[split] if isinstance(split, str) else split
    counts = np.maximum(0, (np.diff(dataset.offsets)[episodes] - length) // stride + 1)
    place = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
    starts = np.repeat(dataset.offsets[episodes], counts) + stride * place
    return starts[np.argsort(place, kind="stable")]


def sample_frames(dataset: Dataset, split: str, most: int = MOST_FRAMES, length: int = 1) -> np.ndarray:
    """The same random frames every time. Each starts a clip of that length."""
    return np.random.default_rng(0).permutation(clip_starts(dataset, split, length))[:most]


def window_batches(
    dataset: Dataset, length: int, count: int, resolution: tuple[int, int], device: torch.device
) -> Batches[Clips]:
    """Random batches of `count` training clips.

    A window of T frames gives T - 1 transitions for T encodings, where separate transitions would take 2(T - 1).
    """

    def assemble(_: Tensor, starts: Tensor, frames: Tensor, actions: Tensor | None = None) -> Clips:
        taken = torch.empty(len(starts), length - 1, 0, device=device) if actions is None else actions
        return Clips(frame_tensor(frames, resolution, device), taken, starts)

    starts = clip_starts(dataset, "train", length)
    arrays = [Rows(starts, device), Rows(dataset.frames, device, starts, length)]
    if dataset.actions is not None:
        arrays.append(Rows(dataset.actions, device, starts, length - 1))
    return Batches(arrays, count, assemble)
