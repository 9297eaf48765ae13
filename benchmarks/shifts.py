"""The repair on photographs whose test images differ from train, with nothing planted.

python -m benchmarks.shifts PHOTOS OUT [--sets actions crossed] [--seeds 0 1 2] [--base NAME] [--no-baselines]

The defaults were chosen on the even-numbered test images, so the odd ones are scored apart. Each seed of `waterbirds`
has its own half of the training images.
"""

import csv
import resource
import shutil
import time
from pathlib import Path

import numpy as np
import torch
import tyro

import compogen
from benchmarks.classifiers import BASE, fit
from compogen.auditing.classifiers.labelled import Labelled
from compogen.auditing.classifiers.viewer import logits_of
from compogen.auditing.models.opening import open_classifier
from compogen.data import Dataset, import_dataset
from compogen.runs.classifier_record import WORST_GROUP
from compogen.support.memory import keep_freed_memory

SETS = {
    "actions": "actions",
    "crossed": "office/crossed",
    "catalogue": "office/catalogue",
    "waterbirds": "waterbirds/majority-only.csv",
}


def halved(table: Path, out: Path, seed: int) -> Path:
    rows, rng = list(csv.DictReader(table.read_text().splitlines())), np.random.default_rng(seed)
    shutil.copytree(table.parent, out / "photos", dirs_exist_ok=True, copy_function=shutil.copyfile)
    with (half := out / "photos/half.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(row for row in rows if row["split"] != "0" or rng.random() < 0.5)
    return half


def _on_odd_images(model: Path, dataset: Dataset) -> str:
    data, classifier = Labelled(dataset, len(dataset)), open_classifier(model, dataset, torch.device("cpu"))
    test = np.sort(data.test)
    hits = (logits_of(classifier, None, data.dataset.picture, test).argmax(dim=1).numpy() == data.classes[test])[1::2]
    groups = (data.classes * len(dataset) + data.backgrounds)[test[1::2]]
    return f"{hits.mean():.3f} (worst group {min(hits[groups == one].mean() for one in set(groups)):.3f})"


def main(
    photos: Path,
    out: Path,
    /,
    sets: tuple[str, ...] = tuple(SETS),
    seeds: tuple[int, ...] = (0, 1, 2),
    base: str = BASE,
    baselines: bool = True,
) -> None:
    for name, seed in ((name, seed) for seed in seeds for name in sets):
        source, folder = photos / SETS[name], out / (f"{name}-{seed}" if name == "waterbirds" else name)
        if not (data := folder / "data").exists():
            import_dataset(halved(source, folder, seed) if name == "waterbirds" else source, data)
        if not (model := folder / Path(base).name).exists():
            fit(data, model, base=base)
        settings = {"baselines": baselines, "backgrounds": photos / "coco/train2017" if name == "catalogue" else None}
        start, run = time.monotonic(), folder / f"repair-{model.name}-{seed}"
        done = compogen.repair(model, data, run, seed=seed, settings=settings)
        cost = f"{time.monotonic() - start:.0f} s, {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GB"
        metric = WORST_GROUP if name == "waterbirds" else "accuracy"
        found = (one for one in done.scores if (one.split, one.metric) == ("test", metric))
        odd = " to ".join(_on_odd_images(one, Dataset(data)) for one in (model, run / "model"))
        scores = ", ".join(f"{one.method} {one.value:.3f}" for one in found)
        print(f"{name}, seed {seed}: {scores}; odd images {odd}; {cost}. {done.verdict}")
        seen = (one for one in done.scores if (one.split, one.metric) == ("id", "accuracy"))
        print(f"  Seen groups: {', '.join(f'{one.method} {one.value:.3f}' for one in seen)}. {done.choice}", flush=True)


if __name__ == "__main__":
    keep_freed_memory()  # as the command line does
    tyro.cli(main)
