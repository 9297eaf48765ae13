"""A world model on the slots of the layered image model (ours), which replay and search can repair."""

import copy
from collections.abc import Callable
from typing import Any, Self, cast

import torch
from torch import Tensor, nn

from compogen.models.protocols import Decoded
from compogen.models.video.slot_order import SlotOrder
from compogen.runs.folder import Run
from compogen.runs.image_config import ImageConfig
from compogen.runs.image_model import ImageModel, Stage
from compogen.runs.video_config import VideoConfig
from compogen.runs.video_model import VideoModel, weights_file

IMAGES = "images"  # the folder within the run that holds the image model's weights


def image_run(run: Run[VideoConfig]) -> Run[ImageConfig]:
    """The run as the stages of an image model see it."""
    inner: Run[Any] = copy.copy(run)
    inner.config, inner.path = run.config.images, run.path / IMAGES
    return inner


class _Calling(nn.Module):
    def __init__(self, function: Callable[[Tensor], Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, values: Tensor) -> Any:
        return self.function(values)


class LayeredVideoModel(VideoModel):
    """`images` is the image model. With `searching`, every frame that is encoded is searched as well."""

    def __init__(self, run: Run[VideoConfig], device: torch.device) -> None:
        super().__init__(run, device)
        self.images, self.searching = ImageModel(image_run(run), device), False
        self.order = cast(SlotOrder, self.network.encoder)
        self.network.encoder = nn.Sequential(_Calling(self._infer), self.order)
        self.network.decoder = _Calling(self._paint)

    @classmethod
    def from_run(cls, run: Run[VideoConfig], device: torch.device, stage: Stage | None = None) -> Self:
        """The model after `stage`; by default, after replay if that has run."""
        stage = stage or ("replay" if weights_file(run, "replay").exists() else "train")
        model = super().from_run(run, device, stage)
        model.images = ImageModel.from_run(image_run(run), stage, device)
        return model

    def _infer(self, frames: Tensor) -> Tensor:
        frames = frames.contiguous()
        return self.images.infer(frames, frames, "ours" if self.searching else None)

    def _paint(self, latents: Tensor) -> Decoded:
        assert self.images.decoder is not None
        return self.images.decoder(latents.roll(1, dims=1))


def video_model_class(config: VideoConfig) -> type[VideoModel]:
    return LayeredVideoModel if config.method == "layered" else VideoModel
