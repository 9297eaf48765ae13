"""Which of a split's images are used, where all of them would be too many."""

import numpy as np

from compogen.data.dataset import Dataset

# Readouts and replay hold latents in memory, so beyond this they use a sample of `train`.
MOST_ENCODED = 30_000
MOST_VALIDATED = 500


def sample(indices: np.ndarray, most: int) -> np.ndarray:
    """All of them, or the same random `most` every time."""
    return indices if len(indices) <= most else np.sort(np.random.default_rng(0).permutation(indices)[:most])


def validation_indices(dataset: Dataset) -> np.ndarray:
    return sample(dataset.splits["val" if len(dataset.splits["val"]) else "train"], MOST_VALIDATED)
