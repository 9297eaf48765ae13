"""Trains a video model on clips of `train`."""

from collections.abc import Callable
from functools import partial

import torch

from compogen.data.dataset import Dataset
from compogen.jobs.stage import resumable_stage
from compogen.jobs.video.decoding import mean_frame
from compogen.methods.autoencoding import autoencoder_loss, frozen_encoder_loss, sequential_autoencoder_loss
from compogen.methods.contrastive import Contrast, contrastive_dynamics_loss, contrastive_static_loss
from compogen.models.video.mean_frame import FromMeanFrame
from compogen.models.video.world_model import WorldModel
from compogen.runs.folder import Run
from compogen.runs.video_config import VideoConfig
from compogen.runs.video_model import VideoModel, weights_file
from compogen.training.clips import Clips, clip_starts, window_batches
from compogen.training.loop import Loss, Schedule, fit
from compogen.training.state import Checkpoint


def objective_of(config: VideoConfig) -> Callable[[WorldModel, Clips], Loss]:
    contrast = Contrast(**config.loss.model_dump(exclude={"shift"}))
    if config.frozen is not None:
        return frozen_encoder_loss
    if config.method in ("cwm", "cswm"):
        return partial(contrastive_dynamics_loss, contrast=contrast)
    if config.method == "crl":
        return partial(contrastive_static_loss, contrast=contrast, shift=config.loss.shift)
    return sequential_autoencoder_loss if config.method == "seq-ae" else autoencoder_loss


def train_video(run: Run[VideoConfig], dataset: Dataset, device: torch.device) -> None:
    def work(checkpoint: Checkpoint) -> None:
        config, model = run.config, VideoModel(run, device)
        network = model.network
        trained: torch.nn.Module = network
        if dataset.actions is not None and run.data.action_values:
            network.action_code.standardise(torch.from_numpy(dataset.actions[clip_starts(dataset, "train", 2)]))
        if isinstance(network.decoder, FromMeanFrame):
            network.decoder.mean.copy_(mean_frame(model, dataset))
        if config.frozen is not None:
            source = VideoModel.from_run(Run(config.frozen), device).network
            network.encoder, network.dynamics = source.encoder, source.dynamics
            assert network.decoder is not None
            trained = network.decoder  # the encoder stays in evaluation mode, so its batch statistics are frozen too

        objective = objective_of(config)
        batches = window_batches(dataset, config.clip_length, config.training.batch, model.size, device)
        fit(
            trained,
            lambda _: objective(network, batches()),
            Schedule(**config.training.model_dump(exclude={"batch"})),
            batches=batches,
            seed=config.seed,
            title=f"training {config.preset}",
            checkpoint=checkpoint,
        )
        model.save(weights_file(run))

    resumable_stage(run, "train", work)
