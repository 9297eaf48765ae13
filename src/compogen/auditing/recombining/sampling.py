"""Chooses pictures evenly from the classes."""

import numpy as np

from compogen.data.store.dataset import Dataset


def kinds_of(dataset: Dataset) -> np.ndarray:
    """A class for each picture, by which draws are balanced. Where a picture has several or none, all are of one."""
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
