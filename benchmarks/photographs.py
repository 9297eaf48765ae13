"""The figures on photographs that are not rows of a run.

python -m benchmarks.photographs flags RUN DATA ...   the share that `predict` flags, of noise and of those images
python -m benchmarks.photographs learn SOURCE         the accuracy after `learn`, by seed
"""

import tempfile
from pathlib import Path

import numpy as np
import tyro

import compogen
from benchmarks.shifts import halved
from compogen.data import Dataset, import_dataset
from compogen.interfaces.pictures import Examples
from compogen.runs.classifier_record import WORST_GROUP
from compogen.support.memory import keep_freed_memory


def _test_images(dataset: Dataset, most: int | None = None) -> np.ndarray:
    indices = np.concatenate([dataset.splits["id"], dataset.splits["ood"]])
    return np.sort(np.random.default_rng(0).permutation(indices)[:most])


def flags(run: Path, data: list[Path], /, most: int = 100) -> None:
    model = compogen.load(run)
    sets = {"noise": np.random.default_rng(0).integers(0, 256, (20, 224, 224, 3), dtype=np.uint8)}
    for dataset in map(Dataset, data):
        sets[str(dataset.path)] = Examples(dataset, _test_images(dataset, most))
    for name, pictures in sets.items():
        print(f"{name}: {sum(one.unexplained for one in model.predict(pictures, search=False))} of {len(pictures)}")


def learn(source: Path, /, seeds: tuple[int, ...] = (0, 1, 2), half: bool = False) -> None:
    """With `half`, the source is a table of Waterbirds, and each seed has its own half of the training images."""
    for seed in seeds:
        with tempfile.TemporaryDirectory() as out:
            data = import_dataset(halved(source, Path(out), seed) if half else source, Path(out, "data"))
            rows = compogen.learn(data, Path(out, "run"), seed=seed)
        for split, metric in ("id", "accuracy"), ("test", "accuracy"), ("test", WORST_GROUP):
            scores = [one for one in rows if (one["split"], one["metric"]) == (split, metric)]
            print(f"seed {seed}, {split} {metric}:", ", ".join(f"{one['method']} {one['value']:.3f}" for one in scores))


if __name__ == "__main__":
    keep_freed_memory()  # as the command line does
    tyro.extras.subcommand_cli_from_dict({command.__name__: command for command in (flags, learn)})
