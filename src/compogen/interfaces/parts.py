"""The one schema of the built-in families on small images, whose settings name an encoder and a decoder.

They share it because a setting such as `encoder.kind` moves a run from one to another. A new family needs none of it.
"""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, NonNegativeFloat, model_validator

from compogen.backbones.pretrained import lora_images_at_once, patch_side, require_normalisation
from compogen.interfaces.image_config import ImageConfig
from compogen.interfaces.images import ImageModel
from compogen.interfaces.model import Fields, Method, Request, Settings
from compogen.nn.slot_encoders import FIRST_LOG_VARIANCE, FIRST_PLACES
from compogen.runs.settings import (
    MOST_SLOTS,
    MOST_WIDTH,
    Depth,
    PositiveShare,
    Section,
    Share,
    Side,
    Width,
    override,
    with_folder_resolved,
)
from compogen.support.errors import unknown_name
from compogen.support.registry import DECODERS, ENCODERS, Registry, is_own_name, registry_of

ENCODER_KINDS = "layered", "glimpse", "groups", "transformer", "slot-attention", "flat"
DECODER_KINDS = "layered", "cross-attention", "polynomial", "flat"


def _one_of(built_in: tuple[str, ...], own: Registry) -> AfterValidator:
    """A user's part must be registered by now, so that no run is begun or opened without its code."""

    def check(kind: str) -> str:
        if is_own_name(kind):
            registry_of(kind, own)
        elif kind not in built_in:
            raise ValueError(str(unknown_name(own.kind, kind, (*built_in, *own))).removesuffix("."))
        return kind

    return AfterValidator(check)


class EncoderConfig(Section):
    kind: Annotated[str, _one_of(ENCODER_KINDS, ENCODERS)] = "layered"
    base: str | None = None  # a pretrained encoder in place of the ViT: a short name, a Hub name or a folder
    lora: bool = False
    grid: Side = 8  # patches along the longer side
    stem: bool = False  # embed patches by two convolutions, and not linearly
    places: float = Field(default=FIRST_PLACES, gt=0, le=10)  # the deviation at which position embeddings start
    width: Width = 48
    depth: Depth = 1
    heads: Depth = 2
    expansion: Depth = 2
    slot_depth: Depth = 2  # Transformer layers, or Slot Attention iterations
    log_variance: float = Field(default=FIRST_LOG_VARIANCE, ge=-20, le=2)  # where those two's posterior starts
    lean: float = Field(default=0, ge=0, le=100)  # ours: how far each Transformer query keeps to its part of the image
    hidden: int = Field(default=256, ge=4, le=MOST_WIDTH)  # of the layered, glimpse, groups and flat encoders
    # Layered, glimpse and groups:
    window: PositiveShare = 0.56  # a little more than the largest object, as a share of the longer side
    background_dim: Width = 6


class DecoderConfig(Section):
    kind: Annotated[str, _one_of(DECODER_KINDS, DECODERS)] = "layered"
    target: Literal["pixels", "features"] = "pixels"
    degree: int = Field(default=1, ge=0, le=16)  # of the polynomial decoder
    hidden: int = Field(default=256, ge=4, le=MOST_WIDTH)  # of the MLPs on slots
    # Cross-attention:
    width: Width = 64
    heads: Depth = 4
    head_dim: Width = 16
    depth: Depth = 2


class LossConfig(Section):
    """Of the slot VAE."""

    kl: NonNegativeFloat = 1e-5
    penalty: NonNegativeFloat = 1e-3  # on the decoder's own regulariser
    saliency: NonNegativeFloat = 2e-3  # this and the next apply with the glimpse encoder
    foreground: NonNegativeFloat = 2e-3
    groups: NonNegativeFloat = 3e-3  # on the decoder's masks straying from the groups encoder's
    cross_slot: NonNegativeFloat = 0.0  # on equation 3.2, estimated at random
    cross_slot_order: int = Field(default=2, ge=2, le=16)
    ramp: Share = 0.3  # of training, over which the regularisers rise from zero
    # Ours: a slot starts with only this many dimensions, under the KL weight that follows.
    first_dim: Width | None = None
    first_kl: NonNegativeFloat = 1e-5
    error: Literal["mean", "sum"] = "mean"  # over an image's values
    pixel_share: PositiveShare = 1.0  # decoded in a step


class LayersConfig(Section):
    """The layered model's own settings. It does not use `loss`."""

    canvas: int = Field(default=24, ge=4, multiple_of=4)  # the most pixels along an object's window
    spare_slots: int = Field(default=0, ge=0, lt=MOST_SLOTS)  # on top of `slots`, for scenery that looks like an object
    texture_dim: Width = 8
    overlaps: bool = False  # replay dwells on objects that hide each other
    # In training, against the negative log-likelihood of a pixel:
    presence: NonNegativeFloat = 0.01  # for each object
    colour: NonNegativeFloat = 10.0  # on the objects' squared error, which the likelihood's heavy tails would let go
    median: NonNegativeFloat = 0.0  # on the background's absolute error, as those tails let saturated colours go too
    pattern: NonNegativeFloat = 0.005  # on the texture's share of the colours
    outline: NonNegativeFloat = 0.5  # on objects of one outline having different shape codes
    noise: NonNegativeFloat = 0.4  # on appearance codes, so that they form clusters
    # In search:
    object_cost: NonNegativeFloat = 0.08
    area_cost: NonNegativeFloat = 0.5  # for each pixel covered, which a blob that only tints the background cannot earn


