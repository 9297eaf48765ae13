"""The stages of a run on videos, whichever its model."""

import torch

from compogen.data.dataset import Dataset
from compogen.jobs.video.fitting import train_video
from compogen.jobs.video.layered import fit_layered
from compogen.runs.folder import Run
from compogen.runs.image_model import Variant
from compogen.runs.video_config import VideoConfig
from compogen.support.errors import CompogenError


def train_video_stage(run: Run[VideoConfig], dataset: Dataset, device: torch.device) -> None:
    if run.config.method == "layered":
        fit_layered(run, dataset, "train", device)
    else:
        train_video(run, dataset, device)


def replay_video_stage(run: Run[VideoConfig], dataset: Dataset, variant: Variant, device: torch.device) -> None:
    if run.config.method != "layered" or variant != "ours":
        raise CompogenError(
            f"{run.path} was trained on videos, where only the preset layered-dynamics has replay, and only ours."
        )
    fit_layered(run, dataset, "replay", device)


def learn_video(run: Run[VideoConfig], dataset: Dataset, device: torch.device) -> None:
    train_video_stage(run, dataset, device)
    if run.config.method == "layered":
        replay_video_stage(run, dataset, "ours", device)
