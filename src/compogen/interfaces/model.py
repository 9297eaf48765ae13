"""All that the pipeline asks of a family of models, and what one says about an image. A family subclasses `Model`.

Most families start from `images.ImageModel` or `videos.VideoModel`, which fill in whatever can be generic.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from compogen.data.io.overlays import SHOWN_SIDE, as_png, at_side, overlay
from compogen.data.store.dataset import Dataset
from compogen.runs.folder import DataRecord, Stage, Stages
from compogen.runs.settings import RunConfig, override
from compogen.support.errors import CompogenError
from compogen.support.processes import by_first
from compogen.support.registry import is_own_name
from compogen.training.loop import Loss, Schedule, fit
from compogen.training.state import Checkpoint, read_tensors, write_tensors


@dataclass(frozen=True)
class Thing:
    name: str
    confidence: float
    slot: int


@dataclass(frozen=True)
class Prediction:
    """`objects` is empty and `background` is None where the run had no such labels."""

    objects: list[Thing]
    background: Thing | None
    # How badly the decoder explains the image's worst region, or how far a photograph is from those of training.
    surprise: float | None
    unexplained: bool  # it is more surprising or unfamiliar than nearly all of `val`, so trust no name
    latent: np.ndarray = field(repr=False)  # [slot, dim]
    mask: np.ndarray | None = field(repr=False)  # [H, W] slot numbers, over a photograph or over the model's frame
    _picture: Image.Image | None = field(default=None, repr=False, compare=False)  # small, in the mask's shape

    def _repr_png_(self) -> bytes | None:
        """A notebook shows the mask and the names on the picture."""
        return None if self._picture is None else as_png(self._drawn_on(at_side(self._picture, SHOWN_SIDE)))

    def _drawn_on(self, picture: Image.Image) -> Image.Image:
        words = [f"{thing.name} ({thing.confidence:.2f})" for thing in self.objects]
        words += [f"on {self.background.name}"] if self.background else []
        return overlay(picture, self.mask, "\n".join(words + ["unlike training"] * self.unexplained))

    @classmethod
    def plain(cls, objects: list[Thing], mask: np.ndarray | None) -> Self:
        """A baseline's, which has no slots and does not judge itself."""
        return cls(objects, None, None, False, np.empty((0, 0)), mask)


Variant = Literal["ours", "published"]
Settings = Mapping[str, Any]  # by dotted or nested name
Fields = dict[str, Any]  # of a result row
REPLAY_STAGES: dict[Variant, Stage] = {"ours": "replay", "published": "replay-published"}


class Request(NamedTuple):
    """What a user asked to train."""

    preset: str
    dataset: Dataset
    seed: int
    steps: int | None
    settings: dict[str, Any]  # by dotted name


class Method(NamedTuple):
    """One way in which a run gives its answers, and so one line of its results."""

    name: str
    stage: Stage = "train"
    search: Variant | None = None
    variant: Variant = "ours"


def inversions(variant: Variant) -> list[Method]:
    return [
        Method("search", "train", variant, variant),
        Method("replay", REPLAY_STAGES[variant], None, variant),
        Method("replay+search", REPLAY_STAGES[variant], variant, variant),
    ]


def fit_preset(
    config: Any, trained: nn.Module, loss: Callable[[Tensor], Loss], batches: Any, checkpoint: Checkpoint, **more: Any
) -> None:
    """By the config's `training`, with any `more` fields of its `Schedule`."""
    schedule, title = Schedule(**config.training.model_dump(exclude={"batch"}), **more), f"training {config.preset}"
    fit(trained, loss, schedule, batches=batches, seed=config.seed, title=title, checkpoint=checkpoint)


