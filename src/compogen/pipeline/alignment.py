"""How far the codes of two runs agree (Saanum et al., section 5.1)."""

from dataclasses import dataclass

import torch

from compogen.data.store.dataset import Dataset
from compogen.interfaces.model import Model
from compogen.metrics.similarity import cka, rsa
from compogen.support.errors import CompogenError
from compogen.training.clips import sample_frames

MOST_FRAMES = 1000
FRAMES_AT_ONCE = 100


@dataclass(frozen=True)
class Alignment:
    rsa: float
    cka: float
    frames: int


def align_models(first: Model, second: Model, dataset: Dataset) -> Alignment:
    indices = sample_frames(dataset, "id", MOST_FRAMES)
    if len(indices) < 3:
        raise CompogenError(f"Alignment needs 3 held-out frames, and {dataset.path} has {len(indices)}. Use --data.")
    parts = [indices[start : start + FRAMES_AT_ONCE] for start in range(0, len(indices), FRAMES_AT_ONCE)]
    one, other = (torch.cat([model.codes(dataset, part) for part in parts]) for model in (first, second))
    return Alignment(rsa(one, other), cka(one, other), len(indices))
