"""The contrastive family."""

from typing import Any

import numpy as np
from torch import nn

from compogen.data.store.dataset import Dataset
from compogen.families.contrastive import config as named
from compogen.families.contrastive.loss import contrastive_dynamics_loss, contrastive_static_loss
from compogen.families.contrastive.object_maps import ObjectMapEncoder
from compogen.families.interface import Request
from compogen.families.videos.model import VideoModel
from compogen.families.videos.presets import PAPER, PAPER_MOVI, is_markov, is_on_grid, typical_length
from compogen.nn.video.convolutions import Convolution, FrameShape
from compogen.support.errors import CompogenError
from compogen.training.clips import Clips, clip_starts
from compogen.training.loop import Loss

CHECKED_STEPS = 200
WITHIN_CELLS = 0.8  # of the pixels that change, since an outline may reach into the next cell


class ContrastiveModel(VideoModel):
    presets, retuned = named.PRESETS, {"cwm": ("loss.inverse",)}

    @classmethod
    def default_preset(cls, dataset: Dataset) -> str | None:
        return "cwm"

    @classmethod
    def owns(cls, config: Any) -> bool:
        return config.method in ("cwm", "cswm", "crl") and config.frozen is None

    @classmethod
    def conflicts(cls, config: Any) -> dict[str, object]:
        message = "A contrastive loss takes its negatives from other clips. Make training.batch 2 or more."
        return {message: config.training.batch < 2}

    @classmethod
    def fitted(cls, request: Request) -> dict[str, Any]:
        fitted, dataset = super().fitted(request), request.dataset
        paper, markov = request.preset.startswith(PAPER), is_markov(dataset)
        discrete = dataset.manifest["properties"].get("action_count")
        if request.settings.get("loss.inverse") and not discrete:
            raise CompogenError("loss.inverse needs discrete actions, and this data has none. Leave it at 0.")
        if request.preset == "cwm" and markov and discrete:
            fitted["loss.inverse"] = named.INVERSE
        if cls.presets[request.preset]["method"] != "cswm":
            return fitted | (named.NOT_MARKOV if paper and not markov else {})
        if markov and (objects := dataset.manifest["properties"].get("object_count")):
            fitted["slots"] = objects  # their states say everything, so the background needs no slot
        if paper and markov:
            fitted["window"] = min(named.CSWM_WINDOW, typical_length(dataset))
            fitted["training.batch"] = named.CSWM_TRANSITIONS // (fitted["window"] - 1)
        fitted["dim"] = (
            2 if is_on_grid(dataset) else 4 if markov else PAPER_MOVI["dim"] // fitted["slots"] if paper else 8
        )
        if _moves_between_cells(dataset):
            fitted["encoder"] = named.CELL_ENCODER
        elif paper and dataset.frames.shape[3] > 3:
            fitted["encoder"] = named.STACKED_ENCODER
        return fitted

    @property
    def _has_slots(self) -> bool:
        return self.config.method == "cswm"

    @property
    def shape(self) -> tuple[int, int]:
        return self.config.slots if self._has_slots else 1, self.config.dim

    @property
    def acted_slots(self) -> int:
        return self.config.slots if self._has_slots else 0

    @property
    def has_dynamics(self) -> bool:
        return self.config.method != "crl"

    @property
    def is_published(self) -> bool:
        return super().is_published and not self.config.loss.inverse

    def build_encoder(self, frame: FrameShape) -> nn.Module:
        if not self._has_slots:
            return super().build_encoder(frame)
        layers = [*self.convolutions, Convolution(self.config.slots, *self.config.encoder.maps)]
        return ObjectMapEncoder(frame, layers, self.config.encoder.hidden, self.config.dim)

    def loss(self, clips: Clips) -> Loss:
        loss = contrastive_dynamics_loss if self.has_dynamics else contrastive_static_loss
        return loss(self.network, clips, self.config.loss)


def _moves_between_cells(dataset: Dataset) -> bool:
    """Whether frames are five cells a side, and a step changes little but the cell left and the one entered."""
    if not is_on_grid(dataset) or dataset.resolution != (5 * named.CELL,) * 2:
        return False
    steps = clip_starts(dataset, "train", 2)[:CHECKED_STEPS]
    changed = (dataset.frames[steps] != dataset.frames[steps + 1]).any(axis=3)
    cells = changed.reshape(-1, 5, named.CELL, 5, named.CELL).sum(axis=(2, 4)).reshape(-1, 25)
    return bool(np.sort(cells)[:, -2:].sum() > WITHIN_CELLS * cells.sum())
