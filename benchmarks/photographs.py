"""The figures on photographs that are not rows of a run.

python -m benchmarks.photographs flags RUN DATA ...   the share that `predict` flags, of noise and of those images
python -m benchmarks.photographs speed FOLDER         photographs a second in `segment`, from file to file
python -m benchmarks.photographs learn DATA           the time of `learn` with an empty cache
"""

import itertools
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
from compogen.data import Dataset, list_images
from compogen.interfaces.pictures import Examples
from compogen.pipeline.segmenting import segmentations
from compogen.runs.segmentation_config import SLOTS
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


def speed(folder: Path, /, count: int = 8000, backbone: str = BACKBONE, device: str = "auto") -> None:
    """The folder's pictures are repeated up to `count`. A run on each of them once comes first, and is not timed."""
    files = list_images(folder)[:count]
    for sources in files, list(itertools.islice(itertools.cycle(files), count)):
        with tempfile.TemporaryDirectory() as out:
            started = time.perf_counter()
            found = segmentations(sources, Path(out, "masks"), SLOTS, False, False, backbone, device)
            done, seconds = sum(1 for _ in found), time.perf_counter() - started
    print(f"segment: {done / seconds:.1f} photographs a second ({done} in {seconds:.1f} s), {_machine(device)}")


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
    tyro.extras.subcommand_cli_from_dict({command.__name__: command for command in (flags, speed, learn)})
