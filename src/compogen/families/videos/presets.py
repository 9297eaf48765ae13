"""Each model of Saanum et al. has a preset at a CPU's sizes and one at the paper's, both fitted to the data."""

from typing import TYPE_CHECKING, Any

import numpy as np

from compogen.data.store.dataset import Dataset
from compogen.families.interface import Settings
from compogen.runs.settings import flatten
from compogen.support.errors import CompogenError
from compogen.training.clips import clip_starts, episode_lengths

if TYPE_CHECKING:
    from compogen.families.videos.model import VideoModel

PAPER = "paper-p-"
PAPER_SIZES: dict[str, Any] = {
    "resolution": 128,
    "window": 2,
    "encoder": {"layers": [(32, 3, 2, 0), *3 * [(32, 3, 1, 0)]], "hidden": 512, "batch_norm": False},
    "dynamics": {"hidden": 512, "width": 512, "depth": 2, "heads": 8, "context": 4},
    "decoder": {"mean_frame": False, "layers": [*3 * [(64, 5, 2)], (64, 5, 1)], "output": (3, 1), "dim": 64},
    "training": {"batch": 512, "learning_rate": 1e-3, "warmup": 0, "final_rate": 1},
}
# Tables 2 to 4 give these for MOVi. They are used for all data that is not Markovian.
PAPER_MOVI = {"dim": 500, "training.learning_rate": 4e-4}
PAPER_EPOCHS = {True: 100, False: 125}  # by whether the data is Markovian
SLOTS_IF_UNKNOWN = 6


def both_sizes(name: str, shared: Settings, cpu: Settings, paper: Settings) -> dict[str, Any]:
    return {name: {**shared, **flatten(cpu)}, PAPER + name: flatten(PAPER_SIZES) | {**shared, **flatten(paper)}}


def is_markov(dataset: Dataset) -> bool:
    return bool(dataset.manifest["properties"].get("markov", False))


def is_on_grid(dataset: Dataset) -> bool:
    """Whether an action moves an object one step in one of four directions."""
    return bool(dataset.manifest["properties"].get("actions_per_object") == 4)


def typical_length(dataset: Dataset) -> int:
    return max(2, int(np.quantile(episode_lengths(dataset, "train"), 0.5, method="lower")))


def paper_steps(model: "VideoModel", dataset: Dataset) -> int:
    """The paper counts epochs, whose examples are frames, transitions, or a Transformer's whole clips."""
    length = model.clip_length if model.config.dynamics.kind == "transformer" else min(2, model.clip_length)
    examples = PAPER_EPOCHS[is_markov(dataset)] * len(clip_starts(dataset, "train", length))
    return -(-examples // (model.config.training.batch * (model.clip_length - length + 1)))


def check_lengths(model: "VideoModel", dataset: Dataset) -> None:
    config = model.config
    longest = int(episode_lengths(dataset, "train").max())
    if longest < model.clip_length:
        setting = (
            f"--dynamics.context {longest - 1}" if config.dynamics.kind == "transformer" else f"--window {longest}"
        )
        raise CompogenError(
            f"Training takes clips of {model.clip_length} frames, and the longest training episode of {dataset.path} "
            f"has {longest}. Use {setting if longest > 1 else 'longer videos'}."
        )
    held_out = np.concatenate([dataset.splits["id"], dataset.splits["ood"]])
    lengths = np.diff(dataset.offsets)[held_out]
    if model.has_dynamics and len(lengths) and lengths.min() <= config.horizon:
        episode, frames, sources = int(held_out[lengths.argmin()]), int(lengths.min()), dataset.sources
        raise CompogenError(
            f"Held-out episode {episode} of {dataset.path}{f' (from {sources[episode]})' if sources else ''} has "
            f"{frames} frames, and a horizon of {config.horizon} steps needs {config.horizon + 1}. "
            f"Use {f'--horizon {frames - 1} or ' if frames > 1 else ''}longer videos."
        )
