"""What the audit and the repair need of a classifier, wherever it came from."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from PIL import Image
from torch import Tensor


class Outputs(NamedTuple):
    """Both are finite float32, on the CPU. Probabilities become their logarithms, and one output becomes two."""

    logits: Tensor  # [picture, output]
    features: Tensor | None  # [picture, dim]: the input of the last linear layer, where there is one


class Layer(NamedTuple):
    """A last linear layer, on the CPU. It gives the logits up to a shift of each row."""

    weight: Tensor  # [output, dim]
    bias: Tensor  # [output]

    def logits(self, features: Tensor) -> Tensor:
        return features @ self.weight.T + self.bias


class Classifier(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def outputs(self) -> int:
        """How many logits a picture gets."""

    @property
    def output_names(self) -> tuple[str, ...] | None: ...

    @property
    def preprocessing(self) -> str:
        """A sentence that says how pictures are prepared, and who decided that."""

    @property
    def layer(self) -> Layer | None: ...

    @property
    def why_no_layer(self) -> str:
        """A message for the user, which is empty where there is a layer."""

    @property
    def fingerprint(self) -> str:
        """Of the preprocessing and of every weight but `layer`, so two heads on one network share their features."""

    def __call__(self, pictures: Sequence[Image.Image]) -> Outputs:
        """Several threads may call it at once."""

    def save(self, folder: Path, layer: Layer) -> str:
        """Write the model with that last layer to a new folder. Returns Python that loads it without compogen."""
