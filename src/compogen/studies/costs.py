"""The compute behind each method on small images: processor time on a CPU, and clock time on other devices."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from compogen.data.splits.scorable import scorable
from compogen.data.store.dataset import Dataset, sample
from compogen.pipeline.opening import ModelRun
from compogen.pipeline.scoring.measures import scored_images
from compogen.runs.folder import Row
from compogen.support.devices import choose_device
from compogen.support.files import read_json, write_json

LEDGER = ".seconds.json"  # hidden, so that a run may still begin in its folder
TIMED_IMAGES = 32


def _now(device: str) -> float:
    return time.process_time() if choose_device(device).type == "cpu" else time.perf_counter()


def _ledger(run: Path) -> dict[str, float | None]:
    return read_json(run / LEDGER) if (run / LEDGER).exists() else {}


@contextmanager
def timed(run: Path, stage: str, device: str) -> Iterator[None]:
    """Add the time taken to the stage's total. A process that is killed leaves the total unknown, and not too low."""
    if (run / f"{stage}.safetensors").exists():
        yield
        return
    ledger, started = _ledger(run), _now(device)
    before = ledger.get(stage, 0.0)
    run.mkdir(parents=True, exist_ok=True)
    write_json(run / LEDGER, ledger | {stage: None})
    try:
        yield
    finally:
        if before is not None:
            write_json(run / LEDGER, ledger | {stage: before + _now(device) - started})


def cost_rows(path: Path, trained: Path, dataset: Dataset, rows: list[Row], device: str) -> list[Row]:
    """`seconds/image` and `seconds/training` for each method in `rows`, on the hardest split that was scored."""
    run = ModelRun(path)
    if run.family.sees != "small images" or not rows:
        return []
    dataset = scorable(dataset)
    *_, (split, scored) = scored_images(dataset, run.config.test_images).items()
    ledger = _ledger(path) | {"train": _ledger(trained).get("train")}
    asked, costs = {(row["method"], row["variant"]) for row in rows}, []
    for method in run.methods(published=True):
        if (method.name, method.variant) not in asked:
            continue
        model = run.load(method.stage, choose_device(device))
        images = model.frames(dataset, sample(scored, TIMED_IMAGES))
        first = next(iter(images.parts(1)))
        model.infer(images.inputs(first), images[first], method.search).cpu()  # a first call pays for imports
        started = _now(device)
        for part in images.parts(model.batch):
            model.infer(images.inputs(part), images[part], method.search).cpu()
        seconds = (_now(device) - started) / len(images)
        shared = {"method": method.name, "variant": method.variant, "split": split, "device": model.device.type}
        costs.append(shared | {"metric": "seconds/image", "value": seconds, "n": len(images)})
        stages = [ledger.get(stage) for stage in {"train", method.stage}]
        if None not in stages:
            costs.append(shared | {"metric": "seconds/training", "value": sum(filter(None, stages)), "n": 1})
    return costs
