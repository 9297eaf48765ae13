"""What a segmenter is, and how a user adds one."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from compogen.backbones.patches import Patches
from compogen.support.errors import CompogenError
from compogen.support.registry import SEGMENTERS, Factory, registry_of, running


class Masks(NamedTuple):
    """An image's objects, with the most prominent first. Masks cover the whole image, at any resolution."""

    masks: Tensor  # [object, H, W] from 0 to 1. Where they overlap, the smaller is in front.
    confidences: Tensor  # [object] from 0 to 1
    subject: Tensor  # [h, w] from 0 to 1: the foreground as one, such as a rider with the horse


class Segmenter(Protocol):
    """It knows no run, dataset or cache. Several threads may call it at once."""

    @property
    def fingerprint(self) -> object:
        """What decides its masks besides the settings, such as its weights. With None they are never kept."""

    def __call__(self, image: Image.Image, patches: Patches) -> Masks: ...


def register_segmenter(name: str) -> Callable[[Factory], Factory]:
    """Make your own segmenter available as `--segmenter NAME` in `segment`, `learn`, `audit` and `repair`.

    Decorate a class or function that takes no arguments and gives the segmenter. That is called with an upright RGB
    PIL image, from several threads at once. It returns masks [object, H, W] of bools or of floats from 0 to 1, at any
    resolution, and a confidence for each. The most prominent object comes first. The objects that have at least half
    of the highest confidence are the subject, which replay moves to other backgrounds.

    Masks are kept between commands only if the segmenter has a `fingerprint`: text that changes whenever they would.

    Args:
        name: With a prefix of your own and a dot.

    Example:
        >>> @compogen.register_segmenter("my.dark")
        ... def dark():
        ...     return lambda image: ([np.asarray(image.convert("L")) < 100], [1.0])
    """
    return SEGMENTERS.adding(name)


class OwnSegmenter:
    """A user's, with its results checked."""

    def __init__(self, name: str) -> None:
        factory, self._name = registry_of(name, SEGMENTERS)[name], name
        with running(f"The segmenter {name!r} could not be built"):
            self._find = factory()
        self.fingerprint = getattr(self._find, "fingerprint", None)

    def __call__(self, image: Image.Image, patches: Patches) -> Masks:
        with running(f"The segmenter {self._name!r} failed to give masks and confidences"):
            masks, confidences = map(_floats, self._find(image.copy()))
        if not len(masks) and not len(confidences):
            return no_objects(patches)
        if masks.ndim != 3 or confidences.shape != masks.shape[:1]:
            raise CompogenError(
                f"The segmenter {self._name!r} gave masks {list(masks.shape)} and confidences "
                f"{list(confidences.shape)}. They must be [object, H, W] and [object]."
            )
        if not all(((part >= 0) & (part <= 1)).all() for part in (masks, confidences)):
            raise CompogenError(f"The segmenter {self._name!r} gave masks or confidences outside 0 to 1.")
        return Masks(masks, confidences, masks[confidences >= confidences.max() / 2].amax(dim=0))


def no_objects(patches: Patches) -> Masks:
    return Masks(torch.zeros(0, *patches.grid), torch.zeros(0), torch.zeros(patches.grid))


def _floats(values: Any) -> Tensor:
    return torch.from_numpy(np.array([one.cpu().float() if isinstance(one, Tensor) else one for one in values], "f4"))
