"""Chooses among a dataset's episodes, and shows them without their padding."""

from dataclasses import replace

import numpy as np
from PIL import Image

from compogen.data.io.images import unpadded_place
from compogen.data.store.annotations import Annotation
from compogen.data.store.dataset import SPLITS, Dataset
from compogen.support.errors import CompogenError, unknown_name

MOST_VALIDATED = 500


def sample(indices: np.ndarray, most: int) -> np.ndarray:
    """All of them, or the same random `most` every time."""
    return indices if len(indices) <= most else np.sort(np.random.default_rng(0).permutation(indices)[:most])


def frames_of(dataset: Dataset, episodes: np.ndarray) -> np.ndarray:
    """The indices of their frames, which for still images are the same."""
    lengths = np.diff(dataset.offsets)[episodes]
    return np.repeat(dataset.offsets[episodes] - (lengths.cumsum() - lengths), lengths) + np.arange(lengths.sum())


def split_frames(dataset: Dataset, split: str) -> np.ndarray:
    return frames_of(dataset, np.sort(dataset.splits[split]) if dataset.is_video else dataset.splits[split])


def validation_frames(dataset: Dataset) -> np.ndarray:
    return sample(split_frames(dataset, "val" if len(dataset.splits["val"]) else "train"), MOST_VALIDATED)


def chosen_episodes(dataset: Dataset, split: str | None) -> np.ndarray:
    if split is not None and split not in SPLITS:
        raise unknown_name("split", split, SPLITS)
    episodes = np.arange(len(dataset)) if split is None else dataset.splits[split]
    if not len(episodes):
        raise CompogenError(f"The split {split!r} of {dataset.path} is empty. Choose another.")
    return episodes


def kinds_of(dataset: Dataset) -> np.ndarray:
    """A class for each image, by which draws are balanced. Where an image has several or none, all are of one."""
    labels = dataset.labels
    if labels is None or ((labels.objects >= 0).sum(axis=1) != 1).any():
        return np.zeros(len(dataset), dtype=np.int64)
    return labels.objects.max(axis=1).astype(np.int64)


def even_sample(indices: np.ndarray, classes: np.ndarray, most: int) -> np.ndarray:
    """As evenly from each class as they allow, and always the same. A larger sample holds every smaller one."""
    shuffled = np.random.default_rng(0).permutation(indices)
    turns = np.empty(len(shuffled), dtype=np.int64)
    for kind in np.unique(classes[shuffled]):
        members = classes[shuffled] == kind
        turns[members] = np.arange(members.sum())
    return np.sort(shuffled[np.argsort(turns, kind="stable")[:most]])


class _Unpadded(Dataset):
    def __init__(self, dataset: Dataset) -> None:
        vars(self).update(vars(dataset))
        for_caches = f"{dataset.manifest['content_hash']} unpadded"
        self.manifest = dataset.manifest | {"content_hash": for_caches}

    def picture(self, index: int) -> Image.Image:
        return Image.fromarray(np.array(self.frames[index][unpadded_place(self.frames[index])]))

    def annotation(self, index: int) -> Annotation | None:
        if (whole := super().annotation(index)) is None:
            return None
        inside = ..., *unpadded_place(self.frames[index])
        return replace(whole, instances=whole.instances[inside], crowd=whole.crowd[inside], void=whole.void[inside])


def unpadded(dataset: Dataset) -> Dataset:
    """The data with small images in their own shapes. An import fits those of several sizes into one grey square."""
    height, width, channels = dataset.frames.shape[1:]
    is_fitted = "imported" in dataset.manifest["provenance"] and (height, channels) == (width, 3)
    return _Unpadded(dataset) if is_fitted and dataset.photos is None and dataset.annotations is None else dataset
