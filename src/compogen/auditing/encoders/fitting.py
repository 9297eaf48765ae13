"""Fits every head that suits the features on `train`, and keeps the best on `val`."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from compogen.auditing.encoders.heads import Head, Task, build_head
from compogen.data.store.dataset import Labels
from compogen.metrics.accuracy import accuracies, tally
from compogen.metrics.readout import Classes
from compogen.runs.audit_config import AuditConfig, FeatureKind
from compogen.runs.audit_record import Fit
from compogen.training.batches import Batches, Rows
from compogen.training.loop import Loss, Schedule, fit
from compogen.training.state import seeded

BATCH = 64
# A head with more freedom can lean on context by itself, so the first wins unless it trails by more than this.
MARGIN = 0.01
HEADS: dict[FeatureKind, tuple[str, ...]] = {
    "patches": ("per-token", "transformer"),
    "slots": ("shared-linear", "per-token", "transformer"),
    "flat": ("linear", "mlp"),
}
LEARNING_RATES = {"shared-linear": 3e-2, "linear": 3e-2, "mlp": 3e-3, "per-token": 5e-3, "transformer": 4e-3}


@dataclass(frozen=True)
class Examples:
    features: Tensor  # [image, token, dim], on the CPU
    objects: np.ndarray
    background: np.ndarray


def task_of(labels: Labels) -> Task:
    most = int((labels.objects >= 0).sum(axis=1).max())
    return Task(Classes(len(labels.object_names), len(labels.background_names)), most)


class Standardiser:
    """Gives each dimension zero mean and unit variance on `train`, so that no encoder loses by its scale."""

    def __init__(self, features: Tensor, device: torch.device) -> None:
        count = features.shape[0] * features.shape[1]
        centre = torch.stack([part.double().sum(dim=(0, 1)) for part in features.split(BATCH)]).sum(dim=0) / count
        squares = torch.stack([(part - centre).square().sum(dim=(0, 1)) for part in features.split(BATCH)])
        spread = (squares.sum(dim=0) / count).sqrt()
        # The floor keeps a dimension that is all but constant in training from drowning the rest later.
        scale = torch.where(spread > 0, 1 / spread.clamp_min(0.1 * spread.median()), 0)
        self.centre, self.scale = centre.float().to(device), scale.float().to(device)

    def __call__(self, features: Tensor) -> Tensor:
        return (features.to(self.centre.device) - self.centre).mul_(self.scale)


@dataclass(frozen=True)
class Namer:
    standardise: Standardiser
    head: Head

    @torch.no_grad()
    def __call__(self, features: Tensor) -> tuple[np.ndarray, np.ndarray]:
        objects, background = zip(*(self.head.name(self.standardise(p)) for p in features.split(BATCH)), strict=True)
        return np.concatenate(objects), np.concatenate(background)


def fit_namer(
    train: Examples, val: Examples, task: Task, kind: FeatureKind, config: AuditConfig, device: torch.device
) -> tuple[Namer, Fit]:
    _, tokens, dim = train.features.shape
    standardise = Standardiser(train.features, device)
    has_room = tokens >= task.most_objects + bool(task.classes.backgrounds)
    names = [name for name in HEADS[kind] if has_room or name != "shared-linear"]
    namers = {name: Namer(standardise, _fit_head(name, train, standardise, task, config, device)) for name in names}
    validation = {
        name: accuracies(tally(*namer(val.features), val.objects, val.background))["accuracy"]
        for name, namer in namers.items()
    }
    best = next(name for name in names if validation[name] >= max(validation.values()) - MARGIN)
    return namers[best], Fit(head=best, validation=validation, tokens=tokens, dim=dim)


def _fit_head(
    name: str, train: Examples, standardise: Standardiser, task: Task, config: AuditConfig, device: torch.device
) -> Head:
    with seeded(config.seed):
        head = build_head(name, task, *train.features.shape[1:]).to(device)

    arrays = train.features, head.targets(train.objects, train.background)
    batches = Batches([Rows(array.numpy(), device) for array in arrays], BATCH, lambda _, *rows: rows)

    def loss(done: Tensor) -> Loss:
        features, targets = batches()
        return Loss(head.loss(standardise(features), targets, done), {})

    schedule = Schedule(config.steps, LEARNING_RATES[name], optimiser="muon" if name == "transformer" else "adam")
    with torch.enable_grad():
        fit(head, loss, schedule, batches=batches, seed=config.seed, title=f"{name} head")
    return head
