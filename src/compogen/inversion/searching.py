"""Search (paper G, section 4.1): start from the encoder's guess, and find the latent that best explains each image."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from compogen.inversion.decoding import frozen, squared_error
from compogen.inversion.descent import Descent, Objective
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
            return _entropy_search(decoder, images, latents, method)
        return _prior_search(decoder, images, latents, method)


def _entropy_search(decoder: Decoder, images: Tensor, latents: Tensor, method: EntropySearch) -> SearchResult:
    def objective(trial: Tensor, targets: Tensor, _: Tensor | None = None) -> Tensor:
        error = squared_error(decoder, trial, targets) * targets[0].numel()
        if method.readout is None:
            return error
        log_probability = method.readout(trial).log_softmax(dim=-1)
        return error - method.entropy_weight * (log_probability.exp() * log_probability).sum(dim=-1).mean(dim=1)

    descent, earlier = Descent(objective), latents
    descent.start(latents, images)
    for step in range(method.steps):
        if step == method.steps * 3 // 4:
            earlier = descent.latents
        descent.step(method.learning_rate)
    latents = descent.latents
    settled = objective(latents, images) >= (1 - LEAST_GAIN) * objective(earlier, images)
    steps = torch.full_like(settled, method.steps, dtype=torch.long)
    return SearchResult(latents, squared_error(decoder, latents, images), steps, settled)


def _pixel_subsets(images: Tensor, share: float) -> Callable[[int], Tensor | None]:
    """Gives the next so many subsets [subset, pixel] of a sequence that is the same for every batch."""
    if share >= 1:
        return lambda _: None
    generator, count = torch.Generator(images.device).manual_seed(0), images[0, 0].numel()
    kept = max(1, round(share * count))
    return lambda number: torch.stack(
        [torch.randperm(count, generator=generator, device=images.device)[:kept] for _ in range(number)]
    )


def _prior_search(decoder: Decoder, images: Tensor, latents: Tensor, method: PriorSearch) -> SearchResult:
    def strangeness(trial: Tensor) -> Tensor:
        with torch.autocast("cuda", enabled=False):  # bfloat16 cannot tell which prototype is nearest
            distance = method.prior(trial) if method.prior else trial.square().sum(dim=(1, 2)) / 2
        return method.prior_weight * distance

    def objective(trial: Tensor, targets: Tensor, pixels: Tensor | None = None) -> Tensor:
        return squared_error(decoder, trial, targets, pixels) + strangeness(trial)

    subsets, descent = _pixel_subsets(images, method.pixel_share), Descent(objective, (0.7, 0.99), 1e-5)
    steps = torch.zeros(len(images), dtype=torch.long, device=images.device)
    errors = squared_error(decoder, latents, images)
    active = errors > method.tolerance
    for spent in range(0, method.steps, ROUND):
        rows = active.nonzero()[:, 0]  # a round's only wait for the device
        if not len(rows):
            break
        targets, start = images[rows], latents[rows]
        length = min(ROUND, method.steps - spent)
        trial = start
        if method.prior and method.proposals:
            pixels = None if (drawn := subsets(1)) is None else drawn[0]
            trial = _try_proposals(method.prior, objective, trial, targets, method.proposals, pixels)
        rates = [method.learning_rate * (1 - step / length) for step in range(length)]
        trial = descent(trial, targets, rates, subsets(length))

        error = squared_error(decoder, trial, targets)
        before, after = errors[rows] + strangeness(start), error + strangeness(trial)
        latents[rows] = torch.where((after < before)[:, None, None], trial, start)
        errors[rows] = torch.where(after < before, error, errors[rows])
        steps[rows] += length
        active[rows] = (after < (1 - LEAST_GAIN) * before) & (after > method.tolerance)
    return SearchResult(latents, errors, steps, ~active)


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
