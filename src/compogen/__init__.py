"""Learn object representations, test them on unseen combinations, and repair them without new data.

The names here are the public API, with those that `compogen.data`, `compogen.worlds`, `compogen.inversion`,
`compogen.metrics` and `compogen.theory` export. They load on first use, so importing the package does not import torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

from compogen.support.errors import CompogenError
from compogen.support.version import VERSION as __version__

if TYPE_CHECKING:
    from compogen import data as data
    from compogen import inversion as inversion
    from compogen import metrics as metrics
    from compogen import theory as theory
    from compogen import worlds as worlds
    from compogen.auditing.api import audit, audit_encoder, compare_audits
    from compogen.auditing.repair.api import repair
    from compogen.auditing.repair.replayed import ReplayedPictures
    from compogen.auditing.shortcuts.own import register_shortcut
    from compogen.families.photo.model import PhotoModel
    from compogen.families.tracked_dynamics.model import TrackedModel
    from compogen.interfaces.images import ImageModel
    from compogen.interfaces.videos import VideoModel
    from compogen.nn.own_parts import Sizes, register_decoder, register_encoder
    from compogen.pipeline.api import align, demo, evaluate, export, learn, load, make_report, replay_run, train
    from compogen.pipeline.segmenter_training import train_segmenter
    from compogen.pipeline.segmenting import segment
    from compogen.pipeline.verifying import verify
    from compogen.registry import register_family
    from compogen.segmentation.interface import register_segmenter
    from compogen.studies.api import study

__all__ = [
    "CompogenError",
    "ImageModel",
    "PhotoModel",
    "ReplayedPictures",
    "Sizes",
    "TrackedModel",
    "VideoModel",
    "__version__",
    "align",
    "audit",
    "audit_encoder",
    "compare_audits",
    "demo",
    "evaluate",
    "export",
    "learn",
    "load",
    "make_report",
    "register_decoder",
    "register_encoder",
    "register_family",
    "register_segmenter",
    "register_shortcut",
    "repair",
    "replay_run",
    "segment",
    "study",
    "train",
    "train_segmenter",
    "verify",
]

_PACKAGES = "data", "inversion", "metrics", "theory", "worlds"
_HOMES = {
    "families.photo.model": ("PhotoModel",),
    "pipeline.segmenter_training": ("train_segmenter",),
    "pipeline.segmenting": ("segment",),
    "pipeline.api": ("align", "demo", "evaluate", "export", "learn", "load", "make_report", "replay_run", "train"),
    "auditing.api": ("audit", "audit_encoder", "compare_audits"),
    "auditing.repair.api": ("repair",),
    "auditing.shortcuts.own": ("register_shortcut",),
    "auditing.repair.replayed": ("ReplayedPictures",),
    "nn.own_parts": ("Sizes", "register_decoder", "register_encoder"),
    "interfaces.images": ("ImageModel",),
    "families.tracked_dynamics.model": ("TrackedModel",),
    "interfaces.videos": ("VideoModel",),
    "registry": ("register_family",),
    "pipeline.verifying": ("verify",),
    "segmentation.interface": ("register_segmenter",),
    "studies.api": ("study",),
}


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return importlib.import_module(f"compogen.{name}")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"compogen.{home}"), name)
    raise AttributeError(f"module 'compogen' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_PACKAGES]
