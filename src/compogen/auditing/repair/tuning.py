"""Tunes the end of a classifier through LoRA, on real and replayed scenes."""

from collections.abc import Sequence

import torch
from torch import Tensor

from compogen.auditing.classifiers.viewer import Viewer, by_class
from compogen.auditing.models.interface import Classifier, Layer
from compogen.auditing.models.lora import adapted
from compogen.auditing.repair.refitting import Examples, misfits
from compogen.compositing.scenes import Recipe
from compogen.runs.classifier_config import RepairConfig
from compogen.runs.folder import Run
from compogen.training.loop import Loss, Schedule, fit
from compogen.training.state import Checkpoint, read_tensors, seeded, write_tensors

BATCH = 16
LEARNING_RATE = 3e-4


def tuned(
    viewer: Viewer, start: Layer, scenes: Sequence[Recipe], examples: Examples, config: RepairConfig, run: Run
) -> Classifier:
    """The last layer stays at `start`: from a good one, gradients do not distort the features."""
    with seeded(config.seed):
        model = adapted(viewer.classifier, start)
    model.weight.requires_grad_(False)
    model.bias.requires_grad_(False)
    chances, targets = torch.from_numpy(examples.weights), torch.from_numpy(examples.classes)

    def loss(_: Tensor) -> Loss:
        drawn = torch.multinomial(chances, BATCH, replacement=True)
        logits = model(model.prepare([viewer.picture(scenes[place]) for place in drawn.tolist()]))
        truth = targets[drawn].to(logits.device)
        return Loss(misfits(by_class(logits, viewer.members), truth, viewer.classifier.is_multi_label).mean(), {})

    def work(checkpoint: Checkpoint) -> None:
        schedule = Schedule(config.steps, LEARNING_RATE, clip=1.0)
        with torch.enable_grad():
            fit(model, loss, schedule, seed=config.seed, title="LoRA", checkpoint=checkpoint)
        write_tensors(run.weights("replay"), model.state_dict())

    run.once("replay", work)
    model.load_state_dict(read_tensors(run.weights("replay"))[0])
    return model.merged()
