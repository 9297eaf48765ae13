"""The whole job on images."""

import torch

from compogen.data.dataset import Dataset
from compogen.jobs.images.fitting import replay_stage, train_stage
from compogen.jobs.stage import started
from compogen.runs.folder import BASELINE, Run
from compogen.runs.image_config import ImageConfig
from compogen.runs.presets import image_config
from compogen.support.processes import by_first


def learn_images(run: Run[ImageConfig], dataset: Dataset, steps: int | None, device: torch.device) -> None:
    """Train the run's model, replay it, and train the supervised baseline beside it."""
    config = run.config
    train_stage(run, dataset, device)
    if config.objective == "supervised":
        return
    if config.encoder.kind != "flat":
        replay_stage(run, dataset, "ours", device)
    if dataset.labels is None:
        return
    path = run.path / BASELINE
    if by_first((path / "config.yaml").exists):
        baseline = Run[ImageConfig](path).config
    else:
        preset = "paper-g-supervised" if config.preset.startswith("paper-g") else "supervised"
        shared = config.model_dump(include={"slots", "resolution", "test_images"})
        if config.encoder.base:
            shared |= config.model_dump(include={"micro_batch": True, "encoder": {"base", "lora", "grid"}})
        baseline = image_config(preset, dataset, config.seed, steps, shared)
    with started(path, baseline, dataset) as supervised:
        train_stage(supervised, dataset, device)
