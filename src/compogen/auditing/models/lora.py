"""Tunes the end of a torch classifier through LoRA (Hu et al. 2021), and merges the result back in."""

import math
import re
from collections.abc import Sequence
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from compogen.auditing.models.interface import Classifier, Layer
from compogen.auditing.models.networks import Network, run, twin
from compogen.auditing.models.preprocessing import noise_image
from compogen.support.errors import CompogenError, require

TUNED_SHARE, RANK = 1 / 3, 8
LAYER_SETTINGS = ("in_channels", "out_channels", "kernel_size", "stride", "padding", "dilation", "groups")


class Adapted(nn.Module):
    """Its parameters, and so its state dict, are only what trains: `adapters` and the last layer's `weight` and `bias`.

    The network is no submodule, and so stays in eval mode on the classifier's device.
    """

    def __init__(self, network: Network, layer: Layer, targets: Sequence[str]) -> None:
        super().__init__()
        peft = require("peft", "pretrained", "LoRA")
        module = twin(network.module)
        pattern = "|".join(map(re.escape, targets))  # a list would also match every name that ends so
        peft.inject_adapter_in_model(peft.LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules=pattern), module)
        for wrapper in map(module.get_submodule, targets):  # a network may ask a layer, as MobileNet does to pad
            for setting in LAYER_SETTINGS:
                if hasattr(wrapper.base_layer, setting) and not hasattr(wrapper, setting):
                    setattr(wrapper, setting, getattr(wrapper.base_layer, setting))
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
        # Watching the targets also keeps torch's transformer layers off their fused path, which would skip LoRA.
        _, inputs = run(network.name, self._tuned[0], images.to(network.device), [*self._targets, network.head])
        return inputs[network.head].reshape(len(images), -1)

    def forward(self, images: Tensor) -> Tensor:
        """Logits [image, output] on the classifier's device. One thread at a time may call it."""
        return Layer(self.weight, self.bias).logits(self.features(images))

    @torch.no_grad()
    def merged(self) -> Classifier:
        """A plain classifier with what has been learnt so far. Its `save` and its files need no peft."""
        layers: dict[str, Any] = {name: self._tuned[0].get_submodule(name) for name in self._targets}
        weights = {name: part.weight + part.get_delta_weight("default") for name, part in layers.items()}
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
    """Only where adding to the weight does what the adapter did, which a forward pass of its own need not."""
    if type(part) is nn.Conv2d:
        plain = part.groups == 1 and part.dilation == (1, 1) and part.padding_mode == "zeros"
        return plain and isinstance(part.weight, nn.Parameter)
    return type(part) is nn.Linear and isinstance(part.weight, nn.Parameter)
