"""The one training loop, with its optimisers. It knows no model and no config: a method is a loss."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple
from weakref import WeakValueDictionary

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules.module import register_module_parameter_registration_hook

from compogen.support.devices import mixed_precision
from compogen.support.errors import CompogenError
from compogen.support.memory import memory_limit, require_memory
from compogen.support.processes import as_one, average, divided, in_any, team
from compogen.support.progress import progress, say
from compogen.training.batches import Batches
from compogen.training.capture import Graph
from compogen.training.state import Checkpoint, deferred_interrupts, seeded

OptimiserName = Literal["adam", "muon"]
MOMENTUM = 0.9
# Thin matrices gain nothing from Muon, and orthogonalising large ones would cost more than the step itself.
THINNEST, LARGEST = 16, 2**15
VANISHED = 1e-30  # far too small to move a weight, and over a hundred steps of decay from a denormal float


def orthogonalise(matrices: Tensor) -> Tensor:
    """Push the singular values of wide matrices [n, rows, columns] towards one, by five Newton-Schulz steps."""
    matrices = matrices / (matrices.square().sum(dim=(1, 2), keepdim=True).sqrt() + 1e-12)
    for _ in range(5):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=3.4445)
    return matrices


class Muon(torch.optim.Optimizer):
    """Orthogonalised Nesterov momentum (Jordan et al. 2024), scaled to take Adam's learning rates.

    `torch.optim.Muon` works in bfloat16, which many CPUs emulate very slowly, and on one matrix at a time.
    """

    def __init__(self, weights: list[Tensor]) -> None:
        super().__init__(weights, {"lr": 1e-3})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        by_shape = defaultdict(list)
        for weight in self.param_groups[0]["params"]:
            if weight.grad is not None:
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                update = weight.grad.lerp(momentum.lerp_(weight.grad, 1 - MOMENTUM), MOMENTUM)
                wide = (weight, update) if weight.shape[0] <= weight.shape[1] else (weight.T, update.T)
                by_shape[wide[0].shape].append(wide)
        for (_, columns), pairs in by_shape.items():
            weights, updates = zip(*pairs, strict=True)
            moves = orthogonalise(torch.stack(updates)).mul_(0.2 * columns**0.5 * self.param_groups[0]["lr"])
            for weight, move in zip(weights, moves, strict=True):
                weight.sub_(move)


def zero_vanished_moments(optimiser: torch.optim.Optimizer) -> None:
    """A dead unit's momentum decays into denormal floats, where rounding holds it. They can double a CPU's step time.

    `torch.set_flush_denormal` would reach only the calling thread, and would change the arithmetic of a user's program.
    """
    for state in optimiser.state.values():
        for moment in state.values():
            moment.copy_(functional.hardshrink(moment, VANISHED))


def make_optimisers(weights: list[Tensor], name: OptimiserName, largest: int = LARGEST) -> list[torch.optim.Optimizer]:
    """Muon takes the matrices that suit it, and Adam everything else."""
    matrices: list[Tensor] = []
    others: list[Tensor] = []
    for weight in weights:
        suits = name == "muon" and weight.ndim == 2 and min(weight.shape) >= THINNEST and weight.numel() <= largest
        (matrices if suits else others).append(weight)
    return [*([torch.optim.Adam(others, fused=True)] if others else []), *([Muon(matrices)] if matrices else [])]


# Lower bounds on the memory that training takes, found before it is taken. They know no model.
COPIES = 4  # of a trained weight: itself, its gradient and Adam's two moments
REHEARSED = 2, 4  # batch sizes. A contrastive loss needs two items.
SMALL_BATCH = 8  # is hardly more than its rehearsal


def _held(weight: Tensor) -> int:
    return weight.nbytes * (COPIES if weight.requires_grad else 1)


@contextmanager
def weighing() -> Iterator[None]:
    """Stop building a model as soon as it is too large to train. torch registers a weight before it fills it."""
    alive, limit = WeakValueDictionary[int, Tensor](), memory_limit()

    def weigh(module: nn.Module, name: str, weight: Tensor | None) -> None:
        if weight is not None and not weight.is_meta and not hasattr(module, name):  # or it is a pretrained one
            alive[id(weight)] = weight
            require_memory("Training a model of this size", sum(map(_held, alive.values())), limit=limit)

    with register_module_parameter_registration_hook(weigh):
        yield


def require_step_fits(model: nn.Module, loss: Callable[[], object], batches: Batches[Any], title: str) -> None:
    """Extrapolate from two small batches what autograd keeps. The model and the random state are left as they were."""
    if (size := batches.size) <= SMALL_BATCH:
        return
    buffers = [(buffer, buffer.clone()) for buffer in model.buffers()]
    try:
        with torch.random.fork_rng(devices=[]):
            kept = []
            for batches.size in REHEARSED:
                kept.append(_kept_for_backward(loss))
    finally:
        batches.size = size
        for buffer, before in buffers:
            buffer.detach().copy_(before)
    each = (kept[1] - kept[0]) / (REHEARSED[1] - REHEARSED[0])
    require_memory(f"A batch of {size:,} in {title}", sum(map(_held, model.parameters())) + size * each)


def _kept_for_backward(loss: Callable[[], object]) -> int:
    kept: dict[int, torch.UntypedStorage] = {}  # held, so that no address is used twice

    def note(tensor: Tensor) -> Tensor:
        if tensor.layout == torch.strided:
            kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        loss()
    return sum(storage.nbytes() for storage in kept.values())


STEPS_BETWEEN_LOGS = 25
STEPS_BETWEEN_ZEROINGS = 50
SECONDS_BETWEEN_SAVES = 30


class Loss(NamedTuple):
    total: Tensor
    terms: dict[str, Tensor]  # logged only


@dataclass(frozen=True)
class Schedule:
    steps: int
    learning_rate: float
    warmup: float = 0.05  # share of the steps
    final_rate: float = 0.02  # share of the learning rate left at the end of its linear decay
    clip: float | None = None  # largest gradient norm
    optimiser: OptimiserName = "adam"
    largest_matrix: int = LARGEST  # that Muon takes, in weights
    micro_batches: int = 1  # losses averaged in each step

    def rate(self, step: int) -> float:
        warm = min(1.0, (step + 1) / max(1.0, self.warmup * self.steps))
        return self.learning_rate * warm * (1 - (1 - self.final_rate) * step / self.steps)


class Step:
    """One step of training. All that changes between steps is in tensors, so that on CUDA it runs as a graph."""

    def __init__(
        self,
        model: nn.Module,
        loss: Callable[[Tensor], Loss],
        schedule: Schedule,
        batches: Batches[Any] | None = None,
        title: str = "training",
    ) -> None:
        self._loss, self._schedule, self._batches = loss, schedule, batches
        self._weights: list[Tensor] = [weight for weight in model.parameters() if weight.requires_grad]
        self.device = self._weights[0].device
        self.optimisers = make_optimisers(self._weights, schedule.optimiser, schedule.largest_matrix)
        self.graph = Graph(self.device, title, wanted=team().size == 1)
        self._done = torch.zeros((), device=self.device)
        self._rate: Tensor | float = torch.zeros((), device=self.device) if self.device.type == "cuda" else 0.0
        self._sums: dict[str, Tensor] = {}
        self._summed = 0

    def __call__(self, step: int) -> None:
        """`step` counts from zero. This never waits for the device."""
        rate = self._schedule.rate(step)
        self._rate = self._rate.fill_(rate) if isinstance(self._rate, Tensor) else rate
        self._done.fill_(step / self._schedule.steps)
        with divided(self._batches.size if self._batches else None):
            if self._batches is not None:
                self._batches.load(self._schedule.micro_batches)
            self.graph.run(self._work)
        self._summed += self._schedule.micro_batches
        if self.device.type == "cpu" and step % STEPS_BETWEEN_ZEROINGS == 0:
            for optimiser in self.optimisers:
                zero_vanished_moments(optimiser)

    def _work(self) -> None:
        for weight in self._weights:
            weight.grad = None
        for _ in range(self._schedule.micro_batches):
            with mixed_precision(self.device):
                total, terms = self._loss(self._done)
            (total / self._schedule.micro_batches).backward()
            for name, term in {"loss": total, **terms}.items():
                if name not in self._sums:
                    self._sums[name] = torch.zeros((), device=self.device)
                self._sums[name] += term.detach()
        average([weight.grad for weight in self._weights if weight.grad is not None])
        if self._schedule.clip is not None:
            nn.utils.clip_grad_norm_(self._weights, self._schedule.clip, foreach=True)
        capturing = self.device.type == "cuda" and torch.cuda.is_current_stream_capturing()
        for optimiser in self.optimisers:
            optimiser.param_groups[0].update(lr=self._rate, capturable=capturing)
            optimiser.step()

    def means(self) -> dict[str, float]:
        """Of the loss and its terms since the last call. This waits for the device."""
        average(list(self._sums.values()))
        means = {name: total.item() / self._summed for name, total in self._sums.items()}
        for total in self._sums.values():
            total.zero_()
        self._summed = 0
        return means


def fit(
    model: nn.Module,
    loss: Callable[[Tensor], Loss],
    schedule: Schedule,
    *,
    batches: Batches[Any] | None = None,
    seed: int = 0,
    title: str = "training",
    checkpoint: Checkpoint | None = None,
) -> list[dict[str, float]]:
    """Minimise `loss(share of training done)` over the model's trainable weights, and return the log.

    The loss draws from torch's global generator. That is seeded here and saved in the checkpoint, so on a CPU a
    resumed run ends with the same weights as an unbroken one with as many threads.

    On CUDA the loss runs under bfloat16 autocast, and from the third step on its recorded kernels are replayed without
    its Python. So a loss must:

    - take `done`, a scalar tensor on the device, through tensor operations (`clamp` and `where`, not `min` and `if`);
    - get its data by calling the `batches` given here, once, or by indexing device tensors with device indices;
    - draw random numbers on the device, and return the same scalar terms in every step;
    - move nothing between host and device: no `.item()`, `if tensor`, `torch.tensor(...)`, `nonzero`, `bincount`, or
      indexing by a mask or a list, and no writing a Python number by index;
    - keep what changes between steps in tensors that it updates in place, never in Python objects;
    - compute what needs more than two digits, such as a position, under `torch.autocast("cuda", enabled=False)`.

    A loss that waits for the device or draws on the host still trains, eagerly, and a line on stderr says so. State in
    Python objects cannot be noticed, and would stay as it was at the third step.

    Several processes divide `batches` between them, and average their gradients. `support.shares` says what that asks
    of a loss.
    """
    if team().size > 1 and (batches is None or batches.size % team().size):
        batch = f"a batch of {batches.size}" if batches else "this stage's batch"
        say(f"{title}: {team().size} processes cannot divide {batch}, so each computes all of it")
    take = Step(model, loss, schedule, batches, title)
    model.train()
    with as_one(model), seeded(seed, take.device):
        first, log = checkpoint.restore(model, take.optimisers) if checkpoint else (0, [])
        if batches is not None and take.device.type == "cpu":  # a card refuses what does not fit, and is not killed
            require_step_fits(model, lambda: loss(torch.zeros(())), batches, title)
        saved_at = time.monotonic()
        with progress(title, schedule.steps, first) as advance, deferred_interrupts(bool(checkpoint)) as interrupted:
            for step in range(first + 1, schedule.steps + 1):
                take(step - 1)
                advance(1)

                # Values leave the device only here, so that steps do not wait for the host.
                stopping = in_any(interrupted.is_set())
                if step % STEPS_BETWEEN_LOGS == 0 or step == schedule.steps or stopping:
                    log.append(_summary(take.means(), step, title))
                    due = stopping or step == schedule.steps or time.monotonic() - saved_at > SECONDS_BETWEEN_SAVES
                    if checkpoint and in_any(due):
                        checkpoint.save(model, take.optimisers, step, log)
                        saved_at = time.monotonic()
                if stopping:
                    raise KeyboardInterrupt
    model.eval().zero_grad()
    return log


def _summary(means: dict[str, float], step: int, title: str) -> dict[str, float]:
    broken = [name for name, mean in means.items() if not math.isfinite(mean)]
    if broken:
        raise CompogenError(
            f"The loss of {title} became non-finite by step {step} (in: {', '.join(broken)}). "
            "Lower the learning rate or the loss weights, and choose a new folder if this has a checkpoint."
        )
    return {"step": step} | means
