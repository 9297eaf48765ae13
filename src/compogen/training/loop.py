"""The one training loop. It knows no model and no config: a method is a loss."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from compogen.support.errors import CompogenError
from compogen.support.progress import progress
from compogen.training.interruption import deferred_interrupts
from compogen.training.optimisers import OptimiserName, make_optimisers
from compogen.training.state import Checkpoint, seeded

STEPS_BETWEEN_LOGS = 25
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
    micro_batches: int = 1  # losses averaged in each step

    def rate(self, step: int) -> float:
        warm = min(1.0, (step + 1) / max(1.0, self.warmup * self.steps))
        return self.learning_rate * warm * (1 - (1 - self.final_rate) * step / self.steps)


def fit(
    model: nn.Module,
    loss: Callable[[float], Loss],
    schedule: Schedule,
    *,
    seed: int = 0,
    title: str = "training",
    checkpoint: Checkpoint | None = None,
) -> list[dict[str, float]]:
    """Minimise `loss(share of training done)` over the model's trainable weights, and return the log.

    The loss draws its batches from torch's global generator. That is seeded here and saved in the checkpoint, so on a
    CPU a resumed run ends with the same weights as an unbroken one.
    """
    weights: list[Tensor] = [weight for weight in model.parameters() if weight.requires_grad]
    optimisers = make_optimisers(weights, schedule.optimiser)
    model.train().zero_grad()
    with seeded(seed, weights[0].device):
        first, log = checkpoint.restore(model, optimisers) if checkpoint else (0, [])
        window: list[dict[str, Tensor]] = []
        saved_at = time.monotonic()
        with progress(title, schedule.steps, first) as advance, deferred_interrupts(bool(checkpoint)) as interrupted:
            for step in range(first + 1, schedule.steps + 1):
                for _ in range(schedule.micro_batches):
                    total, terms = loss((step - 1) / schedule.steps)
                    (total / schedule.micro_batches).backward()
                    window.append({name: term.detach() for name, term in {"loss": total, **terms}.items()})
                if schedule.clip is not None:
                    nn.utils.clip_grad_norm_(weights, schedule.clip, foreach=True)
                for optimiser in optimisers:
                    optimiser.param_groups[0]["lr"] = schedule.rate(step - 1)
                    optimiser.step()
                    optimiser.zero_grad()
                advance(1)

                # Values leave the device only here, so that steps do not wait for the host.
                stopping = interrupted.is_set()
                if step % STEPS_BETWEEN_LOGS == 0 or step == schedule.steps or stopping:
                    log.append(_summary(window, step, title))
                    window.clear()
                    due = stopping or step == schedule.steps or time.monotonic() - saved_at > SECONDS_BETWEEN_SAVES
                    if checkpoint and due:
                        checkpoint.save(model, optimisers, step, log)
                        saved_at = time.monotonic()
                if stopping:
                    raise KeyboardInterrupt
    model.eval()
    return log


def _summary(window: list[dict[str, Tensor]], step: int, title: str) -> dict[str, float]:
    means = {name: torch.stack([terms[name] for terms in window]).float().mean() for name in window[0]}
    broken = [name for name, mean in means.items() if not mean.isfinite()]
    if broken:
        raise CompogenError(
            f"The loss of {title} became non-finite by step {step} (in: {', '.join(broken)}). "
            "Lower the learning rate or the loss weights, and train into a new folder."
        )
    return {"step": step} | {name: mean.item() for name, mean in means.items()}
