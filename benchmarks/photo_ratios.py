"""Commands on photographs, beside what a user would otherwise run."""

import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import compogen
from benchmarks import classifiers
from benchmarks.bench import Bench
from benchmarks.commands import COMPOGEN, timed
from benchmarks.measuring import Comparison, Measured, peak_memory
from compogen.backbones.hub_files import quietly
from compogen.backbones.patches import BACKBONE
from compogen.data import Dataset, list_images
from compogen.metrics import segmentation_scores
from compogen.runs.folder import Run

FAST_MBO, SIDE, BATCH = 0.29, 224, 8
BASELINE_SECONDS, TRIAL_STEPS = 1800, 50


def _coco(bench: Bench) -> tuple[Dataset, Path]:
    """With the folder of its test pictures."""
    return bench.imported("coco"), bench.photos / "coco" / "val2017"


def _mbo(masks: Path, data: Dataset) -> float:
    def score(index: int) -> float:
        mask = np.array(Image.open(masks / f"{Path(data.sources[index]).stem}.png"))
        return segmentation_scores(mask, data.annotation(index), "spot").get("mbo", np.nan)

    return float(np.nanmean([score(index) for index in data.splits["id"].tolist()]))


@torch.no_grad()
def _encoding(name: str, pictures: list[Image.Image], device: torch.device) -> Measured:
    """Plain float32 transformers. Loading the model and reading the files are not timed."""
    with quietly() as transformers:
        model = transformers.AutoModel.from_pretrained(name).to(device).eval()
    pixels = torch.from_numpy(np.stack([picture.resize((SIDE, SIDE)) for picture in pictures])).permute(0, 3, 1, 2)
    model(pixels[:BATCH].to(device) / 255)
    started = time.perf_counter()
    for batch in pixels.split(BATCH):
        model(batch.to(device) / 255).last_hidden_state.cpu()
    return Measured(time.perf_counter() - started, peak_memory(device))


def _segment(bench: Bench, *flags: str) -> tuple[Measured, float]:
    (data, files), out = _coco(bench), bench.new_folder()
    return timed(*COMPOGEN, "segment", files, "--out", out, "--device", bench.device, "--slots", "7", *flags), _mbo(
        out, data
    )


def segment_fast(bench: Bench) -> Comparison:
    ours, mbo = _segment(bench, "--fast")
    pictures = [Image.open(file).convert("RGB") for file in list_images(_coco(bench)[1])]
    note, fault = f"{len(pictures)} photographs, mBO {mbo:.3f}", f"its mBO is under {FAST_MBO}"
    return Comparison(ours, _encoding(bench.base, pictures, bench.device), note, fault if mbo < FAST_MBO else None)


def segment_peer(bench: Bench) -> Comparison:
    """Ours is `--fast`, unless its masks are worse than the peer's."""
    if bench.peer is None:
        raise compogen.CompogenError("Give --peer, the Python of an environment with ncut-pytorch and transformers.")
    (data, files), out = _coco(bench), bench.new_folder() / "masks"
    peer, theirs = timed(bench.peer, Path(__file__).with_name("peer.py"), files, out, BACKBONE), _mbo(out, data)
    for flags in ("--fast",), ():
        ours, mbo = _segment(bench, *flags)
        if mbo >= theirs:
            break
    note = f"{' '.join(('segment', *flags))}, mBO {mbo:.3f} against {theirs:.3f}"
    return Comparison(ours, peer, note, "the peer's masks are better" if mbo < theirs else None)


def _fitted(bench: Bench, preset: str, *flags: object) -> tuple[Measured, float]:
    """The first stage of `learn`, which gives an encoder, and its mBO. Scoring is not timed."""
    out, data = bench.new_folder(), _coco(bench)[0].path
    measured = timed(*COMPOGEN, "train", preset, "--data", data, "--out", out, "--device", bench.device, *flags)
    rows = compogen.evaluate(out, device=str(bench.device))
    return measured, next(row["value"] for row in rows if (row["method"], row["metric"]) == ("encoder", "mbo"))


def learn_to_quality(bench: Bench) -> Comparison:
    """DINOSAUR gets as many steps as fit in its time, so that its rate decays in full."""
    step = bench.training("dinosaur", _coco(bench)[0]).stepper()
    step()
    started = time.perf_counter()
    for _ in range(TRIAL_STEPS):
        step()
    steps = round(BASELINE_SECONDS * TRIAL_STEPS / (time.perf_counter() - started))
    (ours, mbo), (baseline, theirs) = _fitted(bench, "photo"), _fitted(bench, "dinosaur", "--steps", steps)
    note = f"mBO {mbo:.3f} against {theirs:.3f} after {steps:,} steps"
    return Comparison(ours, baseline, note, "the baseline's masks are better" if mbo < theirs else None)


def repair(bench: Bench) -> Comparison:
    data, model, out = bench.imported("waterbirds/majority-only.csv"), bench.new_folder(), bench.new_folder()
    classifiers.fit(data.path, model)
    ours = timed(*COMPOGEN, "repair", model, "--data", data.path, "--out", out, "--device", bench.device)
    rows = {(row["method"], row["metric"]): row["value"] for row in Run(out).results()}
    pictures = [data.picture(index) for index in data.splits["train"].tolist()]
    first, second = (_encoding(name, pictures, bench.device) for name in (BACKBONE, classifiers.BASE))
    note = f"worst group {rows['repaired', 'accuracy/worst-group']:.3f}; 0.4x is 2.5 times as long"
    return Comparison(ours, replace(second, seconds=first.seconds + second.seconds), note)
