"""A training step of the paper-size C-SWM on cubes, with its data loading and its optimiser."""

import copy
from functools import partial

import torch

from benchmarks import plain
from benchmarks.bench import Bench
from benchmarks.measuring import Comparison, measure
from compogen.training.frames import window_batches

EPISODES = 100
# The plain step takes fresh memory every time, so a warm-up this many times smaller serves it as well as a whole one.
SAMPLE = 8


def step(bench: Bench) -> Comparison:
    data, device = bench.data("cubes", EPISODES), bench.device
    training = bench.training("paper-p-cswm", data)
    clips = training.batches()
    transitions, size = clips.actions.numel(), clips.frames.shape[-2:]
    model = copy.deepcopy(training.model).train()
    optimiser = torch.optim.Adam(model.parameters(), training.schedule.learning_rate)
    ours = measure(training.stepper(), device)
    del training, clips

    pairs = {count: window_batches(data, 2, count, size, device) for count in (transitions, transitions // SAMPLE)}

    def plain_step(count: int) -> None:
        frames, actions, _ = pairs[count]()
        before, after = (frame.contiguous() for frame in frames.unbind(1))
        optimiser.zero_grad()
        plain.cswm_loss(model, before, actions[:, 0], after, torch.randperm(count, device=device)).backward()
        optimiser.step()

    baseline = measure(partial(plain_step, transitions), device, (partial(plain_step, transitions // SAMPLE), SAMPLE))
    rates = " against ".join(f"{transitions / side.seconds:,.0f}" for side in (ours, baseline))
    return Comparison(ours, baseline, f"{transitions} transitions; {rates} a second")
