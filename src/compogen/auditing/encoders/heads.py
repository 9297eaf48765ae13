"""The heads that name a scene's contents from frozen features. Each is fitted on train, and val chooses one."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from compogen.data.store.dataset import Labels
from compogen.metrics.accuracy import accuracies, tally
from compogen.metrics.readout import NOTHING, Classes, matched_cross_entropy
from compogen.nn.slot_encoders import TransformerSlots
from compogen.runs.encoder_record import AuditConfig, FeatureKind, Fit
from compogen.training.batches import Batches, Rows
from compogen.training.loop import Loss, Schedule, fit
from compogen.training.state import seeded

Standardise = Callable[[Tensor], Tensor]
Named = tuple[np.ndarray, np.ndarray]  # objects [image, any] and backgrounds [image]
WIDTH = 64
HIDDEN = 128
FLAT_HIDDEN = 512
DROPOUT = 0.1
UNMATCHED_SHARE = 0.2  # of the steps
# Without it, Adam goes on growing the weights that rule an object out by its context, long after they are needed.
L2_PENALTY = 1e-3


class Task(NamedTuple):
    classes: Classes
    most_objects: int


class SlotHead(nn.Module):
    """Brady et al.'s readout: one linear layer names each slot, and training matches slots to labels."""

    def __init__(self, task: Task, slots: nn.Module, count: int, width: int, unmatched: float = 0.0) -> None:
        super().__init__()
        self.classes, self.count, self.unmatched = task.classes, count, unmatched
        self.logits = nn.Sequential(slots, nn.Linear(width, task.classes.empty + 1))

    def targets(self, objects: np.ndarray, background: np.ndarray) -> Tensor:
        return self.classes.targets(objects, background, self.count)

    def loss(self, features: Tensor, targets: Tensor, done: Tensor) -> Tensor:
        return matched_cross_entropy(self.logits(features), targets, loose=done < self.unmatched)

    def name(self, features: Tensor) -> Named:
        named = self.classes.name(self.logits(features))
        return named.objects, named.background


class CountHead(nn.Module):
    """Names the background, the number of objects, and whether each class is there once, twice, ...

    It needs no matching, which features without slots would have to learn before they could name anything.
    """

    def __init__(self, task: Task, hidden: nn.Module, width: int, copies: int) -> None:
        super().__init__()
        self.task, self.hidden = task, hidden
        self.sizes = [task.classes.objects * copies, task.most_objects + 1, task.classes.backgrounds]
        self.logits = nn.Linear(width, sum(self.sizes))
        with torch.no_grad():
            self.logits.weight.zero_()
            self.logits.bias.zero_()[: self.sizes[0]] = -np.log(task.classes.objects)  # most classes are absent

    def forward(self, features: Tensor) -> tuple[Tensor, ...]:
        return self.logits(self.hidden(features)).split(self.sizes, dim=1)

    def targets(self, objects: np.ndarray, background: np.ndarray) -> Tensor:
        """The background, then how often each class is there."""
        counts = (objects[..., None] == np.arange(self.task.classes.objects)).sum(axis=1)
        return torch.from_numpy(np.column_stack([background, counts]).astype(np.int64))

    def loss(self, features: Tensor, targets: Tensor, done: Tensor) -> Tensor:
        present, number, behind = self(features)
        truth, counts = targets[:, 0], targets[:, 1:]
        at_least = (counts[..., None] > torch.arange(self.task.most_objects, device=counts.device)).flatten(1)
        total = functional.binary_cross_entropy_with_logits(present, at_least.to(present), reduction="sum")
        total = total + functional.cross_entropy(number, counts.sum(dim=1), reduction="sum")
        if self.task.classes.backgrounds:
            total = total + functional.cross_entropy(behind, truth, ignore_index=NOTHING, reduction="sum")
        return total / len(features) + L2_PENALTY * self.logits.weight.square().sum()

    def name(self, features: Tensor) -> Named:
        present, number, behind = (part.cpu() for part in self(features))
        most = self.task.most_objects
        likeliest = present.topk(most, dim=1).indices // most
        objects = torch.where(torch.arange(most) < number.argmax(dim=1, keepdim=True), likeliest, NOTHING)
        background = behind.argmax(dim=1) if self.task.classes.backgrounds else torch.full((len(objects),), NOTHING)
        return objects.numpy(), background.numpy()


class _DropDimensions(nn.Module):
    """Dropout with one mask for all of an image's tokens, which is far cheaper to draw than one for each."""

    def forward(self, features: Tensor) -> Tensor:
        return features * functional.dropout(torch.ones_like(features[:, :1]), DROPOUT, self.training)


