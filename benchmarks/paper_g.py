"""Brady et al.'s four steps at its sizes: a ViT-S, the published decoder, batch 32 and 224 px."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from benchmarks import plain
from benchmarks.bench import Bench, training_of
from benchmarks.measuring import Measured, measure
from compogen.inversion import PooledReplay, replay
from compogen.inversion.decoding import frozen, squared_error
from compogen.inversion.searching import Descent
from compogen.training.frames import to_tensor

BATCH, SIDE, SCENES = 32, 224, 300
SAMPLED = 64
KL_WEIGHT, PENALTY_WEIGHT = 0.005, 0.01


class Steps(NamedTuple):
    name: str
    ours: Measured
    plain: Measured
    plain_mixed: Measured | None  # under bfloat16 autocast, on CUDA


def _baselines(
    weights: Iterable[Tensor], loss: Callable[[slice], Tensor], device: torch.device, size: int
) -> tuple[Measured, Measured | None]:
    """Eager Adam on a batch that is already on the device, in parts of `size`."""
    optimiser = torch.optim.Adam(weights, 1e-4)

    def timed(mixed: bool) -> Measured:
        def step() -> None:
            optimiser.zero_grad()
            for first in range(0, BATCH, size):
                with torch.autocast("cuda", torch.bfloat16, enabled=mixed):
                    total = loss(slice(first, first + size))
                (total * size / BATCH).backward()
            optimiser.step()

        return measure(step, device)

    return timed(False), timed(True) if device.type == "cuda" else None


def _search_step(decoder: nn.Module, readout: nn.Module, latents: Tensor, images: Tensor, one_in: int) -> Measured:
    def objective(trial: Tensor, targets: Tensor, pixels: Tensor | None) -> Tensor:
        log_probability = readout(trial).log_softmax(dim=-1)
        entropy = -(log_probability.exp() * log_probability).sum(dim=-1).mean(dim=1)
        return squared_error(decoder, trial, targets, pixels) * targets[0].numel() + 10 * entropy

    def subset() -> Tensor | None:
        return torch.randperm(SIDE**2, device=images.device)[: math.ceil(SIDE**2 / one_in)] if one_in > 1 else None

    descent = Descent(objective)
    descent.start(latents, images, subset()[None] if one_in > 1 else None)
    return measure(lambda: descent.step(1e-3, subset()), images.device)


def steps(bench: Bench) -> Iterator[Steps]:
    data, device = bench.data("creatures", SCENES, SIDE), bench.device
    images = to_tensor(data.frames[:BATCH], data.resolution, device)
    whole = {"training.batch": BATCH, "micro_batch": BATCH}
    size = plain.images_at_once(device, BATCH, SIDE**2)

    training = bench.training("paper-g-supervised", data, whole)
    ours, (encoder, readout) = measure(training.stepper(), device), training.model
    with torch.no_grad():
        latents = encoder(images)
        targets = torch.randint_like(readout(latents).argmax(dim=-1), readout.out_features)

    def supervised(part: slice) -> Tensor:
        return plain.supervised_loss(encoder, readout, images[part], targets[part])

    yield Steps("supervised", ours, *_baselines(training.model.parameters(), supervised, device, BATCH))

    sampled = measure(bench.training("paper-g-vae", data, whole | {"loss.pixel_share": 1 / SAMPLED}).stepper(), device)
    training = bench.training("paper-g-vae", data, whole)
    ours, (encoder, decoder) = measure(training.stepper(), device), training.model

    def vae(part: slice) -> Tensor:
        return plain.vae_loss(encoder, decoder, images[part], KL_WEIGHT, PENALTY_WEIGHT)

    baselines = _baselines(training.model.parameters(), vae, device, size)
    yield Steps("VAE", ours, *baselines)
    yield Steps(f"VAE, 1/{SAMPLED} of the pixels", sampled, *baselines)

    def replayed(part: slice) -> Tensor:
        shuffled = latents.flatten(0, 1)[torch.randperm(latents[..., 0].numel(), device=device)].view_as(latents)
        return plain.replay_loss(encoder, decoder, shuffled[part])

    ours = measure(training_of(lambda: replay(encoder, decoder, images, PooledReplay(batch=BATCH))).stepper(), device)
    yield Steps("replay", ours, *_baselines(encoder.parameters(), replayed, device, size))

    trial = latents.clone().requires_grad_()

    def searched(part: slice) -> Tensor:
        return plain.search_objective(plain.decode(decoder, trial[part]).values, images[part], readout(trial[part]))

    with frozen(decoder, readout):
        baselines = _baselines([trial], searched, device, size)
        yield Steps("search", _search_step(decoder, readout, latents, images, 1), *baselines)
        sampled = _search_step(decoder, readout, latents, images, SAMPLED)
        yield Steps(f"search, 1/{SAMPLED} of the pixels", sampled, *baselines)
