"""How an image becomes a network's input."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from compogen.backbones.pretrained import CLIP, HALF, IMAGENET, Normalisation
from compogen.support.errors import CompogenError

LONGEST_SIDE = 4096
NORMALISATIONS: dict[str, Normalisation] = {
    "imagenet": IMAGENET,
    "clip": CLIP,
    "half": HALF,  # -1 to 1
    "none": ((0.0,) * 3, (1.0,) * 3),  # 0 to 1
    "bytes": ((0.0,) * 3, (1 / 255,) * 3),  # 0 to 255
    "caffe": ((0.4076, 0.458, 0.485), (1 / 255,) * 3),  # 0 to 255, less ImageNet's mean blue, green and red
}
Crop = tuple[float, str]  # timm's `crop_pct` and `crop_mode`
STRETCHED: Crop = 1.0, "squash"
# What is tried where a model does not say, the commonest first.
USUAL: dict[str, list[Any]] = {
    "size": [(224, 224)],
    "channels": ["rgb", "bgr"],
    "normalisation": list(NORMALISATIONS.values()),
    "crop": [STRETCHED, (0.875, "center")],
}
OTHER_SIDES = 32, 28, 64, 96, 128, 256, 299, 384  # for a network that fails at the usual size


@dataclass(frozen=True)
class Preprocessing:
    transform: Callable[[Image.Image], Any]
    description: str
    settings: str | None  # all that it depends on, or None for the user's code
    undeclared: tuple[str, ...] = ()  # the fields of a `Resize` that are only a guess
    rivals: tuple["Preprocessing", ...] = ()  # those that labelled images could not tell from this one

    @classmethod
    def of(cls, resize: "Resize", undeclared: tuple[str, ...] = ()) -> "Preprocessing":
        return cls(resize, f"Images are {resize}.", repr(resize), undeclared)

    def __call__(self, image: Image.Image) -> Tensor:
        """The input for one image, without a batch axis."""
        try:
            prepared = self.transform(image.convert("RGB"))  # a copy, which the transform may change
            if isinstance(prepared, Mapping):  # from one of transformers' processors
                prepared = prepared["pixel_values"][0]
            # An array whose channels were reversed has negative strides, which torch refuses.
            values = torch.as_tensor(prepared.copy() if isinstance(prepared, np.ndarray) else prepared)
        except Exception as error:  # the user's code may raise anything
            raise CompogenError(
                f"The model's preprocessing failed with {error!r}. It must turn a PIL image into a tensor."
            ) from error
        return values.float() if values.is_floating_point() else values

    @cached_property
    def fingerprint(self) -> bytes:
        prepared = self(noise_image())
        if self.settings is None and any(not torch.equal(self(noise_image()), prepared) for _ in range(7)):
            raise CompogenError("The model's preprocessing is random. Give the one for evaluation, not for training.")
        return f"{self.settings} {prepared.shape}".encode() + prepared.numpy().tobytes()

    def alternatives(self, own_size: tuple[int, int] | None) -> list["Preprocessing"]:
        """Every usual way to fill in what is undeclared. Small images may also be meant to keep their `own_size`."""
        assert isinstance(self.transform, Resize)
        sizes: list[Any] = list(dict.fromkeys([self.transform.size, own_size or self.transform.size]))
        usual = USUAL | {"size": sizes}
        choices = product(*(usual[field] for field in self.undeclared))
        return [self.of(replace(self.transform, **dict(zip(self.undeclared, one, strict=True)))) for one in choices]

    def at_working_size(self, trial: Callable[["Preprocessing"], object], own_size: tuple[int, int]) -> "Preprocessing":
        """With a size that `trial` takes, if the size is undeclared and there is one."""
        if "size" in self.undeclared:
            assert isinstance(self.transform, Resize)
            for size in [self.transform.size, own_size, *zip(OTHER_SIDES, OTHER_SIDES, strict=True)]:
                with suppress(CompogenError):
                    trial(resized := self.of(replace(self.transform, size=size), self.undeclared))
                    return resized
        return self


def noise_image() -> Image.Image:
    return Image.fromarray(np.random.default_rng(0).integers(256, size=(60, 84, 3), dtype=np.uint8))


@dataclass(frozen=True)
class Resize:
    """The usual steps. The normalisation is of the channels in the order in which the network takes them."""

    size: tuple[int, int]
    normalisation: Normalisation
    channels: str
    crop: Crop
    grey: bool = False
    resampling: Image.Resampling = Image.Resampling.BILINEAR

    def __call__(self, image: Image.Image) -> Tensor:
        mean, deviation = (torch.tensor(part).view(-1, 1, 1) for part in self.normalisation)
        if self.grey:
            image, mean, deviation = image.convert("L"), mean.mean(0, keepdim=True), deviation.mean(0, keepdim=True)
        elif self.channels == "bgr":
            image = Image.merge("RGB", image.split()[::-1])
        share, mode = self.crop
        height, width = (math.floor(side / share) for side in self.size)
        if mode != "squash":
            ratio = (max if mode == "center" else min)(height / image.height, width / image.width)
            height, width = (max(1, int(side * ratio + 1e-6)) for side in (image.height, image.width))
        canvas = Image.new(image.mode, self.size[::-1], tuple((255 * mean).round().int().flatten().tolist()))
        corner = -round((width - self.size[1]) / 2), -round((height - self.size[0]) / 2)
        canvas.paste(image.resize((width, height), self.resampling), corner)
        return (torch.from_numpy(np.atleast_3d(np.array(canvas))).permute(2, 0, 1) / 255 - mean) / deviation

    def __str__(self) -> str:
        how = {"center": f"resized and centre-cropped ({self.crop[0]:g})", "border": "resized and padded"}
        mean, deviation = (", ".join(f"{value:.3g}" for value in part) for part in self.normalisation)
        return (
            f"{how.get(self.crop[1], 'resized')} to {self.size[0]} x {self.size[1]}, in "
            f"{'grey' if self.grey else self.channels.upper()}, with mean {mean} and deviation {deviation}"
        )

    def flag(self, field: str) -> str:
        """The option that asks for this value of an undeclared field."""
        names = {values: name for name, values in NORMALISATIONS.items()}
        crop = 0 if self.crop == STRETCHED else self.crop[0]
        values = {"size": self.size[0], "normalisation": names.get(self.normalisation), "crop": crop}
        return f"--{field} {values.get(field, self.channels)}"


class Stated(NamedTuple):
    """What the user, or the model, says of its preprocessing."""

    size: tuple[int, int] | None = None
    normalisation: Normalisation | None = None
    channels: str | None = None
    crop: Crop | None = None

    @classmethod
    def read(
        cls,
        size: int | Sequence[int] | None = None,
        normalisation: str | Sequence[Any] | None = None,
        channels: str | None = None,
        crop: float | None = None,
    ) -> "Stated":
        return cls(
            None if size is None else read_size(size),
            read_normalisation(normalisation) if normalisation else None,
            channels,
            None if crop is None else (crop, "center") if crop else STRETCHED,
        )

    def over(self, other: "Stated") -> "Stated":
        return Stated(*(mine or theirs for mine, theirs in zip(self, other, strict=True)))  # type: ignore[arg-type]

    def preprocessing(
        self, grey: bool = False, resampling: Image.Resampling = Image.Resampling.BILINEAR
    ) -> Preprocessing:
        stated = self._asdict() | ({"channels": "rgb"} if grey else {})
        chosen: dict[str, Any] = {field: stated[field] or USUAL[field][0] for field in USUAL}
        resize = Resize(**chosen, grey=grey, resampling=resampling)
        return Preprocessing.of(resize, tuple(field for field in USUAL if not stated[field]))


def read_size(size: Any) -> tuple[int, int]:
    sides = list(size) if isinstance(size, list | tuple) else [size]
    if len(sides) not in (1, 2) or not all(type(side) is int and 0 < side <= LONGEST_SIDE for side in sides):
        raise CompogenError(f"The size is {size!r}. Give a side, or a height and a width, from 1 to {LONGEST_SIDE}.")
    return sides[0], sides[-1]


def read_normalisation(given: str | Sequence[Any]) -> Normalisation:
    """A name, or the means and then the deviations, of pixels from 0 to 1 or to 255."""
    if isinstance(given, str) and given.lower() in NORMALISATIONS:
        return NORMALISATIONS[given.lower()]
    try:
        numbers = re.findall(r"[^\s,;()\[\]]+", given) if isinstance(given, str) else given
        values = np.array(numbers, dtype=float).reshape(2, -1)
        mean, deviation = np.broadcast_to(values / (255 if values.max() > 1 else 1), (2, 3)).tolist()
        if not all(0 <= value <= 1 for value in mean + deviation) or 0 in deviation:
            raise ValueError
    except (ValueError, TypeError):
        raise CompogenError(
            f"The normalisation is {given!r}. Give one of {', '.join(NORMALISATIONS)}, or three means and then three "
            "deviations, of pixels that run from 0 to 1 or to 255."
        ) from None
    return tuple(mean), tuple(deviation)
