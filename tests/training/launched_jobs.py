"""Jobs that test_processes.py runs in one process and in two. As a program, it is one of the two."""

import json
import os
import shutil
import signal
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

import compogen
from compogen.interfaces.images import ImageModel
from compogen.nn.world_model import WorldModel
from compogen.segmentation.encoder import SceneEncoder
from compogen.training.loop import Step

VIDEO = {"dim": 4, "encoder.hidden": 8, "dynamics.hidden": 8, "training.batch": 4}
# By name: the preset, and its settings if it is for videos.
TRAININGS = {
    "layered": ("layered", None),
    "supervised": ("supervised", None),
    "cross-attention": ("cross-attention", None),
    "cwm": ("cwm", VIDEO),
    "cswm": ("cswm", VIDEO),
    "crl": ("crl", VIDEO),
    "seq-ae": ("seq-ae", VIDEO | {"loss.detached": 2.0}),
    "uneven": ("cwm", VIDEO | {"training.batch": 3}),
}
STEPS = 5  # enough for every term of the layered losses to have begun
# So small that the weights stay as they were, and rounding cannot grow from one step to the next.
RATE = 1e-12


@contextmanager
def gradients():
    found = []

    def keep(optimiser, *_):
        weights = [weight for weight in optimiser.param_groups[0]["params"] if weight.grad is not None]
        found.append(torch.cat([weight.grad.flatten() for weight in weights]))

    with register_optimizer_step_pre_hook(keep):
        yield found


def train_all(images, videos, tiny, out):
    """The gradients of every step, by training."""
    found = {}
    still = {"training.learning_rate": RATE, "training.clip": None}
    for name, (preset, video) in TRAININGS.items():
        settings = (video or tiny | {"micro_batch": 4, "replay.learning_rate": RATE, "replay.steps": STEPS}) | still
        data = videos if video else images
        with (
            gradients() as found[name],
            mock.patch.object(ImageModel, "calibrate", lambda *_: None),
        ):
            compogen.train(preset, data, out / name, steps=STEPS, settings=settings, device="cpu")
    return found


def replay(run):
    with gradients() as found, mock.patch.object(ImageModel, "calibrate", lambda *_: None):
        compogen.replay_run(run, device="cpu")
    return found


@mock.patch("compogen.pipeline.api.write_report", lambda _: None)  # it takes longer than the rest
def evaluate(run):
    """The rows, and the size of each batch that this process inferred. No split is a whole number of batches."""
    sizes, infer = [], ImageModel.infer

    def counted(model, inputs, *rest):
        sizes.append(len(inputs))
        return infer(model, inputs, *rest)

    with (
        mock.patch.object(ImageModel, "infer", counted),
        mock.patch("compogen.interfaces.images.BATCH_PIXELS", 7 * 256),
    ):
        return compogen.evaluate(run, device="cpu"), sizes


def learn_video(videos, out):
    return compogen.learn(videos, out, steps=6, settings=VIDEO, device="cpu")


def on_photographs(files, data, settings, out):
    """The rows of `learn`, and how many pictures this process took apart in it and in `segment`."""
    with mock.patch.object(SceneEncoder, "_find", autospec=True, side_effect=SceneEncoder._find) as find:
        rows = compogen.learn(data, out / "photo", settings=settings, steps=4, device="cpu")
        learning = find.call_count
        written = {"coco": True, "export": ["coco-polygons", "yolo"]}
        compogen.segment(files, out / "masks", fast=True, backbone=settings["backbone"], device="cpu", **written)
    return rows, learning, find.call_count - learning


@mock.patch("compogen.report.page._panels", lambda *_: [])  # they take longer to draw than all the training
def main(images, videos, tiny, out, photographs):
    rank, written, report = int(os.environ["RANK"]), [], {}

    def watch(event, arguments):
        opens = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if (opens or event in ("os.mkdir", "os.remove", "os.rename")) and str(out) in str(arguments[0]):
            written.append(Path(arguments[0]).name)

    sys.addaudithook(watch)
    report["gradients"] = train_all(images, videos, tiny, out) | {"replay": replay(out / "replayed")}
    report["rows"], report["inferred"] = evaluate(out / "scored")

    take = Step.__call__

    def signalled(self, step):
        take(self, step)
        if step == 2 and rank == 1:
            signal.raise_signal(signal.SIGTERM)

    try:
        with mock.patch.object(Step, "__call__", signalled):
            learn_video(videos, out / "stopped")
    except KeyboardInterrupt:
        if rank == 0:
            shutil.copytree(out / "stopped", out / "for-one")
        with gradients() as resumed:
            report["video rows"] = learn_video(videos, out / "stopped")
        report["resumed steps"] = len(resumed)
    report["clips"], encode = set(), WorldModel.encode

    def counted(model, clips):
        report["clips"].add(len(clips))
        return encode(model, clips)

    with mock.patch.object(WorldModel, "encode", counted):
        compogen.train("cwm", videos, out / "unbroken", steps=6, settings=VIDEO, device="cpu")

    try:
        compogen.train("cwm", videos, out / "cwm", steps=1, device="cpu")
    except compogen.CompogenError as error:
        report["refusal"] = str(error)
    report["written"] = list(written)  # every process writes masks
    report["photographs"] = on_photographs(out=out, **photographs)
    torch.save(report, out.parent / f"report-{rank}")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], json.loads(sys.argv[3]), Path(sys.argv[4]), json.loads(sys.argv[5]))
