"""What the audit and the repair need of a classifier, and how a network's outputs become logits."""

import filecmp
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from compogen.auditing.models.preprocessing import Preprocessing
from compogen.support.cache import cache_key
from compogen.support.errors import CompogenError
from compogen.support.files import needing_room


class Outputs(NamedTuple):
    """Both are finite float32, on the CPU. Probabilities become their logarithms, and one output becomes two."""

    logits: Tensor  # [image, output]
    features: Tensor | None  # [image, dim]: the input of the last linear layer, where there is one


class Layer(NamedTuple):
    """A last linear layer, on the CPU. It gives the logits up to a shift of each row."""

    weight: Tensor  # [output, dim]
    bias: Tensor  # [output]

    def logits(self, features: Tensor) -> Tensor:
        return features @ self.weight.T + self.bias


@contextmanager
def adding_to(folder: Path) -> Iterator[Path]:
    """Yield a scratch folder whose files then join those of `folder`, of which none is changed or removed."""
    with needing_room(folder), TemporaryDirectory(prefix=f".{folder.name}.", dir=folder.parent) as scratch:
        yield Path(scratch)
        places = {file: folder / file.name for file in Path(scratch).iterdir()}
        for file, place in places.items():
            if place.exists() and not filecmp.cmp(file, place, shallow=False):
                raise CompogenError(f"{place} already exists, with other content. Move it away, and run this again.")
        folder.mkdir(exist_ok=True)
        for file, place in places.items():
            file.replace(place)


Ending = Literal["logits", "softmax", "sigmoid"]
SCORE_NAMES = ("logits", "probabilities", "probs", "scores")
BOX_NAMES = ("boxes", "pred_boxes", "bboxes")
LEAST_PROBABILITY = 1e-30
NOT_A_CLASSIFIER = "Give an image classifier, which returns one score for each class."


@dataclass(frozen=True)
class Reading:
    """How a network ends. `own_layer` has one row where the network has one output."""

    name: str
    width: int
    ending: Ending
    own_layer: Layer | None
    declares_multi_label: bool = False  # although it returns logits

    @property
    def layer(self) -> Layer | None:
        if self.own_layer is None or self.width > 1:
            return self.own_layer
        return Layer(*(torch.cat([torch.zeros_like(part), part]) for part in self.own_layer))

    def required_layer(self) -> Layer:
        if self.layer is None:
            raise CompogenError(
                f"The outputs of {self.name} do not come from a plain linear layer, with at most a softmax or a "
                "sigmoid after it. It can be audited, but has no last layer to refit."
            )
        return self.layer

    def as_own(self, layer: Layer) -> Layer:
        """`layer` as the network holds it."""
        known = self.required_layer()
        if [part.shape for part in layer] != [part.shape for part in known]:
            raise CompogenError(
                f"The last layer of {self.name} is {list(known.weight.shape)}, and not {list(layer.weight.shape)}."
            )
        parts = [part.detach().to("cpu", torch.float32, copy=True) for part in layer]
        return Layer(*(part if self.width > 1 else part[1:] - part[:1] for part in parts))

    def __call__(self, scores: Tensor, features: Tensor | None) -> Outputs:
        _refuse_non_finite(self.name, scores)
        if self.own_layer is None or features is None:
            return Outputs(as_logits(self.name, scores, self.ending), None)
        if self.ending == "logits":
            return Outputs(as_logits(self.name, scores, "logits"), features)
        # The probabilities may have been rounded to 0 or 1.
        logits = as_logits(self.name, self.own_layer.logits(features), "logits")
        return Outputs(logits if self.ending == "sigmoid" and self.width > 1 else logits.log_softmax(1), features)


@dataclass(frozen=True, eq=False)
class Classifier(ABC):
    name: str
    prepare: Preprocessing
    reading: Reading
    output_names: tuple[str, ...] | None
    is_identified: bool  # `fingerprint` covers all that its features depend on. With the user's code, nothing can.
    takes_threads: bool  # several threads may call it at once

    @abstractmethod
    def __call__(self, images: Sequence[Image.Image]) -> Outputs: ...

    @abstractmethod
    def save(self, folder: Path, layer: Layer) -> str:
        """Add the model with that last layer to a folder. Returns Python that loads it without compogen."""

    @property
    @abstractmethod
    def digest(self) -> bytes | str:
        """Of every weight but those of `layer`, so that two heads on one network share their features."""

    @property
    def fingerprint(self) -> str:
        return cache_key(self.digest, self.prepare.fingerprint)[:16]

    def prepared_by(self, prepare: Preprocessing) -> Self:
        return replace(self, prepare=prepare)

    @property
    def outputs(self) -> int:
        """How many logits an image gets."""
        return max(2, self.reading.width)

    @property
    def is_multi_label(self) -> bool:
        """Whether each output is a probability of its own, through a sigmoid."""
        return self.reading.width > 1 and (self.reading.ending == "sigmoid" or self.reading.declares_multi_label)

    @property
    def layer(self) -> Layer | None:
        return self.reading.layer


