"""Trains the layered world model: an image model on single frames, and then dynamics on its frozen slots."""

import copy

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from compogen.data.dataset import Dataset
from compogen.inversion.roles import cluster
from compogen.jobs.images.fitting import replay_stage, train_stage
from compogen.jobs.images.sampling import MOST_ENCODED
from compogen.jobs.stage import resumable_stage
from compogen.metrics.matching import match
from compogen.models.layered.latent import POSE_DIM
from compogen.runs.folder import Run
from compogen.runs.image_model import ImageModel, Stage
from compogen.runs.layered_video import LayeredVideoModel, image_run
from compogen.runs.video_config import VideoConfig
from compogen.runs.video_model import weights_file
from compogen.support.processes import by_first
from compogen.training.batches import Batches, Rows
from compogen.training.clips import clip_starts, episode_lengths
from compogen.training.loop import Loss, Schedule, fit
from compogen.training.state import Checkpoint


def as_stills(dataset: Dataset) -> Dataset:
    """Every frame as an image without labels, in its episode's split."""
    stills = copy.copy(dataset)
    stills.splits = {split: np.sort(clip_starts(dataset, split, 1)) for split in dataset.splits}
    stills.offsets, stills.labels = np.arange(len(dataset.frames) + 1), None
    return stills


def fit_layered(run: Run[VideoConfig], dataset: Dataset, stage: Stage, device: torch.device) -> None:
    """Replay changes the slots, so each stage has dynamics of its own."""
    if stage == "replay":
        LayeredVideoModel.from_run(run, device, "train")  # it says what to do if training is unfinished
    inner, stills = image_run(run), as_stills(dataset)
    by_first(lambda: inner.path.mkdir(exist_ok=True))
    if stage == "train":
        train_stage(inner, stills, device)
    else:
        replay_stage(inner, stills, "ours", device)

    def work(checkpoint: Checkpoint) -> None:
        lines = [line for line in inner.log() if line.pop("stage") == stage]
        run.write_log(f"images/{stage}", lines)
        model = LayeredVideoModel(run, device)
        model.images = ImageModel.from_run(inner, stage, device)
        _fit_dynamics(model, _fewer_episodes(dataset, run.config.clip_length), checkpoint)
        model.save(weights_file(run, stage))

    resumable_stage(run, stage, work)


def _fewer_episodes(dataset: Dataset, length: int) -> Dataset:
    """With as many of the training episodes of that length or more as are worth encoding."""
    episodes = np.random.default_rng(0).permutation(
        dataset.splits["train"][episode_lengths(dataset, "train") >= length]
    )
    lengths, fewer = np.diff(dataset.offsets)[episodes], copy.copy(dataset)
    fewer.splits = dataset.splits | {"train": np.sort(episodes[lengths.cumsum() - lengths < MOST_ENCODED])}
    return fewer


def _fit_dynamics(model: LayeredVideoModel, dataset: Dataset, checkpoint: Checkpoint) -> None:
    config, network, device = model.config, model.network, model.device
    frames = np.sort(clip_starts(dataset, "train", 1))
    found = model.images.encode_all(model.images.frames(dataset, frames))
    actions = np.empty((len(frames), 0), np.float32) if dataset.actions is None else dataset.actions[frames]
    steps, starts = (np.searchsorted(frames, clip_starts(dataset, "train", n)) for n in (2, config.clip_length))
    if network.action_code.values:
        network.action_code.standardise(torch.from_numpy(actions[steps]))
    _choose_identities(model, found, steps, actions[steps])

    codes = torch.cat([model.order(part) for part in found.split(model.batch)]).cpu().numpy()
    rows = [Rows(codes, device, starts, config.clip_length), Rows(actions, device, starts, config.clip_length - 1)]
    batches = Batches(rows, config.training.batch, lambda _, *parts: parts)

    def loss(_: Tensor) -> Loss:
        latents, taken = batches()
        # Not squared, or the few frames in which the encoder errs would outweigh the rest.
        error = functional.smooth_l1_loss(network.predict(latents[:, :-1], taken), latents[:, 1:], beta=0.25)
        return Loss(error * latents.shape[-1], {})

    assert network.dynamics is not None
    schedule, title = Schedule(**config.training.model_dump(exclude={"batch"})), f"training {config.preset}"
    fit(network.dynamics, loss, schedule, batches=batches, seed=config.seed, title=title, checkpoint=checkpoint)


def _choose_identities(model: LayeredVideoModel, latents: Tensor, steps: np.ndarray, actions: np.ndarray) -> None:
    """Cluster the objects' appearances. Where each action moves one object, that object's cluster takes its slot."""
    identities, per_object = model.order.identities, model.network.action_code.per_slot
    centres = cluster(latents[:, 1:, POSE_DIM:].flatten(0, 1), len(identities))[0]
    identities.copy_(functional.normalize(centres, dim=1))
    if per_object:
        places = torch.cat([model.order(part)[:, :-1, :2] for part in latents.split(model.batch)])
        moves = (places[steps + 1] - places[steps]).norm(dim=-1)
        acted = functional.one_hot(torch.from_numpy(actions // per_object), len(identities)).to(moves)
        identities.copy_(identities[match(-(acted.T @ moves)[None])[0]])
