"""Every command and public function, on a small input and on one ten times as large.

python -m benchmarks.timings PHOTOS docs/timings.csv [--only PATTERN]

Commands are whole processes, and calls are made in this one. Each of the four columns of times starts with an empty
cache, and goes down the table in order, so a later job finds what an earlier one has cached. `--only` is a regular
expression. It renews those rows of the table, and must include the jobs that make their inputs.
"""

import contextlib
import csv
import io
import os
import re
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
import tyro

import compogen
from benchmarks import classifiers
from benchmarks.commands import COMPOGEN, timed
from benchmarks.measuring import hardware, seconds_per_call
from benchmarks.timed_calls import CALLS, JOBS, SIZES, arrays
from compogen.data import import_dataset, list_images
from compogen.data.io.tables import write_table

LARGE = 10
BRIEF = 0.2  # seconds. A call that writes nothing is repeated if it takes less.
COLUMNS = "command, small", "command, large", "call, small", "call, large", "GB, small", "GB, large"
GRID = """seeds: [0]
data: {{cubes: {{world: cubes, size: {episodes}}}}}
models: {{CWM: {{preset: cwm, steps: {steps}}}}}"""


def _sizes(scale: int) -> dict[str, int]:
    return {name: scale * size for name, size in SIZES.items()}


def _lay_out(photos: Path, folder: Path, scale: int) -> None:
    """The inputs that `JOBS` name."""
    sizes, pets = _sizes(scale), list_images(photos / "pets/images")
    files = {f"photos/{one.stem.rpartition('_')[0]}/{one.name}": one for one in pets[:: len(pets) // sizes["photos"]]}
    frames = list_images(photos / "davis-2017/JPEGImages/480p/dogs-jump")[: sizes["frames"]]
    for name, file in (files | {f"frames/{one.name}": one for one in frames}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, folder / name)
    for name in "cutouts", "backgrounds":
        (folder / name).symlink_to(photos.parent / name)
    (folder / "model").symlink_to(folder.parent / "model")
    (folder / "grid.yaml").write_text(GRID.format(**sizes))


def _call(code: str, names: dict[str, Any], repeat: bool = False) -> float:
    compiled, started = compile(code, "<call>", "exec"), time.perf_counter()
    exec(compiled, names)
    seconds = time.perf_counter() - started
    return (
        seconds_per_call(lambda: exec(compiled, names), torch.device("cpu")) if repeat and seconds < BRIEF else seconds
    )


def _column(folder: Path, scale: int, as_commands: bool, only: str) -> dict[tuple[str, str], dict[str, float]]:
    size, sizes, found = "small" if scale == 1 else "large", _sizes(scale), {}
    packages = {name: getattr(compogen, name) for name in ("data", "inversion", "metrics", "theory", "worlds")}
    names = {"compogen": compogen, "np": np, "torch": torch} | packages | arrays(scale)
    rows = [*JOBS.items(), *(("", call) for call in CALLS)]
    for command, call in (row for row in rows if re.search(only, " ".join(row)) and row[not as_commands]):
        if as_commands:
            measured = timed(*COMPOGEN, *command.format(**sizes).split(), cache=folder / "cache")
            cells = {f"command, {size}": measured.seconds, f"GB, {size}": (measured.memory or 0) / 1e9}
        else:
            with contextlib.redirect_stdout(io.StringIO()):
                cells = {f"call, {size}": _call(call.format(**sizes), names, repeat=not command)}
        print(command or call, {name: round(value, 3) for name, value in cells.items()}, flush=True)
        found[command, call] = cells
    return found


def main(photos: Path, table: Path, /, only: str = "") -> None:
    photos, table = photos.resolve(), table.resolve()
    rows: dict[tuple[str, str], dict[str, float]] = {}
    if only and table.exists():
        for row in csv.DictReader(table.read_text().splitlines()):
            rows[row["command"], row["call"]] = {name: float(row[name]) for name in COLUMNS if row[name]}
    print(hardware(torch.device("cpu")), flush=True)
    with tempfile.TemporaryDirectory() as temporary, mock.patch.dict(os.environ, COMPOGEN_CACHE=temporary):
        root = Path(temporary)
        _lay_out(photos, root / "fitting", LARGE)
        fitting = import_dataset(root / "fitting/photos", root / "fitting/data")
        classifiers.fit(fitting.path, root / "model", base="microsoft/resnet-18")
        for scale, as_commands in (1, True), (1, False), (LARGE, True), (LARGE, False):
            _lay_out(photos, folder := root / f"{scale}-{as_commands}", scale)
            os.environ["COMPOGEN_CACHE"] = str(folder / "cache")
            with contextlib.chdir(folder):
                for job, cells in _column(folder, scale, as_commands, only).items():
                    rows.setdefault(job, {}).update(cells)
            lines = ([*job, *(f"{row[one]:.3g}" if one in row else "" for one in COLUMNS)] for job, row in rows.items())
            write_table(table, ["command", "call", *COLUMNS], lines)


if __name__ == "__main__":
    tyro.cli(main)
