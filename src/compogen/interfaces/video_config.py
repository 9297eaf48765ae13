"""The one schema of the built-in families on video, and the losses of Saanum et al. that its settings weigh."""

from typing import Annotated, Any, Literal, Self

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator
from torch import Tensor
from torch.nn import functional

from compogen.data.store.dataset import Dataset
from compogen.interfaces.model import Settings
from compogen.interfaces.parts import PartsConfig
from compogen.nn.world_model import WorldModel
from compogen.runs.settings import Depth, Listed, RunConfig, Section, Side, Slots, TrainingConfig, Width, flatten
from compogen.support.processes import gathered
from compogen.training.frames import Clips, episode_lengths, random_shift
from compogen.training.loop import Loss

NO_NEGATIVES = "A contrastive loss takes its negatives from other clips. Make training.batch 2 or more."
SHARPNESS = 8.0  # the logit of a change that is typical of its action, and of typical length


class Contrast(Section):
    """The settings of a contrastive loss."""

    margin: PositiveFloat = 1.0
    scale: PositiveFloat = 1.0  # of the slot-mean squared distance; C-SWM's is 0.5 / 0.5^2
    anchor: Literal["prediction", "state"] = "prediction"  # what the negatives are pushed away from
    shift: int = Field(default=4, ge=0, le=128)  # CRL's augmentation, in pixels
    inverse: NonNegativeFloat = 0.0  # ours: the weight of telling a discrete action from the code's change

    def energy(self, first: Tensor, second: Tensor) -> Tensor:
        return self.scale * (first - second).square().sum(dim=-1).mean(dim=-1)

    def hinge(self, anchors: Tensor, negatives: Tensor, allowed: Tensor) -> Tensor:
        """The mean of max(0, margin - energy) over latents [clip, time, slots, dim] of the `allowed` pairs of clips.

        The paper draws one negative for each anchor. All of them have the same expectation, less noise, and cost one
        matrix product.
        """
        clips, times, slots = anchors.shape[:3]
        # In bfloat16, or far from the origin, the expansion of the square would lose its digits.
        with torch.autocast("cuda", enabled=False):
            centre = negatives.detach().mean(dim=(0, 1))
            first, second = ((part - centre).flatten(2).flatten(0, 1) for part in (anchors, negatives))
            lengths = first.square().sum(1, keepdim=True) + second.square().sum(1)
            squared = torch.addmm(lengths, first, second.T, alpha=-2)
        shortfall = functional.relu(self.margin - self.scale / slots * squared).view(clips, times, clips, -1)
        return (shortfall.mean(dim=(1, 3)) * allowed).sum() / allowed.sum().clamp(min=1)


def _disjoint(clips: Clips) -> Tensor:
    """Which pairs of clips share no frame. Within a clip, a negative could be the very frame to be predicted."""
    starts = gathered(clips.starts)
    return (starts[:, None] - starts).abs() >= clips.frames.shape[1]


def contrastive_dynamics_loss(model: WorldModel, clips: Clips, contrast: Contrast) -> Loss:
    """Saanum et al., equation 7. With the `state` as anchor it is the loss of Kipf et al. (2019)."""
    latents = model.encode(clips.frames)
    predicted = model.predict(latents[:, :-1], clips.actions)
    positive = contrast.energy(predicted, latents[:, 1:]).mean()
    anchors = predicted if contrast.anchor == "prediction" else latents[:, :-1]
    negative = contrast.hinge(gathered(anchors), gathered(latents[:, 1:]), _disjoint(clips))
    terms = {"positive": positive, "negative": negative}
    if not contrast.inverse:
        return Loss(positive + negative, terms)
    changes, actions = gathered((latents.diff(dim=1).flatten(2).flatten(0, 1), clips.actions.flatten()))
    inverse = _inverse_dynamics_loss(changes, actions, model.action_code.count)
    return Loss(positive + negative + contrast.inverse * inverse, terms | {"inverse": inverse})


def _inverse_dynamics_loss(changes: Tensor, actions: Tensor, count: int) -> Tensor:
    """Ours: each change of code [step, dim] must name its action, by its likeness to the batch's other changes.

    A few objects tell clips apart, so the hinge pays nothing for the last. Its actions can be told apart only if the
    code follows it.
    """
    with torch.autocast("cuda", enabled=False):
        changes = changes * (changes.square().sum(dim=1).mean() + 1e-8).rsqrt()
        taken = functional.one_hot(actions, count).to(changes.dtype)
        likeness = changes @ (changes.T @ taken) - taken * changes.square().sum(dim=1, keepdim=True)
        return functional.cross_entropy(SHARPNESS * likeness / (taken.sum(dim=0) - taken).clamp(min=1), actions)


def contrastive_static_loss(model: WorldModel, clips: Clips, contrast: Contrast) -> Loss:
    """Saanum et al., equation 6, with a random shift as the augmentation h."""
    latents = model.encode(clips.frames)
    views = model.encode(random_shift(clips.frames.flatten(0, 1), contrast.shift).unflatten(0, clips.frames.shape[:2]))
    positive = contrast.energy(latents, views).mean()
    negative = contrast.hinge(gathered(latents), gathered(views), _disjoint(clips))
    return Loss(positive + negative, {"positive": positive, "negative": negative})


# The auto-encoding losses of Saanum et al. As there, squared errors are summed over a frame and over a latent.


def _squared_distance(first: Tensor, second: Tensor) -> Tensor:
    """Its mean over clips and times."""
    return functional.mse_loss(first, second) * first[0, 0].numel()


def autoencoder_loss(model: WorldModel, clips: Clips, frozen_encoder: bool = False) -> Loss:
    """Equation 4. With a frozen encoder (appendix C.1), the decoder has only what the code already holds."""
    with torch.set_grad_enabled(torch.is_grad_enabled() and not frozen_encoder):
        latents = model.encode(clips.frames)
    error = _squared_distance(model.decode(latents), clips.frames)
    return Loss(error, {"mse": error / clips.frames[0, 0].numel()})


def sequential_autoencoder_loss(model: WorldModel, clips: Clips, detached: float = 0.0) -> Loss:
    """Equation 5: the next frame is decoded from the predicted latent.

    Without actions the decoder can draw the next frame from the present code, and the dynamics learn nothing. A larger
    weight on their error only shrinks the code, so ours is on `detached` codes.
    """
    latents = model.encode(clips.frames)
    predicted = model.predict(latents[:, :-1], clips.actions)
    error = _squared_distance(model.decode(predicted), clips.frames[:, 1:])
    prediction = _squared_distance(predicted, latents[:, 1:])
    total = error + prediction
    if detached:
        fixed = latents.detach()
        again = _squared_distance(model.predict(fixed[:, :-1], clips.actions), fixed[:, 1:])
        total = total + detached * (again - again.detach())  # its gradient only, or it would swamp the logged loss
    return Loss(total, {"mse": error / clips.frames[0, 0].numel(), "prediction": prediction})


# The one schema of the built-in families on video, between which `method` moves a run. The defaults are the `cwm`
# preset on Markovian data.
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
        if self.method in ("cwm", "cswm", "crl") and self.frozen is None and self.training.batch < 2:
            raise ValueError(NO_NEGATIVES)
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
