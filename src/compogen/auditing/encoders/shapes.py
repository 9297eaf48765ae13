"""Tells patch tokens, slots and flat vectors apart, and gives all of them one shape."""

from torch import Tensor

from compogen.runs.audit_config import FeatureKind
from compogen.support.errors import CompogenError

FEWEST_PATCHES = 16


def detect_kind(features: Tensor) -> FeatureKind:
    tokens = _tokens(features).shape[1]
    if tokens == 1:
        return "flat"
    return "slots" if features.ndim == 3 and tokens < FEWEST_PATCHES else "patches"


def as_tokens(features: Tensor, kind: FeatureKind, name: str) -> Tensor:
    """[image, token, dim]. A flat vector is one token."""
    if not features[0].numel():
        raise CompogenError(f"{name} gives features of shape {list(features.shape)}, which hold nothing. Check it.")
    if not all(part.isfinite().all() for part in features.split(256)):
        raise CompogenError(f"The features of {name} hold NaN or infinity. Check that the model has not diverged.")
    if kind == "flat":
        return features.flatten(1)[:, None]
    if features.ndim == 2:
        raise CompogenError(f"{name} gives one vector for each image, and no {kind}. Leave out --features.")
    return (features.flatten(2) if kind == "slots" else _tokens(features)).contiguous()


def _tokens(features: Tensor) -> Tensor:
    if features.ndim == 2:
        return features[:, None]
    if features.ndim == 3:
        return features
    # A map is [image, dim, h, w], as PyTorch has it, unless only [image, h, w, dim] would be square.
    is_dim_last = features.ndim == 4 and features.shape[1] == features.shape[2] != features.shape[3]
    return features.flatten(1, 2) if is_dim_last else features.flatten(2).mT
