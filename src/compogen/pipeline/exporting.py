"""Saves the codes of a run as arrays, or compares them with those of another (Saanum et al., section 5.1)."""

from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import torch

from compogen.data.store.dataset import Dataset, refuse_damage
from compogen.data.store.sampling import chosen_episodes, frames_of
from compogen.interfaces.model import Model
from compogen.metrics.similarity import cka, rsa
from compogen.support.errors import CompogenError
from compogen.support.files import new_folder
from compogen.support.growing_array import GrowingArray
from compogen.support.progress import progress
from compogen.training.clips import sample_frames


def export_arrays(model: Model, dataset: Dataset, out: Path, split: str | None, search: bool) -> None:
    frames = frames_of(dataset, chosen_episodes(dataset, split))
    with new_folder(out) as folder, ExitStack() as files, progress("exporting", len(frames)) as advance:
        refuse_damage(dataset)
        arrays: dict[str, GrowingArray] = {}
        for batch in chain([{"indices": frames}], model.arrays(dataset, frames, search)):
            for name, rows in batch.items():
                if name not in arrays:
                    arrays[name] = GrowingArray(files.enter_context((folder / f"{name}.npy").open("wb")), rows)
                arrays[name].append(rows)
            advance(len(batch.get("slots", ())))
        for array in arrays.values():
            array.finish()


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
