"""Tunes the end of a torch classifier through LoRA (Hu et al. 2021), and merges the result back in."""

import math
from collections.abc import Sequence

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.utils import parametrize

from compogen.auditing.models.interface import Classifier, Layer
from compogen.auditing.models.networks import Network, run, twin
from compogen.auditing.models.preprocessing import noise_image
from compogen.support.errors import CompogenError

TUNED_SHARE, RANK, SCALE = 1 / 3, 8, 2


class _LowRank(nn.Module):
    """It adds to the weight itself, so it suits any layer's own forward pass."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        down = torch.empty(RANK, weight[0].numel()).uniform_(-1, 1) / math.sqrt(weight[0].numel())
        self.down, self.up = nn.Parameter(down.to(weight)), nn.Parameter(weight.new_zeros(len(weight), RANK))

    def forward(self, weight: Tensor) -> Tensor:
        return weight + SCALE * (self.up @ self.down).reshape(weight.shape)


class Adapted(nn.Module):
    """Its parameters, and so its state dict, are only what trains: `adapters` and the last layer's `weight` and `bias`.

    The network is no submodule, and so stays in eval mode on the classifier's device.
    """

    def __init__(self, network: Network, layer: Layer, targets: Sequence[str]) -> None:
        super().__init__()
        module = twin(network.module)
        for part in map(module.get_submodule, targets):
            parametrize.register_parametrization(part, "weight", _LowRank(part.get_parameter("weight")))
        self._network, self._targets, self._tuned = network, tuple(targets), (module.eval(),)
        self.adapters = nn.ParameterList(weight for weight in module.parameters() if weight.requires_grad)
        self.weight, self.bias = (nn.Parameter(part.detach().to(network.device, copy=True)) for part in layer)

    def prepare(self, images: Sequence[Image.Image]) -> Tensor:
        """The model's own preprocessing, on the CPU."""
        prepared = [self._network.prepare(image) for image in images]
        if len({part.shape for part in prepared}) > 1:
            raise CompogenError(f"LoRA needs the preprocessing of {self._network.name} to give images one size.")
        return torch.stack(prepared)

    def features(self, images: Tensor) -> Tensor:
        network = self._network
        assert network.head is not None
        _, inputs = run(network.name, self._tuned[0], images.to(network.device), [network.head])
        return inputs[network.head].reshape(len(images), -1)

    def forward(self, images: Tensor) -> Tensor:
        """Logits [image, output] on the classifier's device. One thread at a time may call it."""
        return Layer(self.weight, self.bias).logits(self.features(images))

    @torch.no_grad()
    def merged(self) -> Classifier:
        """A plain classifier with what has been learnt so far."""
        weights = {name: torch.as_tensor(self._tuned[0].get_submodule(name).weight) for name in self._targets}
        return self._network.changed(Layer(self.weight, self.bias), weights)


def adapted(classifier: Classifier, layer: Layer) -> Adapted:
    """A trainable copy that starts as `classifier` with `layer`. Torch's global generator draws the adapters."""
    if not isinstance(classifier, Network):
        raise CompogenError(
            f"LoRA needs a torch model, which {classifier.name} is not. Give the model that it came from, or refit "
            "only the last layer."
        )
    classifier.reading.as_own(layer)  # refuses a model without a last layer, and a layer of another shape
    last = classifier.below[-math.ceil(TUNED_SHARE * len(classifier.below)) :]
    if targets := [name for name in last if _takes_lora(classifier.module.get_submodule(name))]:
        model = Adapted(classifier, layer, targets)
        with torch.enable_grad():
            if model.features(model.prepare([noise_image()])).requires_grad:
                return model
    raise CompogenError(
        f"LoRA finds no plain Linear or Conv2d layer near the end of {classifier.name} that gradients reach. "
        "Refit only the last layer."
    )


def _takes_lora(part: nn.Module) -> bool:
    """A weight that is computed from others could not be written back."""
    return isinstance(part, nn.Linear | nn.Conv2d) and isinstance(part.weight, nn.Parameter)
