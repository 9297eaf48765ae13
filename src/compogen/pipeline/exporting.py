"""Slots and masks as arrays."""

from contextlib import ExitStack
from itertools import chain
from pathlib import Path

from compogen.data.store.content import warn_of_damage
from compogen.data.store.dataset import Dataset
from compogen.data.store.sampling import chosen_episodes, frames_of
from compogen.interfaces.model import Model
from compogen.support.files import new_folder
from compogen.support.growing_array import GrowingArray
from compogen.support.progress import progress


def export_arrays(model: Model, dataset: Dataset, out: Path, split: str | None, search: bool) -> None:
    frames = frames_of(dataset, chosen_episodes(dataset, split))
    with new_folder(out) as folder, ExitStack() as files, progress("exporting", len(frames)) as advance:
        warn_of_damage(dataset)
        arrays: dict[str, GrowingArray] = {}
        for batch in chain([{"indices": frames}], model.arrays(dataset, frames, search)):
            for name, rows in batch.items():
                if name not in arrays:
                    arrays[name] = GrowingArray(files.enter_context((folder / f"{name}.npy").open("wb")), rows)
                arrays[name].append(rows)
            advance(len(batch.get("slots", ())))
        for array in arrays.values():
            array.finish()
