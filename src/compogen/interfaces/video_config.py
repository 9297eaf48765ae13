"""The one schema of the built-in families on video, between which `method` moves a run.

The defaults are the `cwm` preset on Markovian data.
"""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from compogen.data.store.dataset import Dataset
from compogen.interfaces.model import Settings
from compogen.interfaces.parts import PartsConfig
from compogen.interfaces.video_losses import Contrast
from compogen.runs.settings import Depth, Listed, RunConfig, Section, Side, Slots, TrainingConfig, Width, flatten
from compogen.training.clips import episode_lengths

SMALLEST_SIDE = 20


Padding = Annotated[int, Field(ge=0, le=128)]
Layer = tuple[Width, Side, Side, Padding]  # channels, kernel, stride, padding


class VideoEncoderConfig(Section):
    layers: Annotated[tuple[Layer, ...], Field(min_length=1), Listed] = ((32, 5, 5, 0), (16, 1, 1, 0))
    hidden: Width = 256
    batch_norm: bool = True  # ours, in the distributed encoder; C-SWM's always has it, and Slot Attention's never
    # The kernel, stride and padding that make C-SWM's object maps.
    maps: Annotated[tuple[Side, Side, Padding], Listed] = (3, 1, 1)
    iterations: Depth = 3  # of Slot Attention
    learned_slots: bool = False  # its first slots are learned, and not drawn (Jia et al. 2023)


class DynamicsConfig(Section):
    kind: Literal["mlp", "graph", "transformer"] = "mlp"
    hidden: Width = 256  # of the MLP or the graph network
    batch_norm: bool = False  # ours, in the MLP
    # Transformer:
    width: Width = 64
    depth: Depth = 2
    heads: Depth = 4
    context: Width = 4


class VideoDecoderConfig(Section):
    mean_frame: bool = True  # ours: draw the difference from the mean training frame
    # The rest size the broadcast decoder of Slot Attention and of a frozen CWM; an auto-encoder's mirrors its encoder.
    # Channels, kernel and stride of each transposed convolution; then the kernel and stride of the output layer.
    layers: Annotated[tuple[tuple[Width, Side, Side], ...], Listed] = ((48, 1, 1), (48, 1, 1))
    output: Annotated[tuple[Side, Side], Listed] = (5, 5)
    dim: Width = 32  # of the slots into which a frozen code is split


class VideoLossConfig(Contrast):
    detached: NonNegativeFloat = 0.0  # ours: the weight of seq-ae's error of prediction, for its dynamics alone


class VideoConfig(RunConfig):
    kind: Literal["videos"] = "videos"
    preset: str = "cwm"
    method: Literal["cwm", "cswm", "crl", "ae", "seq-ae", "slot-attention", "layered"] = "cwm"
    frozen: str | None = None  # a CWM run; only a slot decoder on its code is trained
    resolution: int = Field(default=50, ge=SMALLEST_SIDE)  # longer side; larger data is scaled down to it
    slots: Slots = 6  # of C-SWM, Slot Attention and the slot decoder
    dim: Width = 50
    smooth: bool = False  # ours: SiLU for ReLU, and larger initial weights
    encoder: VideoEncoderConfig = VideoEncoderConfig()
    dynamics: DynamicsConfig = DynamicsConfig()
    decoder: VideoDecoderConfig = VideoDecoderConfig()
    loss: VideoLossConfig = VideoLossConfig()
    training: TrainingConfig = TrainingConfig(steps=5000, batch=32, learning_rate=2e-3)  # a batch counts clips
    window: int = Field(default=6, ge=2)  # frames in a clip for the MLP and the graph network
    horizon: PositiveInt = 10
    candidates: int = Field(default=1000, ge=2)
    images: PartsConfig | None = None  # the layered method's model of single frames

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if self.dynamics.width % self.dynamics.heads:
            raise ValueError("dynamics.width must be a multiple of dynamics.heads.")
        if any(kernel < stride for *_, kernel, stride in (*self.decoder.layers, self.decoder.output)):
            raise ValueError("A kernel of the decoder is smaller than its stride, which would leave holes.")
        if any(kernel % 2 == 0 and stride == 1 for *_, kernel, stride in (*self.decoder.layers, self.decoder.output)):
            raise ValueError("A kernel of the decoder at stride 1 must be odd, to keep the size of its grid.")
        if self.dynamics.batch_norm and self.training.batch < 2:
            raise ValueError("dynamics.batch_norm needs a training.batch of 2 or more.")
        if self.frozen is not None and self.method != "cwm":
            raise ValueError("Only a CWM can be frozen. Use the preset slot-decoder.")
        if (self.method == "layered") != (self.images is not None and self.images.encoder.kind == "layered"):
            raise ValueError("The layered method and a layered model of `images` go together. Use layered-dynamics.")
        return self


# Each model of Saanum et al. has a preset at a CPU's sizes and one at the paper's, both fitted to the data.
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
