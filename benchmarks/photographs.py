"""The figures on photographs that are not rows of a run.

python -m benchmarks.photographs flags RUN DATA ...   the share that `predict` flags, of noise and of those images
python -m benchmarks.photographs learn DATA           the time of `learn` with an empty cache
"""

import os
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
import tyro

import compogen
from benchmarks.measuring import hardware, peak_memory
from compogen.backbones.patches import BACKBONE
from compogen.data import Dataset
from compogen.interfaces.pictures import Examples
from compogen.support.devices import choose_device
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


def learn(data: Path, /, backbone: str = BACKBONE, device: str = "auto") -> None:
    with tempfile.TemporaryDirectory() as out, mock.patch.dict(os.environ, COMPOGEN_CACHE=out):
        started = time.perf_counter()
        rows = compogen.learn(data, Path(out, "run"), settings={"backbone": backbone}, device=device)
        print(f"learn: {time.perf_counter() - started:.1f} s, {_machine(device)}")
    for row in rows:
        if row["metric"] in ("mbo", "accuracy"):
            print(f"{row['method']}, {row['split']}: {row['metric']} {row['value']:.3f}")


def _machine(name: str) -> str:
    device = choose_device(name)
    return f"peak {(peak_memory(device) or 0) / 1e9:.1f} GB, on {hardware(device)}"


if __name__ == "__main__":
    keep_freed_memory()  # as the command line does
    tyro.extras.subcommand_cli_from_dict({command.__name__: command for command in (flags, learn)})