def find_reading(name: str, scores: Tensor, features: Tensor | None, layer: Layer | None) -> Reading:
    """From the outputs for a few images. `layer` is kept only if it turns `features` into them."""
    _refuse_non_finite(name, scores)
    width = scores.shape[1]
    ending = None
    if layer is not None and features is not None and layer.weight.shape == (width, features.shape[1]):
        ending = _ending_after(layer.logits(features), scores)
    return Reading(name, width, ending, layer) if ending else Reading(name, width, ending_of(scores), None)


def _ending_after(logits: Tensor, scores: Tensor) -> Ending | None:
    def close(found: Tensor, wanted: Tensor, slack: float) -> bool:  # loose enough for half precision
        return bool((found - wanted).abs().max() <= slack + 0.01 * wanted.abs().max())

    def centred(values: Tensor) -> Tensor:
        return values - values.mean(1, keepdim=True) if values.shape[1] > 1 else values

    if close(centred(scores), centred(logits), 1e-5):
        return "logits"
    if scores.shape[1] > 1 and close(scores.clamp_min(1e-4).log(), logits.softmax(1).clamp_min(1e-4).log(), 0):
        return "softmax"
    if _are_shares(scores) and close(scores.logit(0.01), logits.sigmoid().logit(0.01), 1e-3):
        return "sigmoid"
    return None


def _are_shares(scores: Tensor) -> bool:
    return bool(((scores >= 0) & (scores <= 1.001)).all())


def ending_of(scores: Tensor) -> Ending:
    """Judged by the values alone."""
    if not _are_shares(scores):
        return "logits"
    if scores.shape[1] == 1:
        return "sigmoid"
    return "softmax" if ((scores.sum(1) - 1).abs() < 0.02).all() else "logits"


def as_logits(name: str, scores: Tensor, ending: Ending) -> Tensor:
    if ending == "logits":
        return scores if scores.shape[1] > 1 else torch.cat([torch.zeros_like(scores), scores], 1)
    if not _are_shares(scores):
        raise CompogenError(
            f"{name} seemed to give probabilities, and then gave values outside 0 to 1. Make it return logits for two "
            "classes or more, or probabilities."
        )
    return (scores if scores.shape[1] > 1 else torch.cat([1 - scores, scores], 1)).clamp_min(LEAST_PROBABILITY).log()


def _refuse_non_finite(name: str, scores: Tensor) -> None:
    if not scores.isfinite().all():
        raise CompogenError(f"{name} gives NaN or infinite outputs. Check its weights and its preprocessing.")


def scores_in(name: str, output: Any, count: int) -> Tensor:
    """The [image, output] values in whatever a network returns, copied to the CPU."""
    if isinstance(output, list | tuple) and output:
        output = output[0]
    if isinstance(output, Mapping):
        if any(key in output for key in BOX_NAMES):
            raise CompogenError(f"{name} returns boxes, so it is a detector. {NOT_A_CLASSIFIER}")
        output = next((output[key] for key in SCORE_NAMES if key in output), output)
    output = getattr(output, "logits", output)
    if not isinstance(output, Tensor | np.ndarray):
        raise CompogenError(f"{name} returns a {type(output).__name__} with no logits in it. {NOT_A_CLASSIFIER}")
    scores = torch.as_tensor(output.copy() if isinstance(output, np.ndarray) else output)
    if scores.ndim == 0 or len(scores) != count:
        scores = scores[None]  # one image's scores after `squeeze()`
    if len(scores) != count or sum(side > 1 for side in scores.shape[1:]) > 1:
        raise CompogenError(
            f"{name} returns an array of {list(output.shape)} for a batch of {count}, as a detector, a segmenter "
            f"or an encoder would. {NOT_A_CLASSIFIER}"
        )
    if not scores.is_floating_point():
        raise CompogenError(f"{name} returns whole numbers, and not scores. {NOT_A_CLASSIFIER}")
    return scores.detach().reshape(count, -1).to("cpu", torch.float32, copy=True)
