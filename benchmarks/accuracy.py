"""The time for which the `cross-attention` preset must train before its encoder names seen combinations."""

from unittest import mock

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks import plain
from benchmarks.bench import Bench
from benchmarks.measuring import Comparison, Measured, clock
from compogen.data import Dataset
from compogen.data.store.dataset import sample
from compogen.inversion.decoding import frozen
from compogen.metrics.accuracy import accuracies, tally
from compogen.metrics.readout import Classes, fit_readout
from compogen.nn.cross_attention import CrossAttentionDecoder
from compogen.support.progress import say
from compogen.training.frames import to_tensor
from compogen.training.state import seeded

ACCURACY = 0.98
STEPS_BETWEEN_CHECKS = 200
MOST_ENCODED = 4000


@torch.no_grad()
def _accuracy(encoder: nn.Module, data: Dataset, device: torch.device) -> float:
    def encode(indices: np.ndarray) -> Tensor:
        parts = (data.frames[indices[first : first + 256]] for first in range(0, len(indices), 256))
        with frozen(encoder):
            return torch.cat([encoder(to_tensor(part, data.resolution, device)) for part in parts])

    labels = data.labels
    classes = Classes(len(labels.object_names), len(labels.background_names))
    train, test = (sample(data.splits[split], MOST_ENCODED) for split in ("train", "id"))
    slots = encode(train)
    targets = classes.targets(labels.objects[train], labels.background[train], slots.shape[1])
    named = classes.name(fit_readout(slots, targets, classes.empty + 1)(encode(test)))
    return accuracies(tally(named.objects, named.background, labels.objects[test], labels.background[test]))["accuracy"]


def _train(bench: Bench, name: str, settings: dict[str, float]) -> tuple[Measured, int, float]:
    """The time, steps and accuracy at the first check that passes, or at the end. The clock stops for checks."""
    data = bench.data("creatures")
    bench.training("cross-attention", data, settings).stepper()()  # so that neither side pays for torch's start
    training = bench.training("cross-attention", data, settings)
    step, seconds, done, accuracy = training.stepper(), 0.0, 0, 0.0
    with seeded(0, bench.device):
        while accuracy < ACCURACY and done < training.schedule.steps:
            started = clock(bench.device)
            for _ in range(count := min(STEPS_BETWEEN_CHECKS, training.schedule.steps - done)):
                step()
            seconds, done = seconds + clock(bench.device) - started, done + count
            accuracy = _accuracy(training.model[0], data, bench.device)
            say(f"{name}: ID accuracy {accuracy:.3f} after {done} steps and {seconds:.1f} s")
    return Measured(seconds), done, accuracy


def train_to_accuracy(bench: Bench) -> Comparison:
    ours, steps, accuracy = _train(bench, "ours", {})
    with mock.patch.object(
        CrossAttentionDecoder, "forward", lambda decoder, latent, _=None: plain.decode(decoder, latent)
    ):
        baseline, plain_steps, theirs = _train(bench, "plain", {"loss.pixel_share": 1.0})
    note = f"ID accuracy {accuracy:.3f} after {steps} steps, against {theirs:.3f} after {plain_steps}"
    return Comparison(
        ours, baseline, note, None if min(accuracy, theirs) >= ACCURACY else f"one never reached {ACCURACY}"
    )