class PartsConfig(ImageConfig):
    kind: Literal["images"] = "images"
    preset: str = "layered"
    objective: Literal["vae", "supervised"] = "vae"
    augment: Literal["off", "usual", "copy-paste"] = "off"  # of a supervised model. The last needs true masks.
    encoder: EncoderConfig = EncoderConfig()
    decoder: DecoderConfig = DecoderConfig()
    loss: LossConfig = LossConfig()
    layers: LayersConfig = LayersConfig()

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        encoder, decoder = self.encoder, self.decoder
        glimpse, flat, vae = encoder.kind == "glimpse", encoder.kind == "flat", self.objective == "vae"
        groups, layered = encoder.kind == "groups", encoder.kind == "layered"
        own = is_own_name(encoder.kind)
        conflicts = {
            "encoder.width must be a multiple of encoder.heads.": not own and encoder.width % encoder.heads,
            "The layered encoder and decoder only work together. Use the layered or cross-attention preset.": (
                layered != (vae and decoder.kind == "layered")
            ),
            "The glimpse encoder learns where to look from reconstruction. Choose another.": glimpse and not vae,
            "The flat encoder needs the flat decoder. Use the unstructured preset.": (
                flat and not (vae and decoder.kind == "flat")
            ),
            "The flat decoder draws pixels, and no features.": decoder.kind == "flat" and decoder.target == "features",
            "Only a supervised model is augmented.": vae and self.augment != "off",
            "A frozen encoder.base is read from cached features, which cannot be augmented. Set augment to off.": (
                encoder.base and not encoder.lora and self.augment != "off"
            ),
            "Too few slots: one is for the background, and objects need at least one more.": (
                (layered or glimpse or groups) and self.slots < 2
            ),
            "dim must exceed encoder.background_dim + 2, to leave room for an appearance.": (
                (glimpse or groups) and self.dim < encoder.background_dim + 3
            ),
            "encoder.base needs the groups, transformer or slot-attention encoder. Use the pretrained preset.": (
                encoder.base and (layered or glimpse or flat or own)
            ),
            "loss.first_dim must be below dim, and suits only the transformer and slot-attention encoders.": (
                self.loss.first_dim
                and (self.loss.first_dim >= self.dim or encoder.kind not in ("transformer", "slot-attention"))
            ),
            "encoder.lean suits only the transformer encoder.": encoder.lean and encoder.kind != "transformer",
            "encoder.lora needs an encoder.base to adapt.": encoder.lora and not encoder.base,
            "Decoding features needs a frozen encoder.base, without LoRA.": (
                decoder.target == "features" and (not encoder.base or encoder.lora)
            ),
            "The groups encoder needs a frozen encoder.base, without LoRA. Use --encoder.kind transformer.": (
                groups and (not encoder.base or encoder.lora)
            ),
            "dim must exceed encoder.background_dim + layers.texture_dim + 6, to leave room for a pose and a shape.": (
                layered and self.dim < encoder.background_dim + self.layers.texture_dim + 7
            ),
            "The layered model replays the parts of real images, so replay.real must be at least 1.": (
                layered and not self.replay.real
            ),
            f"slots and layers.spare_slots must not exceed {MOST_SLOTS} together.": (
                layered and self.slots + self.layers.spare_slots > MOST_SLOTS
            ),
        }
        if found := [message for message, applies in conflicts.items() if applies]:
            raise ValueError(found[0])
        return self


class PartsModel(ImageModel):
    kind, Config = "images", PartsConfig
    binding_remedy = "train and replay for longer, try another seed, or fit --encoder.window to the objects' size"
    config: PartsConfig

    @classmethod
    def complete(cls, config: Any, request: Request) -> PartsConfig:
        if not config.encoder.base:
            return config
        config = with_folder_resolved(config, "encoder.base")
        require_normalisation(config.encoder.base)
        if config.preset.startswith("paper-g") and "encoder.grid" not in request.settings:
            config = override(config, {"encoder.grid": config.resolution // patch_side(config.encoder.base)})
        if config.encoder.lora and "micro_batch" not in request.settings:
            most = lora_images_at_once(config.encoder.base, config.encoder.grid**2)
            if most < config.images_at_once:
                config = override(config, {"micro_batch": math.gcd(most, config.training.batch)})
        return config

    @classmethod
    def baseline(cls, config: Any) -> tuple[str, Settings] | None:
        shared = config.model_dump(include={"slots", "resolution", "test_images"})
        if config.encoder.base:
            shared |= config.model_dump(include={"micro_batch": True, "encoder": {"base", "lora", "grid"}})
        return "paper-g-supervised" if config.preset.startswith("paper-g") else "supervised", shared

    @property
    def patch(self) -> int:
        """Its side in pixels."""
        return max(1, min(self.config.resolution, max(self.data.resolution)) // self.config.encoder.grid)

    @property
    def size(self) -> tuple[int, int]:
        grid, stored = self.config.encoder.grid, self.data.resolution
        height, width = (self.patch * max(1, round(grid * side / max(stored))) for side in stored)
        return height, width

    def fields(self, method: Method | None) -> Fields:
        encoder, decoder = self.config.encoder, self.config.decoder
        pretrained = {"base": encoder.base, "lora": encoder.lora, "target": decoder.target} if encoder.base else {}
        return super().fields(method) | {"decoder": decoder.kind} | pretrained
