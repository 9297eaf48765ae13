"""Tunes the end of a network on a repair's images."""

from collections.abc import Callable

import torch
from PIL import Image
from torch import Tensor

from compogen.auditing.classifiers.viewer import Viewer, by_class
from compogen.auditing.models.interface import Classifier, Layer
from compogen.auditing.models.lora import adapted
from compogen.auditing.repair.refitting import WeightedFeatures, misfits
from compogen.runs.classifier_record import RepairConfig
from compogen.runs.folder import Run
from compogen.training.loop import Loss, Schedule, fit
from compogen.training.state import Checkpoint, read_tensors, seeded, write_tensors

BATCH = 16
LEARNING_RATE = 3e-4


def tune(
    viewer: Viewer,
    start: Layer,
    examples: WeightedFeatures,
    render: Callable[[int], Image.Image],
    config: RepairConfig,
    run: Run,
) -> None:
    """The last layer stays at `start`: from a good one, gradients do not distort the features."""
    with seeded(config.seed):
        model = adapted(viewer.classifier, start)
    model.weight.requires_grad_(False)
    model.bias.requires_grad_(False)
    chances, targets = torch.from_numpy(examples.weights), torch.from_numpy(examples.classes)

    def loss(_: Tensor) -> Loss:
        drawn = torch.multinomial(chances, BATCH, replacement=True)
        logits = model(model.prepare([*map(render, drawn.tolist())]))
        truth = targets[drawn].to(logits.device)
        return Loss(misfits(by_class(logits, viewer.members), truth, viewer.classifier.is_multi_label).mean(), {})

    def work(checkpoint: Checkpoint) -> None:
        schedule = Schedule(config.steps, LEARNING_RATE, clip=1.0)
        with torch.enable_grad():
            fit(model, loss, schedule, seed=config.seed, title="LoRA", checkpoint=checkpoint)
        write_tensors(run.weights("replay"), model.state_dict())

    run.once("replay", work)


def with_tuning(classifier: Classifier, layer: Layer, run: Run) -> Classifier:
    """With the adapters that the run holds."""
    model = adapted(classifier, layer)
    model.load_state_dict(read_tensors(run.weights("replay"))[0])
    return model.merged()