class TokenHead(CountHead):
    """An object is there if some token says so alone, so a token of the background cannot rule it out."""

    def __init__(self, task: Task, dim: int) -> None:
        super().__init__(task, nn.Sequential(_DropDimensions(), nn.Linear(dim, HIDDEN), nn.ReLU()), HIDDEN, 1)
        self.number = nn.Linear(2 * HIDDEN, task.most_objects + 1)
        self.repeats = nn.Parameter(-2.0 * torch.arange(1, task.most_objects))  # the log odds of each further copy

    def forward(self, features: Tensor) -> tuple[Tensor, ...]:
        hidden = self.hidden(features)
        present, _, behind = (self.logits(hidden).logsumexp(dim=1) - np.log(hidden.shape[1])).split(self.sizes, dim=1)
        again = functional.logsigmoid(present)[..., None] + self.repeats
        number = self.number(torch.cat([hidden.amax(dim=1), hidden.mean(dim=1)], dim=1))
        return torch.cat([present[..., None], again], dim=2).flatten(1), number, behind


class _Grouped(nn.Module):
    """Brady et al.'s Transformer slot encoder (appendix B.2), on tokens that are told their places."""

    def __init__(self, tokens: int, dim: int, slots: int) -> None:
        super().__init__()
        self.project = nn.Sequential(_DropDimensions(), nn.Linear(dim, WIDTH))
        self.places = nn.Parameter(0.1 * torch.randn(1, tokens, WIDTH))
        self.group = nn.Sequential(nn.LayerNorm(WIDTH), TransformerSlots(WIDTH, slots, 1, 4), nn.LayerNorm(WIDTH))

    def forward(self, features: Tensor) -> Tensor:
        return self.group(self.project(features) + self.places)


# Each gives the `targets` [image, any] that its `loss` takes, and can `name` objects [image, any] and backgrounds.
Head = SlotHead | CountHead


def build_head(name: str, task: Task, tokens: int, dim: int) -> Head:
    if name == "shared-linear":
        return SlotHead(task, nn.Identity(), tokens, dim, UNMATCHED_SHARE)
    if name == "transformer":
        return SlotHead(task, _Grouped(tokens, dim, task.most_objects + 1), task.most_objects + 1, WIDTH)
    if name == "per-token":
        return TokenHead(task, dim)
    if name == "linear":
        return CountHead(task, nn.Flatten(), tokens * dim, task.most_objects)
    hidden = nn.Sequential(_DropDimensions(), nn.Flatten(), nn.Linear(tokens * dim, FLAT_HIDDEN), nn.GELU())
    return CountHead(task, hidden, FLAT_HIDDEN, task.most_objects)


BATCH = 64
# A head with more freedom can lean on context by itself, so the first wins unless it trails by more than this.
MARGIN = 0.01
HEADS: dict[FeatureKind, tuple[str, ...]] = {
    "patches": ("per-token", "transformer"),
    "slots": ("shared-linear", "per-token", "transformer"),
    "flat": ("linear", "mlp"),
}
LEARNING_RATES = {"shared-linear": 3e-2, "linear": 3e-2, "mlp": 3e-3, "per-token": 5e-3, "transformer": 4e-3}


class LabelledFeatures(NamedTuple):
    features: Tensor  # [image, token, dim], on the CPU
    objects: np.ndarray
    background: np.ndarray


def task_of(labels: Labels) -> Task:
    most = int((labels.objects >= 0).sum(axis=1).max())
    return Task(Classes(len(labels.object_names), len(labels.background_names)), most)


def standardiser(features: Tensor, device: torch.device) -> Standardise:
    """Gives each dimension zero mean and unit variance on `train`, so that no encoder loses by its scale."""
    count = features.shape[0] * features.shape[1]
    centre = torch.stack([part.double().sum(dim=(0, 1)) for part in features.split(BATCH)]).sum(dim=0) / count
    squares = torch.stack([(part - centre).square().sum(dim=(0, 1)) for part in features.split(BATCH)])
    spread = (squares.sum(dim=0) / count).sqrt()
    # The floor keeps a dimension that is all but constant in training from drowning the rest later.
    scale = torch.where(spread > 0, 1 / spread.clamp_min(0.1 * spread.median()), 0)
    centre, scale = centre.float().to(device), scale.float().to(device)
    return lambda batch: (batch.to(device) - centre).mul_(scale)


def fit_namer(
    train: LabelledFeatures,
    val: LabelledFeatures,
    task: Task,
    kind: FeatureKind,
    config: AuditConfig,
    device: torch.device,
) -> tuple[Callable[[Tensor], Named], Fit]:
    _, tokens, dim = train.features.shape
    standardise = standardiser(train.features, device)

    @torch.no_grad()
    def answers(head: Head, features: Tensor) -> Named:
        objects, background = zip(*(head.name(standardise(part)) for part in features.split(BATCH)), strict=True)
        return np.concatenate(objects), np.concatenate(background)

    has_room = tokens >= task.most_objects + bool(task.classes.backgrounds)
    names = [name for name in HEADS[kind] if has_room or name != "shared-linear"]
    heads = {name: _fit_head(name, train, standardise, task, config, device) for name in names}
    validation = {
        name: accuracies(tally(*answers(head, val.features), val.objects, val.background))["accuracy"]
        for name, head in heads.items()
    }
    best = next(name for name in names if validation[name] >= max(validation.values()) - MARGIN)
    return partial(answers, heads[best]), Fit(head=best, validation=validation, tokens=tokens, dim=dim)


def _fit_head(
    name: str, train: LabelledFeatures, standardise: Standardise, task: Task, config: AuditConfig, device: torch.device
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
