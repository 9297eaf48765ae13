"""The jobs on photographs on one device, each with an empty cache. `make gpu` runs it after the CUDA tests.

python -m benchmarks.card PHOTOS [--jobs segment training audit repair] [--device auto]
"""

import itertools
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Literal, get_args
from unittest import mock

import tyro

import compogen
from benchmarks import classifiers
from benchmarks.bench import Bench
from benchmarks.measuring import hardware, peak_memory
from compogen.data import list_images
from compogen.pipeline.segmenting import segmentations
from compogen.support.devices import choose_device
from compogen.support.memory import keep_freed_memory

Job = Literal["segment", "training", "audit", "repair"]
Work = Callable[[Path], str]  # does the timed part in a new folder, and describes its result
SEGMENTED = 3200
TRAINING = {"rounds": 1, "scenes": 200, "steps": 200}


def segment(bench: Bench) -> Work:
    """From file to file. COCO's photographs are repeated, with no folder for resuming that would know them again."""
    files = list_images(bench.photos / "coco" / "val2017")

    def work(out: Path, count: int = SEGMENTED) -> str:
        sources, started = list(itertools.islice(itertools.cycle(files), count)), time.perf_counter()
        with mock.patch("compogen.segmentation.encoder.SceneEncoder.masks_key", lambda *_: os.urandom(16).hex()):
            done = sum(1 for _ in segmentations(sources, out, device=str(bench.device)))
        return f"{done:,} photographs, {done / (time.perf_counter() - started):.0f} a second"

    work(bench.new_folder() / "warm", len(files))
    return work


def training(bench: Bench) -> Work:
    def work(out: Path) -> str:
        compogen.train_segmenter(files := bench.photos / "coco/train2017", out, settings=TRAINING, device=device)
        return f"{len(list_images(files))} photographs, {TRAINING}"

    device = str(bench.device)
    return work


def _fitted(bench: Bench) -> tuple[Path, Path]:
    data, model = bench.imported("office/crossed").path, bench.folder / "classifier"
    if not model.exists():
        classifiers.fit(data, model)
    return model, data


def audit(bench: Bench) -> Work:
    given = _fitted(bench)
    return lambda out: compogen.audit(*given, out, device=str(bench.device))[0].verdict


def repair(bench: Bench) -> Work:
    given = _fitted(bench)
    return lambda out: compogen.repair(*given, out, settings={"baselines": False}, device=str(bench.device)).verdict


def main(photos: Path, /, jobs: tuple[Job, ...] = get_args(Job), device: str = "auto") -> None:
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, COMPOGEN_CACHE=folder):
        bench = Bench(choose_device(device), Path(folder), photos=photos)
        print(hardware(bench.device), flush=True)
        for job in (one for one in (segment, training, audit, repair) if one.__name__ in jobs):
            work, os.environ["COMPOGEN_CACHE"] = job(bench), str(bench.new_folder())
            started, result = time.perf_counter(), work(bench.new_folder() / "out")
            cost = f"{time.perf_counter() - started:.1f} s, {(peak_memory(bench.device) or 0) / 1e9:.1f} GB so far"
            print(f"{job.__name__}: {cost}. {result}", flush=True)


if __name__ == "__main__":
    keep_freed_memory()  # as the command line does
    tyro.cli(main)