class Model(ABC):
    kind: ClassVar[str]  # as its runs store it
    Config: ClassVar[type[Any]]  # a `RunConfig`
    presets: ClassVar[Mapping[str, Settings]]
    sees: ClassVar[Literal["photos", "small images", "small videos", "real videos"]]  # and so how it is scored
    variants: ClassVar[tuple[Variant, ...]] = ("ours",)  # of search and replay
    builds_on: ClassVar[Mapping[str, tuple[str, ...]]] = {}  # by preset, those of the run that `frozen` must name
    takes_video: ClassVar[bool] = False
    has_masks = True

    def __init__(self, config: Any, data: DataRecord, device: torch.device) -> None:
        """An untrained model, the same for the same seed."""
        self.config, self.data, self.device = config, data, device
        self.notes: list[str] = []  # what its stages found, for the report

    # From a request to a config.

    @classmethod
    def default_preset(cls, dataset: Dataset) -> str | None:
        """The preset that `learn` should pick for such data, if it is one of this family's."""
        return None

    @classmethod
    def preset_config(cls, preset: str) -> Any:
        """Before the data decides anything."""
        return override(cls.Config(kind=cls.kind, preset=preset), cls.presets[preset])

    @classmethod
    @abstractmethod
    def configure(cls, request: Request) -> RunConfig:
        """One of its presets, fitted to the data and then changed by the settings."""

    @classmethod
    def owns(cls, config: Any) -> bool:
        """Asked of configs of its `kind`. Where families share one, a setting can move a run between them."""
        return True

    @classmethod
    def complete(cls, config: Any, request: Request) -> RunConfig:
        """Refuse data that does not suit the config, before a run is begun, and fill in what is left."""
        return config

    # What it offers.

    @classmethod
    def refusal(cls, config: Any, stage: Stage) -> str | None:
        """Why it has no such stage of replay, or None if it has."""
        if stage in (REPLAY_STAGES[variant] for variant in cls.variants):
            return None
        return f"The preset {config.preset} has only our replay, and no published one. Leave out --variant."

    @classmethod
    def methods(cls, config: Any) -> list[Method]:
        return [Method("encoder"), *(method for variant in cls.variants for method in inversions(variant))]

    @classmethod
    def code_name(cls, config: Any) -> str:
        """What a study calls its code before search and replay."""
        return cls.methods(config)[0].name

    @classmethod
    def baseline(cls, config: Any) -> tuple[str, Settings] | None:
        """The preset and settings of a supervised model that `learn` trains beside it, where there are labels."""
        return None

    def fields(self, method: Method | None) -> Fields:
        """What a row must say for it to be understood and repeated. `method` is None for a baseline."""
        return {"variant": method and method.variant, "preset": self.config.preset, "seed": self.config.seed}

    # Learning.

    def run_stage(self, stage: Stage, dataset: Dataset, folder: Stages) -> None:
        """Fit, calibrate and write, unless the folder has that stage. A stopped stage goes on from its checkpoint."""

        def work(checkpoint: Checkpoint) -> None:
            if stage != "train":
                self.read(folder, "train")
            self.fit(stage, dataset, folder, checkpoint)
            by_first(self.calibrate, dataset)
            by_first(self.write, folder, stage)

        folder.once(stage, work)

    @abstractmethod
    def fit(self, stage: Stage, dataset: Dataset, folder: Stages, checkpoint: Checkpoint) -> None:
        """Learn from `train`, in every process. For replay, the model has been read from the stage `train`."""

    def calibrate(self, dataset: Dataset) -> None:  # noqa: B027
        """Whatever follows from the fitted weights, in the first process alone."""

    @abstractmethod
    def state(self) -> dict[str, Tensor]: ...

    @abstractmethod
    def restore(self, state: Mapping[str, Tensor]) -> None: ...

    def write(self, folder: Stages, stage: Stage) -> None:
        write_tensors(folder.weights(stage), self.state(), {"notes": "\n".join(self.notes)} if self.notes else None)

    def read(self, folder: Stages, stage: Stage) -> None:
        if not folder.has(stage):
            reason = None if stage == "train" else self.refusal(self.config, stage)
            raise CompogenError(
                f"{folder.path} has no {stage} stage. {reason}"
                if reason
                else f"{folder.path} has not finished its {stage} stage. Run the same command again."
            )
        state, stored = read_tensors(folder.weights(stage))
        try:
            self.restore(state)
        except (KeyError, RuntimeError, TypeError, ValueError) as error:
            cause = f"the code of {self.kind!r} as it is now" if is_own_name(self.kind) else "the config.yaml beside it"
            raise CompogenError(f"{folder.weights(stage)} does not fit {cause}. Restore them. {error}") from error
        self.notes = stored.get("notes", "").splitlines()

    # Answering.

    def remember_pictures(self) -> None:  # noqa: B027
        """It is about to meet a dataset's pictures, and will meet them again, so it may cache its work on them."""

    @abstractmethod
    def encode(self, inputs: Any, /) -> Tensor: ...

    def codes(self, dataset: Dataset, frames: np.ndarray) -> Tensor:
        """`encode` for some of a dataset's frames. Photographs are used where they are kept, as frames are padded."""
        return self.encode(dataset.frames[frames] if dataset.photos is None else map(dataset.picture, frames.tolist()))

    @abstractmethod
    def predictions(self, pictures: Iterable[Image.Image], search: bool) -> Iterator[Prediction]:
        """One for each picture, in order."""

    @abstractmethod
    def arrays(self, dataset: Dataset, frames: np.ndarray, search: bool) -> Iterator[dict[str, np.ndarray]]:
        """Batches of `slots` for those frames, with `masks` over them if it has any."""
