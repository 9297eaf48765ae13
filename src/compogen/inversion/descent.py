"""Adam on a batch of latents: the inner loop of every search."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from compogen.support.devices import mixed_precision
from compogen.training.capture import Graph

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
