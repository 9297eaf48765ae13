"""Runs any torch network as a classifier, and finds its last layer."""

import hashlib
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from compogen.auditing.models.classes import tidy_names
from compogen.auditing.models.folding import accelerated, folded, twin
from compogen.auditing.models.interface import HasReading, Layer, Outputs, Reading, find_reading, scores_in
from compogen.auditing.models.preprocessing import Preprocessing, noise_picture
from compogen.support.errors import CompogenError
from compogen.support.files import new_folder

# Given the classifier, the folder to fill and the name that it will have. Returns the Python that loads it.
Writer = Callable[["Network", Path, Path], str]


@dataclass(frozen=True, eq=False)
class Network(HasReading):
    """A `Classifier` on a frozen module of its own."""

    name: str
    module: nn.Module
    device: torch.device
    prepare: Preprocessing
    reading: Reading
    output_names: tuple[str, ...] | None
    write: Writer
    head: str | None  # the last layer's name in `module`
    below: tuple[str, ...]  # the other linear and convolutional layers, in the order in which they run
    identity: bytes  # what the outputs depend on besides weights
    _thread: threading.local = field(default_factory=threading.local, init=False)

    @property
    def preprocessing(self) -> str:
        return self.prepare.sentence

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(self.identity)
        for name, part in self.module.named_modules():
            if name != self.head:
                digest.update(type(part).__name__.encode())
                for weight in [*part.parameters(recurse=False), *part.buffers(recurse=False)]:
                    digest.update(weight.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
        return digest.hexdigest()[:16]

    @cached_property
    def _fast(self) -> nn.Module:
        batch = self.prepare(noise_picture())[None].to(self.device)

        def trial(module: nn.Module) -> Tensor:
            scores, features = self._forward(module, batch)
            return scores if features is None else features

        return accelerated(folded(self.module, trial), trial, self.head)

    def _forward(self, module: nn.Module, batch: Tensor) -> tuple[Tensor, Tensor | None]:
        output, inputs = run(self.name, module, batch, [] if self.head is None else [self.head])
        features = None if self.head is None else inputs[self.head].reshape(len(batch), -1).float().cpu()
        return scores_in(self.name, output, len(batch)), features

    @torch.no_grad()
    def __call__(self, pictures: Sequence[Image.Image]) -> Outputs:
        if not hasattr(self._thread, "module"):
            self._thread.module = twin(self._fast)  # a forward pass may keep things on `self`
        parts = [self._forward(self._thread.module, batch) for batch in _batches(self.prepare, pictures, self.device)]
        features = [part for _, part in parts if part is not None]
        return self.reading(torch.cat([scores for scores, _ in parts]), torch.cat(features) if features else None)

    def changed(self, layer: Layer, weights: dict[str, Tensor] | None = None) -> "Network":
        """With another last layer, and with other `weights` for the layers of those names."""
        own, module = self.reading.as_own(layer), twin(self.module)
        assert self.head is not None
        for name, weight in {**(weights or {}), self.head: own.weight}.items():
            module.get_submodule(name).weight = nn.Parameter(weight.to(self.device), requires_grad=False)
        module.get_submodule(self.head).bias = nn.Parameter(own.bias.to(self.device), requires_grad=False)
        return replace(self, module=module, reading=replace(self.reading, own_layer=own))

    def save(self, folder: Path, layer: Layer) -> str:
        changed = self.changed(layer)
        with new_folder(folder) as scratch:
            return self.write(changed, scratch, folder.absolute())


def run(name: str, module: nn.Module, batch: Tensor, watched: Iterable[str]) -> tuple[Any, dict[str, Tensor]]:
    """The output, and the input of each `watched` layer that ran, in that order. No other thread may use `module`."""
    inputs: dict[str, Tensor] = {}
    names = {module.get_submodule(layer): layer for layer in watched}

    def keep(layer: nn.Module, arguments: tuple[Any, ...]) -> None:
        if arguments:
            inputs.pop(names[layer], None)
            inputs[names[layer]] = arguments[0]

    hooks = [layer.register_forward_pre_hook(keep) for layer in names]
    try:
        return module(batch), inputs
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # the user's code may raise anything
        raise CompogenError(
            f"{name} failed on images of {list(batch.shape)} with {error!r}. It must be an image classifier that takes "
            "one such tensor. Check the size that it needs."
        ) from error
    finally:
        for hook in hooks:
            hook.remove()


def _batches(prepare: Preprocessing, pictures: Sequence[Image.Image], device: torch.device) -> list[Tensor]:
    """One batch, unless the preprocessing leaves pictures in their own shapes."""
    prepared = [prepare(picture) for picture in pictures]
    groups = [prepared] if len({part.shape for part in prepared}) == 1 else [[part] for part in prepared]
    return [torch.stack(group).to(device).contiguous() for group in groups]


@torch.no_grad()
def open_network(
    name: str,
    module: nn.Module,
    prepare: Preprocessing,
    names: Any,
    write: Writer,
    examples: Sequence[Image.Image],
    device: torch.device,
    is_fixed: bool = False,
) -> Network:
    """Takes `module` for its own, and learns how it ends from its outputs for the `examples`.

    Unless its code `is_fixed`, what it does to noise is part of its fingerprint, since the user may edit that code.
    """
    module.to(device).float().eval()
    for weight in module.parameters():
        weight.requires_grad_(False)
    identity = prepare.fingerprint
    batch = _batches(prepare, examples, device)[0]
    layers = {layer: part for layer, part in module.named_modules() if isinstance(part, nn.Linear | nn.Conv2d)}
    output, inputs = run(name, module, batch, layers)
    scores = scores_in(name, output, len(batch))
    reading, head = find_reading(name, scores, None, None), None
    for layer in reversed(inputs):
        if (candidate := _plain_layer(layers[layer])) is not None and len(inputs[layer]) == len(batch):
            found = find_reading(name, scores, inputs[layer].reshape(len(batch), -1).float().cpu(), candidate)
            if found.layer is not None:
                reading, head = found, layer
                break
    if head is None or not is_fixed:
        output, taken = run(name, module, prepare(noise_picture())[None].to(device), [] if head is None else [head])
        sample = scores_in(name, output, 1) if head is None else taken[head].float().cpu()
        # Few, so that rounding rarely tips one.
        sums = torch.stack([part.sum() for part in sample.flatten().tensor_split(4)])
        identity += sums.bfloat16().float().numpy().tobytes()
    below = tuple(layer for layer in inputs if layer != head)
    names = tidy_names(name, names, reading.width)
    return Network(name, module, device, prepare, reading, names, write, head, below, identity)


def _plain_layer(part: nn.Module) -> Layer | None:
    """A weight that is computed from others, as under weight normalisation, could not be written back."""
    if not isinstance(part, nn.Linear) or not isinstance(part.weight, nn.Parameter):
        return None
    bias = torch.zeros(len(part.weight)) if part.bias is None else part.bias
    return Layer(part.weight.detach().cpu().clone(), bias.detach().cpu().clone())
