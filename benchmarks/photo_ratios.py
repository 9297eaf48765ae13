"""Commands on photographs, beside what a user would otherwise run."""

import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image
from safetensors.torch import load_file, save_file

import compogen
from benchmarks import classifiers
from benchmarks.bench import Bench, davis_labels
from benchmarks.commands import COMPOGEN, timed
from benchmarks.measuring import Comparison, Measured
from compogen.backbones.patches import BACKBONE
from compogen.data import Dataset, list_images
from compogen.metrics import segmentation_scores, video_scores
from compogen.segmentation.sam2 import CHECKPOINT
from compogen.support.tensor_files import load_checked

FAST_MBO, SAM_IMAGES, AUDITED = 0.34, 10, "actions"
CLIPS, MOST_LOST = ("davis/car-shadow", "davis/bmx-trees", "davis-2017/dogs-jump"), 0.02
BASELINE_SECONDS, TRIAL_STEPS = 1800, 50


def _coco(bench: Bench) -> tuple[Dataset, Path]:
    """With the folder of its test pictures."""
    return bench.imported("coco"), bench.photos / "coco" / "val2017"


def _mbo(masks: Path, data: Dataset) -> float:
    def score(index: int) -> float:
        mask = np.array(Image.open(masks / f"{Path(data.sources[index]).stem}.png"))
        return segmentation_scores(mask, data.annotation(index), "spot").get("mbo", np.nan)

    return float(np.nanmean([score(index) for index in data.splits["id"].tolist()]))


def _plain(*arguments: object) -> Measured:
    return timed(sys.executable, Path(__file__).with_name("plain_commands.py"), *arguments)


def _segment(bench: Bench, *flags: str) -> tuple[Measured, float]:
    (data, files), out = _coco(bench), bench.new_folder()
    return timed(*COMPOGEN, "segment", files, "--out", out, "--device", bench.device, "--slots", "7", *flags), _mbo(
        out, data
    )


def segment_fast(bench: Bench) -> Comparison:
    (ours, mbo), files = _segment(bench, "--fast"), _coco(bench)[1]
    note, fault = f"{len(list_images(files))} photographs, mBO {mbo:.3f}", f"its mBO is under {FAST_MBO}"
    return Comparison(ours, _plain("encode", files, bench.base), note, fault if mbo < FAST_MBO else None)


def segment_peer(bench: Bench) -> Comparison:
    if bench.peer is None:
        raise compogen.CompogenError("Give --peer, the Python of an environment with ncut-pytorch and transformers.")
    (data, files), out = _coco(bench), bench.new_folder() / "masks"
    peer, theirs = timed(bench.peer, Path(__file__).with_name("peer.py"), files, out, BACKBONE), _mbo(out, data)
    ours, mbo = _segment(bench)
    fault = "its mBO is not 10 points higher" if mbo < theirs + 0.1 else None
    return Comparison(ours, peer, f"mBO {mbo:.3f} against {theirs:.3f}", fault)


def segment_sam(bench: Bench) -> Comparison:
    """Its masks overlap, so each true object takes its best, on whole images. Its 7 are those that it trusts most."""
    (data, source), (files, ours, few, theirs) = _coco(bench), (bench.new_folder() for _ in range(4))
    truths = {
        Path(data.sources[at]).stem: data.annotation(at).instances for at in data.splits["id"][:SAM_IMAGES].tolist()
    }
    for stem in truths:
        shutil.copy(source / f"{stem}.jpg", files)
    measured = timed(*COMPOGEN, "segment", files, "--out", ours), _plain("sam", files, CHECKPOINT, theirs)
    compogen.segment(files, few, slots=7)

    def mbo(masks_of: Callable[[str], np.ndarray]) -> str:
        def score(masks: np.ndarray, truth: np.ndarray) -> float:
            return np.mean([((masks & one).sum((1, 2)) / (masks | one).sum((1, 2))).max() for one in truth])

        return f"{np.mean([score(masks_of(stem), truth) for stem, truth in truths.items() if len(truth)]):.3f}"

    def regions(folder: Path) -> Callable[[str], np.ndarray]:
        return lambda stem: np.array(Image.open(folder / f"{stem}.png")) == np.arange(33)[:, None, None]

    at_7, at_any = (mbo(lambda stem, most=most: np.load(theirs / f"{stem}.npy")[:most]) for most in (7, None))
    note = f"mBO {mbo(regions(few))} against {at_7} at 7 masks, and {mbo(regions(ours))} against {at_any} with no limit"
    return Comparison(*measured, note)


