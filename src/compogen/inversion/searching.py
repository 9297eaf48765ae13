"""Search (Brady et al., section 4.1): from the encoder's guess, find the latent that best explains each image."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from compogen.inversion.decoding import (
    check_decoder,
    check_images,
    check_latents,
    check_method,
    first_guess,
    frozen,
    layout_of,
    squared_error,
)
from compogen.inversion.replaying import cluster
from compogen.nn.protocols import Decoder, Encoder
from compogen.support.devices import mixed_precision
from compogen.support.errors import plain_arguments, require_between
from compogen.training.capture import Graph

# The prior is what slots looked like in training. Search without it drifts to latents that no readout has seen.
MOST_CLUSTERED = 4000


class SlotPrior:
    """Typical training slots, which keep `PriorSearch` near latents that a readout has seen.

    Each slot is judged alone, so an unseen combination costs no more than a seen one. Make one with `fit`.

    Args:
        prototypes: The typical values of each slot [slot, prototype, dim].
        decoder: Its `layout`, if it has one, says which dimensions are position. Those are not judged.

    Example:
        >>> latents = torch.randn(100, 2, 3)  # of the training images
        >>> prior = SlotPrior.fit(latents, lambda z: z[:, None], prototypes=8)
        >>> list(prior.prototypes.shape), list(prior(latents[:5]).shape)
        ([2, 8, 3], [5])
    """

    def __init__(self, prototypes: Tensor, decoder: Decoder) -> None:
        self.prototypes = prototypes  # [slot, prototype, dim]
        self._content = _content(decoder, prototypes)

    @classmethod
    @plain_arguments
    def fit(cls, latents: Tensor, decoder: Decoder, prototypes: int = 256) -> Self:
        """Cluster the slots of training images, sharing clusters between the slots of one role.

        Args:
            latents: Their latents [image, slot, dim].
            decoder: Its `layout`, if it has one, gives the roles.
            prototypes: The most clusters for each role.
        """
        check_latents("`latents` must be", latents)
        require_between("prototypes", prototypes, 1)
        layout = layout_of(decoder)
        roles = layout.roles if layout else ("any",) * latents.shape[1]
        latents = latents.detach()[:: -(-len(latents) // MOST_CLUSTERED)] * _content(decoder, latents)
        centres = {}
        for role in set(roles):
            slots = latents[:, [index for index, other in enumerate(roles) if other == role]]
            centres[role] = cluster(slots.flatten(0, 1), min(prototypes, len(latents)))[0]
        return cls(torch.stack([centres[role] for role in roles]), decoder)

    def _distances(self, latents: Tensor) -> Tensor:
        """Squared, [slot, image, prototype], less a constant for each slot of each image."""
        return self.prototypes.square().sum(dim=-1)[:, None] - 2 * latents.transpose(0, 1) @ self.prototypes.mT

    def __call__(self, latents: Tensor) -> Tensor:
        """For each image, half the squared distance of its slots from their nearest prototypes."""
        nearest = self._distances(latents.detach()).argmin(dim=-1).T
        typical = self.prototypes[torch.arange(latents.shape[1], device=latents.device), nearest]
        return (latents * self._content - typical).square().sum(dim=(1, 2)) / 2

    def proposals(self, latents: Tensor, slot: int, count: int) -> Tensor:
        """The `count` prototypes [count, image, dim] nearest to one slot, moved to its position."""
        distances = self._distances(latents)[slot]
        nearest = distances.topk(min(count, distances.shape[1]), largest=False).indices.T
        return self.prototypes[slot, nearest] + latents[:, slot] * (1 - self._content)


def _content(decoder: Decoder, latents: Tensor) -> Tensor:
    """Ones for the dimensions that say what a slot is, zeros for those that say where."""
    content = latents.new_ones(latents.shape[-1])
    if layout := layout_of(decoder):
        content[list(layout.position)] = 0
    return content


# Adam on a batch of latents: the inner loop of every search.


# From latents, their targets and a subset of pixels or None, to a value for each image.
Objective = Callable[[Tensor, Tensor, Tensor | None], Tensor]


class Descent:
    """Minimises each image's `objective`, which must obey the rules that `training.loop.fit` gives for a loss.

    Keep one for all the rounds of a search. On CUDA its iteration is captured once, and serves any later batch of
    over a quarter of the size.
    """

    graph: Graph
    _latents: Tensor
    _targets: Tensor
    _moments: Tensor

    def __init__(self, objective: Objective, betas: tuple[float, float] = (0.9, 0.999), eps: float = 1e-8) -> None:
        self._objective, self._betas, self._eps = objective, betas, eps
        self._room = 0
        self._form: object = None

    def __call__(
        self, latents: Tensor, targets: Tensor, rates: Sequence[float], subsets: Tensor | None = None
    ) -> Tensor:
        """The latents after one step at each rate, from fresh moments. `subsets` [step, pixel] are the pixels used."""
        self.start(latents, targets, subsets)
        for step, rate in enumerate(rates):
            self.step(rate, None if subsets is None else subsets[step])
        return self.latents

    @property
    def latents(self) -> Tensor:
        return self._latents[: self._count].clone()

    @torch.no_grad()
    def start(self, latents: Tensor, targets: Tensor, subsets: Tensor | None = None) -> None:
        self._count, self._steps = len(latents), 0
        form = latents.shape[1:], targets.shape[1:], None if subsets is None else subsets.shape[1]
        if form == self._form and self._room // 4 < self._count <= self._room and self.graph.captured:
            # The rows left over go on with their old images, which no other row can see.
            self._latents[: self._count], self._targets[: self._count] = latents, targets
            self._moments.zero_()
            return
        self._room, self._form = self._count, form
        self._latents, self._targets = latents.clone(), targets.clone()
        self._pixels = None if subsets is None else subsets.new_empty(subsets.shape[1])
        self._moments = latents.new_zeros(2, *latents.shape)
        self._rate, self._floor = latents.new_zeros(()), latents.new_zeros(())
        self.graph = Graph(latents.device, "search")

    def step(self, rate: float, pixels: Tensor | None = None) -> None:
        """This never waits for the device."""
        self._steps += 1
        first, second = (1 - beta**self._steps for beta in self._betas)
        self._rate.fill_(rate * math.sqrt(second) / first)
        self._floor.fill_(self._eps * math.sqrt(second))
        if self._pixels is not None and pixels is not None:
            self._pixels.copy_(pixels)
        self.graph.run(self._iterate)

    def _iterate(self) -> None:
        trial = self._latents.detach().requires_grad_()
        with torch.enable_grad(), mixed_precision(trial.device):
            # Summing, unlike averaging, keeps the batch size out of each image's gradient.
            total = self._objective(trial, self._targets, self._pixels).sum()
        (gradient,) = torch.autograd.grad(total, trial)
        mean, square = self._moments
        mean.lerp_(gradient, 1 - self._betas[0])
        square.lerp_(gradient.square(), 1 - self._betas[1])
        self._latents.sub_(self._rate * mean / (square.sqrt() + self._floor))


# Our search checks its progress this often, and lets an image go once a round gains less than this share.
ROUND = 10
LEAST_GAIN = 0.02
# A proposal must win by this share. Otherwise rounding, which varies with the batch, would settle ties.
TIE = 1e-3


class SearchResult(NamedTuple):
    """What `search` returns.

    Attributes:
        latents: The best latents found [image, slots, dim].
        error: Their mean squared error [image].
        steps: The gradient steps spent [image].
        converged: Booleans [image]. Where one is false, more steps would probably lower the error.

    Example:
        >>> latents, error, steps, converged = search(lambda x: x[:, 0], lambda z: z[:, None], torch.rand(1, 1, 2, 3))
        >>> error.tolist(), steps.tolist(), converged.tolist()
        ([0.0], [0], [True])
    """

    latents: Tensor
    error: Tensor
    steps: Tensor
    converged: Tensor


@dataclass(frozen=True)
class EntropySearch:
    """Search as published (appendix B.3): Adam on the summed squared error, plus the entropy of a fitted readout.

    Every image takes every step. The paper's pseudocode averages the error and never clears gradients. We sum, as its
    loss weights suggest, and clear.

    Attributes:
        readout: Maps latents [image, slots, dim] to logits [image, slots, class]. Without it, this is equation 4.3.
        steps: Gradient steps.
        learning_rate: Of Adam.
        entropy_weight: Of the readout's entropy, against the summed error.

    Example:
        >>> method = EntropySearch(readout=nn.Linear(3, 5), steps=20)
        >>> search(lambda x: x[:, 0] / 2, lambda z: z[:, None], torch.rand(2, 1, 2, 3), method).steps.tolist()
        [20, 20]
    """

    readout: Callable[[Tensor], Tensor] | None = None
    steps: int = 300
    learning_rate: float = 1e-3
    entropy_weight: float = 10.0


@dataclass(frozen=True)
class PriorSearch:
    """Our search: stay near the slots seen in training, try similar ones outright, and stop early. It uses no labels.

    Without a prior, latents drift where the decoder is flat, so the error falls and the readout fails. Steps come in
    rounds of 10, and an image leaves once a round gains under 2%.

    Attributes:
        prior: Typical training slots. Without it, a VAE's standard normal prior is used.
        steps: The most gradient steps.
        learning_rate: The rate at the start of each round.
        prior_weight: Of the prior, against the mean squared error.
        proposals: The nearest typical slots that are tried in each slot's place before each round.
        tolerance: An image whose error is below this is left alone.
        pixel_share: The share of pixels decoded in a step. Below 1, the decoder must take `pixels`.

    Example:
        >>> images, decoder = torch.rand(50, 1, 2, 3), lambda z: z[:, None]
        >>> method = PriorSearch(SlotPrior.fit(images[:, 0], decoder))
        >>> bool(search(lambda x: x[:, 0] / 2, decoder, images, method).error.max() < 1e-3)
        True
    """

    prior: SlotPrior | None = None
    steps: int = 40
    learning_rate: float = 0.1
    prior_weight: float = 1e-4
    proposals: int = 4
    tolerance: float = 0.0
    pixel_share: float = 1.0


def search(
    encoder: Encoder, decoder: Decoder, images: Tensor, method: PriorSearch | EntropySearch | None = None
) -> SearchResult:
    """Start from the encoder's guess, and find the latent that best explains each image (Brady et al., equation 4.3).

    No weight changes. An image gets the same answer, to rounding, in any batch.

    Args:
        encoder: Maps images to latents [batch, slots, dim].
        decoder: Maps latents to images, differentiably.
        images: Floats [batch, channel, H, W].
        method: `PriorSearch` (ours, and the default) or `EntropySearch` (published).

    Example:
        >>> images = torch.rand(4, 1, 2, 3)
        >>> found = search(lambda x: x[:, 0] / 2, lambda z: z[:, None], images)  # a poor encoder, and an exact decoder
        >>> list(found.latents.shape), bool(found.error.max() < 1e-3)
        ([4, 2, 3], True)
    """
    method, images = check_method(method or PriorSearch(), (PriorSearch, EntropySearch)), check_images(images)
    with frozen(encoder, decoder, getattr(method, "readout", None)), torch.no_grad():
        latents = first_guess(encoder, images).clone()
        tried = len(images) if isinstance(method, EntropySearch) else 1  # which never decodes part of a batch
        check_decoder(decoder, latents[:tried], images[:tried], needs_gradients=method.steps > 0)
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
