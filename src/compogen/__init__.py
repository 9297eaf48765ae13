"""Learn object representations, test them on unseen combinations, and repair them without new data.

The names here are the public API, with those that `compogen.data`, `compogen.worlds`, `compogen.inversion`,
`compogen.metrics` and `compogen.theory` export. They load on first use, so importing the package does not import torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

from compogen.support.errors import CompogenError
from compogen.support.version import VERSION as __version__

if TYPE_CHECKING:
    from compogen.jobs.api import align, demo, evaluate, export, learn, load, make_report, replay_run, train
    from compogen.jobs.audit.api import audit, audit_encoder, compare_audits
    from compogen.studies.api import study

__all__ = [
    "CompogenError",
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
    "replay_run",
    "study",
    "train",
]


def __getattr__(name: str) -> Any:
    if name in ("data", "inversion", "metrics", "theory", "worlds"):
        return importlib.import_module(f"compogen.{name}")
    if name in ("audit", "audit_encoder", "compare_audits"):
        return getattr(importlib.import_module("compogen.jobs.audit.api"), name)
    if name == "study":
        return importlib.import_module("compogen.studies.api").study
    if name in __all__:
        return getattr(importlib.import_module("compogen.jobs.api"), name)
    raise AttributeError(f"module 'compogen' has no attribute {name!r}")
