"""The stages of training: the model itself, and replay. They see only `train`."""

from dataclasses import fields
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from compogen.data.dataset import Dataset
from compogen.inversion.replaying import PooledReplay, RoleReplay, replay
from compogen.jobs.images.calibration import calibrate, slot_targets
from compogen.jobs.images.sampling import MOST_ENCODED, sample
from compogen.jobs.stage import resumable_stage
from compogen.methods.layered import LayeredWeights, layered_loss
from compogen.methods.layered_replay import layered_replay_loss
from compogen.methods.slot_vae import VaeWeights, slot_vae_loss
from compogen.methods.supervised import supervised_loss
from compogen.models.group_encoder import GroupEncoder
from compogen.models.layered.decoder import LayeredDecoder
from compogen.models.layered.encoder import LayeredEncoder
from compogen.runs.folder import Run
from compogen.runs.image_config import ImageConfig
from compogen.runs.image_model import ImageModel, Stage, Variant, stage_file
from compogen.support.errors import CompogenError
from compogen.support.processes import by_first
from compogen.training.loop import Loss, Schedule, fit
from compogen.training.state import Checkpoint

REPLAY_STAGES: dict[Variant, Stage] = {"ours": "replay", "published": "replay-published"}
MOST_GROUPED_VALUES = 2**26  # of the features that the groups encoder learns the foreground from


def train_stage(run: Run[ImageConfig], dataset: Dataset, device: torch.device) -> None:
    def work(checkpoint: Checkpoint) -> None:
        config, model = run.config, ImageModel(run, device)
        images = model.frames(dataset, dataset.splits["train"])
        targets = slot_targets(model, dataset, images.indices) if model.decoder is None else None
        weights = VaeWeights(**config.loss.model_dump())
        if isinstance(model.encoder, GroupEncoder):
            seen = sample(np.arange(len(images)), MOST_GROUPED_VALUES // images.inputs(np.arange(1)).numel())
            model.encoder.grouping.fit(model.encoder.patches(images.inputs(seen)))

        batches = images.batches(config.images_at_once)

        def loss(done: Tensor) -> Loss:
            batch = batches()
            if isinstance(model.encoder, LayeredEncoder):
                return layered_loss(*_layered(model), batch.targets, _layered_weights(config), done)[0]
            if model.decoder is not None:
                return slot_vae_loss(model.encoder, model.decoder, batch.targets, weights, done, batch.inputs)
            assert model.readout is not None and targets is not None
            return supervised_loss(model.encoder, model.readout, batch.inputs, targets[batch.places])

        trained = nn.ModuleList(filter(None, [model.encoder, model.decoder or model.readout]))
        micro_batches = config.training.batch // config.images_at_once
        schedule = Schedule(**config.training.model_dump(exclude={"batch"}), micro_batches=micro_batches)
        title = f"training {config.preset}"
        fit(trained, loss, schedule, batches=batches, seed=config.seed, title=title, checkpoint=checkpoint)
        by_first(_finish, model, dataset, stage_file(run, "train"))

    resumable_stage(run, "train", work)


def replay_stage(run: Run[ImageConfig], dataset: Dataset, variant: Variant, device: torch.device) -> None:
    def work(checkpoint: Checkpoint) -> None:
        model = ImageModel.from_run(run, "train", device)
        if model.decoder is None or model.flat:
            raise CompogenError(f"Replay recombines a decoder's slots, and {run.path} has none. Use a slot VAE preset.")
        if variant == "ours" and isinstance(model.encoder, LayeredEncoder):
            _replay_layers(model, dataset, checkpoint)
        else:
            _replay_slots(model, dataset, variant, checkpoint)
        by_first(_finish, model, dataset, stage_file(run, REPLAY_STAGES[variant]))

    resumable_stage(run, REPLAY_STAGES[variant], work)


def _finish(model: ImageModel, dataset: Dataset, weights: Path) -> None:
    calibrate(model, dataset)
    model.save(weights)


def _layered(model: ImageModel) -> tuple[LayeredEncoder, LayeredDecoder]:
    assert isinstance(model.encoder, LayeredEncoder) and isinstance(model.decoder, LayeredDecoder)
    return model.encoder, model.decoder


def _layered_weights(config: ImageConfig) -> LayeredWeights:
    return LayeredWeights(**config.layers.model_dump(include={field.name for field in fields(LayeredWeights)}))


def _replay_layers(model: ImageModel, dataset: Dataset, checkpoint: Checkpoint) -> None:
    config, parts = model.config, _layered(model)
    batches = model.frames(dataset, dataset.splits["train"]).batches(config.replay.real)

    def loss(done: Tensor) -> Loss:
        return layered_replay_loss(*parts, batches().targets, _layered_weights(config), done, config.replay.batch)

    shared = config.training.model_dump(include={"clip", "optimiser"})
    schedule = Schedule(config.replay.steps, config.replay.learning_rate, **shared)
    fit(nn.ModuleList(parts), loss, schedule, batches=batches, seed=config.seed, title="replay", checkpoint=checkpoint)


def _replay_slots(model: ImageModel, dataset: Dataset, variant: Variant, checkpoint: Checkpoint) -> None:
    assert model.decoder is not None
    config = model.config
    method = (
        RoleReplay(**config.replay.model_dump())
        if variant == "ours"
        else PooledReplay(**config.published_replay.model_dump())
    )
    images = model.frames(dataset, sample(dataset.splits["train"], MOST_ENCODED))
    frozen_base = model.base if images.features and not model.decodes_features else None
    replay(
        model.encoder,
        model.decoder,
        images,
        method,
        latents=model.encode_all(images),
        prepare=frozen_base,
        seed=config.seed,
        checkpoint=checkpoint,
    )
