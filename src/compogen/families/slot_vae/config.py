"""The settings and presets of the slot VAE."""

from typing import Any, Literal

from pydantic import Field, NonNegativeFloat

from compogen.runs.settings import PositiveShare, Section, Share, Width


class LossConfig(Section):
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


PUBLISHED_LOG_VARIANCE = -1.4  # a deviation of a half
SMALL_TRANSFORMER = {"kind": "transformer", "stem": True}
_VIT_SMALL = {
    "kind": "transformer",
    "grid": 14,
    "width": 384,
    "depth": 12,
    "heads": 6,
    "expansion": 4,
    "slot_depth": 5,
}
PAPER_SIZES = {
    "resolution": 224,
    "dim": 64,
    "encoder": _VIT_SMALL,
    "readout_steps": 7500,
    "test_images": 32_000,
    "micro_batch": 8,
    "theory_images": 2,
}
_NARROWED = {
    "dim": 32,
    "decoder": {"kind": "cross-attention", "hidden": 128},
    "replay": {"steps": 1600, "reuse": 8},
    "search": {"pixel_share": 0.25, "steps": 20, "proposals": 0},
}
_PRETRAINED = {
    "encoder": {"kind": "groups", "base": "dinov2", "width": 64, "hidden": 128},
    "training": {"steps": 1500, "learning_rate": 4e-3, "optimiser": "muon"},
}

PRESETS: dict[str, dict[str, Any]] = {
    "cross-attention": _NARROWED
    | {
        "encoder": {"kind": "glimpse", "stem": True, "width": 32, "heads": 1, "hidden": 128},
        "training": {"steps": 5000, "learning_rate": 4e-3, "optimiser": "muon"},
        "loss": {"kl": 5e-6, "penalty": 3e-5, "foreground": 0.01, "pixel_share": 1 / 16},
    },
    "transformer-vae": _NARROWED
    | {
        "encoder": SMALL_TRANSFORMER | {"log_variance": PUBLISHED_LOG_VARIANCE, "places": 1.0, "lean": 6.0},
        "training": {"steps": 7000, "learning_rate": 4e-3, "warmup": 0.02, "optimiser": "muon"},
        "loss": {"kl": 2e-6, "first_dim": 10, "penalty": 1e-4, "ramp": 0.11, "pixel_share": 1 / 16},
    },
    "polynomial": {
        "dim": 24,
        "encoder": SMALL_TRANSFORMER,
        "decoder": {"kind": "polynomial"},
        "loss": {"penalty": 0.01},
    },
    "pretrained": _PRETRAINED
    | {
        "decoder": {"kind": "cross-attention", "hidden": 128},
        "loss": {"kl": 5e-6, "penalty": 2e-4, "groups": 3e-3, "pixel_share": 1 / 32},
        "replay": {"steps": 400, "batch": 16, "real": 8, "reuse": 8},
        "search": {"pixel_share": 1 / 16, "steps": 20, "proposals": 0},
    },
    "features": _PRETRAINED
    | {
        "resolution": 224,
        "decoder": {"kind": "cross-attention", "target": "features", "hidden": 128, "width": 96, "head_dim": 24},
        "loss": {"kl": 2e-4, "penalty": 5e-3, "groups": 0.1},
        "search": {"prior_weight": 1e-3, "steps": 20, "proposals": 0},
    },
    "paper-g-vae": PAPER_SIZES
    | {
        "encoder.log_variance": PUBLISHED_LOG_VARIANCE,
        "decoder": {"kind": "cross-attention", "hidden": 2064, "width": 180, "heads": 12, "head_dim": 43},
        "training": {"steps": 300_000, "learning_rate": 5e-4, "warmup": 1 / 30, "final_rate": 0.1, "clip": None},
        "loss": {"kl": 0.005, "penalty": 0.01, "error": "sum", "ramp": 1 / 30},
    },
}
