"""The jobs on photographs on one device, each with an empty cache. `make gpu` runs it after the CUDA tests.

python -m benchmarks.card PHOTOS [--jobs segment launched training audit repair] [--device auto]
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal, get_args
from unittest import mock

import numpy as np
import torch
import tyro
from PIL import Image

import compogen
from benchmarks import classifiers
from benchmarks.bench import Bench
from benchmarks.commands import timed
from benchmarks.measuring import hardware, peak_memory
from compogen.data import list_images
from compogen.data.io.pictures import as_image
from compogen.support.devices import choose_device
from compogen.support.memory import keep_freed_memory

Job = Literal["segment", "launched", "training", "audit", "repair"]
Work = Callable[[Path], str]  # does the timed part in a new folder, and describes its result
SEGMENTED, SEGMENTED_BY_EACH = 3200, 1000
PROCESS_MEMORY = 7 * 2**30  # on the card
TRAINING = {"rounds": 1, "scenes": 200, "steps": 200}


def _segmenting(bench: Bench, count: int, *launcher: str) -> Work:
    """The whole command on COCO's photographs. Each repeat is shifted, or the command would know it again."""
    pictures = [np.array(as_image(file)) for file in list_images(bench.photos / "coco" / "val2017")]
    folder = bench.new_folder()

    def save(number: int) -> None:
        shift, place = divmod(number, len(pictures))
        Image.fromarray(np.roll(pictures[place], shift, axis=1)).save(folder / f"{number}.jpg", quality=90)

    def work(out: Path) -> str:
        arguments = "segment", folder, "--out", out, "--kind", "images", "--device", bench.device.type
        timed(sys.executable, *launcher, "-m", "compogen", *arguments)
        written = [file.stat().st_mtime for file in out.glob("*.png")]
        return f"{len(written):,} photographs, {len(written) / np.ptp(written):.0f} a second after the first mask"

    with ThreadPoolExecutor() as pool:
        list(pool.map(save, range(count)))
    return work


def segment(bench: Bench) -> Work:
    return _segmenting(bench, SEGMENTED)


def launched(bench: Bench) -> Work:
    """A process for each core, as far as the one card has room."""
    count = os.cpu_count() or 1
    if bench.device.type == "cuda":
        count = min(count, torch.cuda.get_device_properties(bench.device).total_memory // PROCESS_MEMORY)
    launcher = f"-m accelerate.commands.launch --multi_gpu --num_processes {count}" if count > 1 else ""
    return _segmenting(bench, max(1, count) * SEGMENTED_BY_EACH, *launcher.split())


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
        for job in (one for one in (segment, launched, training, audit, repair) if one.__name__ in jobs):
            work, os.environ["COMPOGEN_CACHE"] = job(bench), str(bench.new_folder())
            started, result = time.perf_counter(), work(bench.new_folder() / "out")
            seconds, memory = time.perf_counter() - started, peak_memory(bench.device) or 0
            cost = f"{seconds:.1f} s, {memory / 1e9:.1f} GB so far in this process"
            print(f"{job.__name__}: {cost}. {result}", flush=True)


if __name__ == "__main__":
    keep_freed_memory()  # as the command line does
    tyro.cli(main)