def first_result(bench: Bench) -> Comparison:
    """The median of five each, in turn."""
    file = list_images(bench.photos / "coco" / "val2017")[0]
    pairs = [
        (timed(*COMPOGEN, "segment", file, "--out", bench.new_folder()), timed(sys.executable, "-c", "import torch"))
        for _ in range(5)
    ]
    ours, plain = (sorted(side, key=lambda one: one.seconds)[2] for side in zip(*pairs, strict=True))
    return Comparison(ours, plain, "against importing torch; 0.67x is 1.5 times as long")


def _tracked(bench: Bench, clip: str) -> Comparison:
    frames = bench.photos / clip.replace("/", "/JPEGImages/480p/")
    truth = davis_labels(frames)

    def follow(*flags: str) -> tuple[Measured, float]:
        measured = timed(*COMPOGEN, "segment", frames, "--out", out := bench.new_folder(), *flags)
        masks = [np.array(Image.open(file)) for file in sorted(out.glob("*/*.png"))]
        return measured, video_scores(masks, truth)["video-mbo"]

    (ours, mbo), (default, best) = follow("--fast"), follow()
    plain = timed(*COMPOGEN, "segment", frames, "--kind", "images", "--out", bench.new_folder())
    note = (
        f"{frames.name}: video mBO {mbo:.3f} in {ours.seconds:.1f} s, {best:.3f} in {default.seconds:.1f} s without "
        f"--fast, and {plain.seconds:.1f} s as photographs"
    )
    return Comparison(ours, plain, note, f"--fast loses over {MOST_LOST} of mBO" if mbo < best - MOST_LOST else None)


def track(bench: Bench) -> Comparison:
    """The ratio is that of the clip on which nothing was tuned."""
    held_out, *_ = found = [_tracked(bench, clip) for clip in CLIPS]
    return Comparison(held_out.ours, held_out.plain, "; ".join(one.note for one in found), held_out.fault)


@cache
def _audited(bench: Bench) -> tuple[Measured, Path, Path]:
    """With the model and the cache."""
    data, model, kept = bench.imported(AUDITED), bench.new_folder(), bench.new_folder()
    classifiers.fit(data.path, model)
    return timed(*COMPOGEN, "audit", model, "--data", data.path, "--out", bench.new_folder(), cache=kept), model, kept


def audit(bench: Bench) -> Comparison:
    ours, model, kept = _audited(bench)
    count = sum(len(load_checked(file)[0]["features"]) for file in kept.glob("classifiers/*/*"))
    note = f"{count:,} images classified; 0.67x is 1.5 times as long"
    return Comparison(ours, _plain("classify", bench.photos / AUDITED, model, count), note)


def audit_again(bench: Bench) -> Comparison:
    """Every weight of the model changes a little, so that none of its outputs is in the cache."""
    first, model, kept = _audited(bench)

    def after_changing(prefix: str) -> Measured:
        shutil.copytree(model, retrained := bench.new_folder(), dirs_exist_ok=True)
        weights = load_file(model / "model.safetensors")
        weights |= {name: one * 1.001 for name, one in weights.items() if name.startswith(prefix) and one.ndim > 1}
        save_file(weights, retrained / "model.safetensors", {"format": "pt"})
        command = "audit", retrained, "--data", bench.imported(AUDITED).path, "--out", bench.new_folder()
        return timed(*COMPOGEN, *command, cache=kept)

    note = f"against the first audit; {after_changing('classifier').seconds:.0f} s where only the last layer is new"
    return Comparison(after_changing(""), first, note)


def busy(bench: Bench) -> Comparison:
    def demo() -> Measured:
        return timed(*COMPOGEN, "demo", "--out", bench.new_folder() / "run", "--device", bench.device)

    idle = demo()
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
        try:
            return Comparison(demo(), idle, "the demo beside a busy process, against alone; 0.4x is 2.5 times as long")
        finally:
            other.kill()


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
