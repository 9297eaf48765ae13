"""Search (paper G, section 4.1): start from the encoder's guess, and find the latent that best explains each image."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from compogen.inversion.decoding import frozen, squared_error
from compogen.inversion.prior import SlotPrior
from compogen.models.protocols import Decoder, Encoder

# Our search checks its progress this often, and lets an image go once a round gains less than this share.
ROUND = 10
LEAST_GAIN = 0.02
# A proposal must win by this share. Otherwise rounding, which varies with the batch, would settle ties.
TIE = 1e-3


class SearchResult(NamedTuple):
    latents: Tensor
    error: Tensor  # [image], mean squared
    steps: Tensor  # [image], gradient steps spent
    converged: Tensor  # [image]; where false, more steps would probably lower the error


@dataclass(frozen=True)
class EntropySearch:
    """As published (appendix B.3): Adam on the summed error plus the entropy of a fitted readout's predictions."""

    readout: Callable[[Tensor], Tensor] | None = None  # slots to logits; without it, plain equation 4.3
    steps: int = 300
    learning_rate: float = 1e-3
    entropy_weight: float = 10.0


@dataclass(frozen=True)
class PriorSearch:
    """Ours: stay near the slots seen in training, try similar ones outright, and stop early. It uses no labels."""

    prior: SlotPrior | None = None  # without it, the VAE's own standard normal prior
    steps: int = 40
    learning_rate: float = 0.1
    prior_weight: float = 1e-4  # against the mean squared error
    proposals: int = 4  # typical training slots tried in each slot's place
    tolerance: float = 0.0  # an image whose error starts below this is left alone
    pixel_share: float = 1.0  # below 1, the decoder must take `pixels`


def search(
    encoder: Encoder, decoder: Decoder, images: Tensor, method: PriorSearch | EntropySearch | None = None
) -> SearchResult:
    """Invert `decoder` on a batch of images (equation 4.3). No image's answer depends on the others in its batch."""
    method = method or PriorSearch()
    with frozen(encoder, decoder, getattr(method, "readout", None)), torch.no_grad():
        latents = encoder(images).clone()
        if isinstance(method, EntropySearch):
            latents, steps, converged = _entropy_search(decoder, images, latents, method)
        else:
            latents, steps, converged = _prior_search(decoder, images, latents, method)
        return SearchResult(latents, squared_error(decoder, latents, images), steps, converged)


def _gradient(objective: Callable[[Tensor], Tensor], latents: Tensor) -> tuple[Tensor, Tensor]:
    """Each image's objective and its gradient. Summing, unlike averaging, keeps the batch size out of it."""
    with torch.enable_grad():
        latents = latents.detach().requires_grad_()
        values = objective(latents)
        return values.detach(), torch.autograd.grad(values.sum(), latents)[0]


def _entropy_search(
    decoder: Decoder, images: Tensor, latents: Tensor, method: EntropySearch
) -> tuple[Tensor, Tensor, Tensor]:
    def objective(trial: Tensor) -> Tensor:
        error = squared_error(decoder, trial, images) * images[0].numel()
        if method.readout is None:
            return error
        log_probability = method.readout(trial).log_softmax(dim=-1)
        return error - method.entropy_weight * (log_probability.exp() * log_probability).sum(dim=-1).mean(dim=1)

    optimiser = torch.optim.Adam([latents], lr=method.learning_rate)
    values = []
    for _ in range(method.steps):
        value, latents.grad = _gradient(objective, latents)
        optimiser.step()
        values.append(value)
    values.append(objective(latents))
    settled = values[-1] >= (1 - LEAST_GAIN) * values[len(values) * 3 // 4 - 1]
    return latents.detach(), torch.full_like(settled, method.steps, dtype=torch.long), settled


def _pixel_subsets(images: Tensor, share: float) -> Iterator[Tensor | None]:
    """The same sequence for every batch."""
    generator = torch.Generator().manual_seed(0)
    count = images[0, 0].numel()
    while True:
        subset = torch.randperm(count, generator=generator)[: max(1, round(share * count))]
        yield subset.to(images.device) if share < 1 else None


def _prior_search(
    decoder: Decoder, images: Tensor, latents: Tensor, method: PriorSearch
) -> tuple[Tensor, Tensor, Tensor]:
    def objective(trial: Tensor, targets: Tensor, pixels: Tensor | None = None) -> Tensor:
        strangeness = method.prior(trial) if method.prior else trial.square().sum(dim=(1, 2)) / 2
        return squared_error(decoder, trial, targets, pixels) + method.prior_weight * strangeness

    subsets = _pixel_subsets(images, method.pixel_share)
    steps = torch.zeros(len(images), dtype=torch.long, device=images.device)
    active = squared_error(decoder, latents, images) > method.tolerance
    for spent in range(0, method.steps, ROUND):
        if not active.any():
            break
        targets, start = images[active], latents[active]
        length = min(ROUND, method.steps - spent)
        trial = start
        if method.prior and method.proposals:
            trial = _try_proposals(method.prior, objective, trial, targets, method.proposals, next(subsets))
        trial = _descend(objective, trial, targets, [next(subsets) for _ in range(length)], method.learning_rate)

        before, after = objective(start, targets), objective(trial, targets)
        latents[active] = torch.where((after < before)[:, None, None], trial, start)
        steps[active] += length
        active[active.clone()] = (after < (1 - LEAST_GAIN) * before) & (after > method.tolerance)
    return latents, steps, ~active


Objective = Callable[[Tensor, Tensor, Tensor | None], Tensor]


def _try_proposals(
    prior: SlotPrior, objective: Objective, latents: Tensor, targets: Tensor, count: int, pixels: Tensor | None
) -> Tensor:
    """Gradients cannot carry a slot from one class to another, so try the jump."""
    best = objective(latents, targets, pixels)
    for slot in range(latents.shape[1]):
        for proposal in prior.proposals(latents, slot, count):
            trial = latents.clone()
            trial[:, slot] = proposal
            value = objective(trial, targets, pixels)
            better = value < (1 - TIE) * best
            latents, best = torch.where(better[:, None, None], trial, latents), torch.where(better, value, best)
    return latents


def _descend(
    objective: Objective, latents: Tensor, targets: Tensor, subsets: list[Tensor | None], rate: float
) -> Tensor:
    latents = latents.clone()
    optimiser = torch.optim.Adam([latents], betas=(0.7, 0.99), eps=1e-5)
    for step, pixels in enumerate(subsets):
        optimiser.param_groups[0]["lr"] = rate * (1 - step / len(subsets))
        latents.grad = _gradient(lambda trial, pixels=pixels: objective(trial, targets, pixels), latents)[1]  # type: ignore[misc]
        optimiser.step()
    return latents.detach()
