"""How a picture becomes a network's input."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from compogen.backbones.pretrained import CLIP, HALF, IMAGENET, Normalisation
from compogen.support.errors import CompogenError
from compogen.support.progress import say

DEFAULT_SIDE = 224
LONGEST_SIDE = 4096
NORMALISATIONS: dict[str, Normalisation] = {
    "imagenet": IMAGENET,
    "clip": CLIP,
    "half": HALF,  # -1 to 1
    "none": ((0.0,) * 3, (1.0,) * 3),  # 0 to 1
    "bytes": ((0.0,) * 3, (1 / 255,) * 3),  # 0 to 255
}


@dataclass(frozen=True)
class Preprocessing:
    transform: Callable[[Image.Image], Any]
    sentence: str

    def __call__(self, picture: Image.Image) -> Tensor:
        """The input for one picture, without a batch axis."""
        try:
            prepared = self.transform(picture.convert("RGB"))  # a copy, which the transform may change
            if isinstance(prepared, Mapping):  # from one of transformers' processors
                prepared = prepared["pixel_values"][0]
            values = torch.as_tensor(prepared)
        except Exception as error:  # the user's code may raise anything
            raise CompogenError(
                f"The model's preprocessing failed with {error!r}. It must turn a PIL image into a tensor."
            ) from error
        return values.float() if values.is_floating_point() else values

    @property
    def fingerprint(self) -> bytes:
        """A transform can be any code, so it is known by what it does to one picture."""
        prepared = self(noise_picture())
        if any(not torch.equal(self(noise_picture()), prepared) for _ in range(7)):
            raise CompogenError("The model's preprocessing is random. Give the one for evaluation, not for training.")
        return str(prepared.shape).encode() + prepared.numpy().tobytes()


def noise_picture() -> Image.Image:
    return Image.fromarray(np.random.default_rng(0).integers(256, size=(60, 84, 3), dtype=np.uint8))


@dataclass(frozen=True)
class Resize:
    """The usual steps. One mean stands for a grey input. `crop` and `mode` are timm's `crop_pct` and `crop_mode`."""

    size: tuple[int, int]
    normalisation: Normalisation
    crop: float = 1.0
    mode: str = "squash"
    resampling: Image.Resampling = Image.Resampling.BILINEAR

    def __call__(self, picture: Image.Image) -> Tensor:
        mean, deviation = (torch.tensor(part).view(-1, 1, 1) for part in self.normalisation)
        height, width = (math.floor(side / self.crop) for side in self.size)
        if self.mode != "squash":
            ratio = (max if self.mode == "center" else min)(height / picture.height, width / picture.width)
            height, width = (max(1, int(side * ratio + 1e-6)) for side in (picture.height, picture.width))
        resized = (picture if len(mean) == 3 else picture.convert("L")).resize((width, height), self.resampling)
        canvas = Image.new(resized.mode, self.size[::-1], tuple(round(255 * part) for part in self.normalisation[0]))
        canvas.paste(resized, (-round((width - self.size[1]) / 2), -round((height - self.size[0]) / 2)))
        pixels = torch.from_numpy(np.atleast_3d(np.array(canvas))).permute(2, 0, 1)
        return (pixels / 255 - mean) / deviation

    def __str__(self) -> str:
        how = {"center": "resized and centre-cropped", "border": "resized and padded"}.get(self.mode, "resized")
        mean, deviation = (", ".join(f"{value:.3g}" for value in part) for part in self.normalisation)
        return f"{how} to {self.size[0]} x {self.size[1]}, with mean {mean} and deviation {deviation}"


class Given(NamedTuple):
    """What the user says of a model that does not declare its preprocessing."""

    size: tuple[int, int] | None = None
    normalisation: Normalisation | None = None

    @classmethod
    def read(cls, size: int | Sequence[int] | None, normalisation: str | Sequence[Any] | None) -> "Given":
        return cls(
            None if size is None else read_size(size), read_normalisation(normalisation) if normalisation else None
        )

    def is_unused_by(self, name: str) -> None:
        if any(self):
            say(f"{name} has its own preprocessing, which is used in place of the given size and normalisation.")

    def preprocessing(self, own: "Given | None" = None, grey: bool = False) -> Preprocessing:
        """`own` is the part that the model does declare."""
        own = own or Given()
        size = own.size or self.size or (DEFAULT_SIDE, DEFAULT_SIDE)
        mean, deviation = own.normalisation or self.normalisation or IMAGENET
        if grey:
            mean, deviation = (float(np.mean(mean)),), (float(np.mean(deviation)),)
        resize = Resize(size, (mean, deviation))
        assumed = " and the ".join(
            field for field, *parts in zip(self._fields, own, self, strict=True) if not any(parts)
        )
        doubt = f" The model does not declare the {assumed}, so compogen's default is assumed." if assumed else ""
        return Preprocessing(resize, f"Pictures are {resize}.{doubt}")


def read_size(size: Any) -> tuple[int, int]:
    sides = list(size) if isinstance(size, list | tuple) else [size]
    if len(sides) not in (1, 2) or not all(type(side) is int and 0 < side <= LONGEST_SIDE for side in sides):
        raise CompogenError(f"The size is {size!r}. Give a side, or a height and a width, from 1 to {LONGEST_SIDE}.")
    return sides[0], sides[-1]


def read_normalisation(given: str | Sequence[Any]) -> Normalisation:
    """A name, or the means and then the deviations, of pixels from 0 to 1."""
    if isinstance(given, str) and given.lower() in NORMALISATIONS:
        return NORMALISATIONS[given.lower()]
    try:
        numbers = re.findall(r"[^\s,;()\[\]]+", given) if isinstance(given, str) else given
        mean, deviation = np.broadcast_to(np.array(numbers, dtype=float).reshape(2, -1), (2, 3)).tolist()
        if not all(0 <= value <= 1 for value in mean + deviation) or 0 in deviation:
            raise ValueError
    except (ValueError, TypeError):
        raise CompogenError(
            f"The normalisation is {given!r}. Give one of {', '.join(NORMALISATIONS)}, or three means and then three "
            "deviations, of pixels that run from 0 to 1."
        ) from None
    return tuple(mean), tuple(deviation)
