"""Everything that is fitted. Only `train` is learned from, and only `val` sets a threshold."""

from dataclasses import fields
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from compogen.data.dataset import Dataset
from compogen.inversion.decoding import squared_error
from compogen.inversion.prior import SlotPrior
from compogen.inversion.replaying import PooledReplay, RoleReplay, replay
from compogen.inversion.scene_search import candidates
from compogen.jobs.stage import resumable_stage
from compogen.methods.layered import LayeredWeights, layered_loss
from compogen.methods.layered_replay import layered_replay_loss
from compogen.methods.slot_vae import VaeWeights, slot_vae_loss
from compogen.methods.supervised import supervised_loss
from compogen.metrics.readout import fit_readout
from compogen.models.group_encoder import GroupEncoder
from compogen.models.layered.decoder import LayeredDecoder
from compogen.models.layered.encoder import LayeredEncoder
from compogen.runs.folder import Run
from compogen.runs.image_config import ImageConfig
from compogen.runs.image_model import ImageModel, Stage, Variant, stage_file
from compogen.support.errors import CompogenError
from compogen.training.loop import Loss, Schedule, fit
from compogen.training.state import Checkpoint

REPLAY_STAGES: dict[Variant, Stage] = {"ours": "replay", "published": "replay-published"}
# Readouts and replay hold latents in memory, so beyond this they use a sample of `train`.
MOST_ENCODED = 30_000
MOST_VALIDATED = 500
MOST_GROUPED_VALUES = 2**26  # of the features that the groups encoder learns the foreground from


def sample(indices: np.ndarray, most: int) -> np.ndarray:
    """All of them, or the same random `most` every time."""
    return indices if len(indices) <= most else np.sort(np.random.default_rng(0).permutation(indices)[:most])


def validation_indices(dataset: Dataset) -> np.ndarray:
    return sample(dataset.splits["val" if len(dataset.splits["val"]) else "train"], MOST_VALIDATED)


def train_stage(run: Run[ImageConfig], dataset: Dataset, device: torch.device) -> None:
    def work(checkpoint: Checkpoint) -> None:
        config, model = run.config, ImageModel(run, device)
        images = model.frames(dataset, dataset.splits["train"])
        targets = _targets(model, dataset, images.indices) if model.decoder is None else None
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
        _calibrate(model, dataset)
        model.save(stage_file(run, "train"))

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
        _calibrate(model, dataset)
        model.save(stage_file(run, REPLAY_STAGES[variant]))

    resumable_stage(run, REPLAY_STAGES[variant], work)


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


def _targets(model: ImageModel, dataset: Dataset, indices: np.ndarray) -> Tensor:
    assert dataset.labels is not None
    labels = dataset.labels
    return model.classes.targets(labels.objects[indices], labels.background[indices], model.config.all_slots).to(
        model.device
    )


@torch.no_grad()
def _calibrate(model: ImageModel, dataset: Dataset) -> None:
    """Fit what depends on an unsupervised encoder's slots: the readout, search's prior, and thresholds from `val`."""
    if model.decoder is None:
        return
    config = model.config
    images = model.frames(dataset, sample(dataset.splits["train"], MOST_ENCODED))
    latents = model.encode_all(images)
    if model.readout is not None:
        targets = _targets(model, dataset, images.indices)
        shown = latents
        if isinstance(model.decoder, LayeredDecoder):
            # Search makes doubtful objects wholly present, so the readout must know scenery by its appearance too.
            shown, targets = torch.cat([latents, candidates(model.decoder.shape, latents)]), targets.repeat(2, 1)
            shown[..., list(model.decoder.layout.position)] = 0  # or it would tell scenery by where it stands
        model.readout = fit_readout(shown, targets, model.classes.empty + 1, config.readout_steps, config.seed)
        model.readout.weight[:, (shown == 0).all(dim=1).all(dim=0)] = 0
    if not model.flat:  # prototypes of whole scenes would pull search back to the combinations seen
        model.prior = SlotPrior.fit(latents, model.decoder, config.search.prototypes)

    held_out = model.frames(dataset, validation_indices(dataset))
    guesses = model.encode_all(held_out)
    parts = held_out.parts(model.batch)
    misfit = model.surprise if isinstance(model.decoder, LayeredDecoder) else partial(squared_error, model.decoder)
    errors = torch.cat([misfit(guesses[part], held_out[part]) for part in parts])
    model.tolerance = errors.quantile(config.search.left_alone).item() if config.search.left_alone else 0.0
    searched = (model.infer(held_out.inputs(part), held_out[part], "ours") for part in parts)
    scores = [model.surprise(found, held_out[part]) for found, part in zip(searched, parts, strict=True)]
    model.most_surprise = torch.cat(scores).quantile(1 - config.flagged).item()
