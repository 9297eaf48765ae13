"""What the benchmarks share: a device, data, and the training steps of real presets."""

import itertools
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

import compogen
from compogen.data import Dataset, import_dataset, list_images
from compogen.training import loop
from compogen.training.batches import Batches
from compogen.worlds import make


class Training(NamedTuple):
    """What a job gives the training loop."""

    model: nn.Module
    loss: Callable[[Tensor], loop.Loss]
    schedule: loop.Schedule
    batches: Batches[Any] | None
    title: str

    def stepper(self) -> Callable[[], None]:
        """Each call takes the next step, as `fit` would."""
        take, numbers = loop.Step(*self), itertools.cycle(range(self.schedule.steps))
        self.model.train()
        return lambda: take(next(numbers))


class _Intercepted(Exception):
    pass


def training_of(job: Callable[[], object]) -> Training:
    """Run `job` until it is about to train. Benchmarks thus time the product's own losses and settings."""

    def intercept(*arguments: Any) -> None:
        raise _Intercepted(*arguments)

    with mock.patch.object(loop, "Step", intercept):
        try:
            job()
        except _Intercepted as stopped:
            return Training(*stopped.args)
    raise RuntimeError("The job ended without training.")


def davis_labels(frames: Path) -> list[np.ndarray]:
    """Of a clip's folder of frames. DAVIS 2017's masks have a palette, and 2016's are black and white."""
    masks = map(Image.open, list_images(frames.parents[2] / "Annotations" / "480p" / frames.name))
    return [np.array(one if one.mode == "P" else one.convert("1"), int) for one in masks]


@dataclass(frozen=True)
class Bench:
    device: torch.device
    folder: Path  # for data and runs
    run: Path | None = None
    base: str = "facebook/dinov2-small"
    photos: Path = Path(__file__).parents[2] / "shared" / "samples" / "photos"  # with coco/, davis/ and actions/
    peer: Path | None = None

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder))

    def data(self, world: str, size: int | None = None, resolution: int | None = None) -> Dataset:
        path = self.folder / f"{world}-{size}-{resolution}"
        return Dataset(path) if path.exists() else make(world, path, size=size, resolution=resolution)

    def imported(self, name: str) -> Dataset:
        path = self.folder / Path(name).stem
        return Dataset(path) if path.exists() else import_dataset(self.photos / name, path)

    def training(self, preset: str, data: Dataset, settings: dict[str, Any] | None = None) -> Training:
        out, device = self.new_folder(), str(self.device)
        return training_of(lambda: compogen.train(preset, data, out, settings=settings, device=device))
