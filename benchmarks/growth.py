"""How costs grow with ten times the data, and two costs that should be negligible."""

import csv
import io
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from PIL import Image

import compogen
from benchmarks import cswm
from benchmarks.bench import Bench, Training
from benchmarks.commands import COMPOGEN, timed
from benchmarks.measuring import Measured, clock, measure
from compogen.data import Dataset, import_dataset, list_images
from compogen.training.capture import Graph

SCENES, SIDE = 600, 64
PHOTOGRAPHS = 40
# Every test image is scored, and the costs that do not depend on the data are cut so as not to hide those that do.
SETTINGS = "--steps 25 --resolution 32 --readout_steps 10 --test_images 1000000 --theory_images 0 --search.steps 1"


class Check(NamedTuple):
    name: str
    value: float | None
    limit: float
    note: str


def _write_files(scenes: Dataset, folder: Path, copies: int) -> Path:
    labels = scenes.labels
    rows = [["filename", *(f"object{place + 1}" for place in range(labels.objects.shape[1])), "background"]]
    for index, frame in enumerate(scenes.frames):
        names = [labels.object_names[number] if number >= 0 else "" for number in labels.objects[index]]
        Image.fromarray(frame).save(picture := io.BytesIO(), "png", compress_level=1)
        for copy in range(copies):
            (folder / f"{index}-{copy}.png").write_bytes(picture.getvalue())
            rows.append([f"{index}-{copy}.png", *names, labels.background_names[labels.background[index]]])
    with (folder / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return folder


def _costs(bench: Bench, copies: int) -> tuple[float, int, float]:
    """Seconds to import, bytes to train, and seconds to evaluate."""
    files = _write_files(bench.data("creatures", SCENES, SIDE), bench.new_folder(), copies)
    data, run = bench.new_folder() / "data", bench.new_folder()
    started = time.perf_counter()
    import_dataset(files, data)
    importing = time.perf_counter() - started
    memory = timed(
        *COMPOGEN, "train", "layered", "--data", data, "--out", run, "--device", bench.device, *SETTINGS.split()
    ).memory
    started = clock(bench.device)
    compogen.evaluate(run, device=str(bench.device))
    return importing, memory, clock(bench.device) - started


def _loading(name: str, training: Training, bench: Bench) -> Check:
    graph = Graph(bench.device, "loading")
    loading = measure(lambda: graph.run(training.batches), bench.device).seconds
    step = measure(training.stepper(), bench.device).seconds
    return Check(
        f"loading's share of a step, {name}", loading / step, 0.05, f"{1e3 * loading:.2f} of {1e3 * step:.2f} ms"
    )


def _help_seconds() -> float:
    started = time.perf_counter()
    subprocess.run([*COMPOGEN, "--help"], stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - started


def checks(bench: Bench) -> Iterator[Check]:
    yield Check("seconds for --help", sorted(_help_seconds() for _ in range(5))[2], 0.5, "median of 5")
    yield _loading("images", bench.training("layered", bench.data("creatures", SCENES)), bench)
    yield _loading("videos", bench.training("cwm", bench.data("cubes", cswm.EPISODES)), bench)
    small, large = _costs(bench, 1), _costs(bench, 10)
    kinds = ("import time", 12, 1, "s"), ("training's private memory", 1.1, 1e9, "GB"), ("evaluation time", 12, 1, "s")
    for (name, limit, unit, symbol), one, ten in zip(kinds, small, large, strict=True):
        note = f"{one / unit:.2f} {symbol} for {SCENES:,} images, {ten / unit:.2f} {symbol} for {10 * SCENES:,}"
        yield Check(f"growth of {name}", ten / one if one else None, limit, note)


def _photo_costs(bench: Bench, copies: int) -> dict[str, Measured]:
    """Each copy is cropped otherwise, so that the cache holds none of them."""
    files, data = bench.new_folder(), bench.new_folder()
    for file in list_images(bench.photos / "coco" / "train2017")[:PHOTOGRAPHS]:
        picture = Image.open(file).convert("RGB")
        for copy in range(copies):
            picture.crop((copy, 0, picture.width + copy - 10, picture.height)).save(files / f"{copy}-{file.name}")
    commands = {"import": ("data", "import", files, "--out", data, "--kind", "images")}
    for name, source in {"learn": [data], "segment": [files, "--kind", "images"]}.items():
        commands[name] = name, *source, "--out", bench.new_folder(), "--device", bench.device
    return {name: timed(*COMPOGEN, *command) for name, command in commands.items()}


def photo_checks(bench: Bench) -> Iterator[Check]:
    small, large = _photo_costs(bench, 1), _photo_costs(bench, 10)
    for name, one in small.items():
        ten, counts = large[name], f"for {PHOTOGRAPHS} and {10 * PHOTOGRAPHS} photographs"
        yield Check(
            f"growth of {name}'s time",
            ten.seconds / one.seconds,
            12,
            f"{one.seconds:.0f} and {ten.seconds:.0f} s {counts}",
        )
        if one.memory and ten.memory:
            note = f"{one.memory / 1e9:.2f} and {ten.memory / 1e9:.2f} GB"
            yield Check(f"growth of {name}'s private memory", ten.memory / one.memory, 1.2, note)
