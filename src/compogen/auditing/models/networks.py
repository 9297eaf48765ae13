"""Runs any torch network as a classifier, finds its last layer, and speeds it up for inference."""

import copy
import hashlib
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from PIL import Image
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from compogen.auditing.models.classes import tidy_names
from compogen.auditing.models.interface import Classifier, Layer, Outputs, adding_to, find_reading, scores_in
from compogen.auditing.models.preprocessing import Preprocessing, noise_image
from compogen.backbones.kernels import accelerate
from compogen.support.errors import CompogenError
from compogen.support.threads import in_threads

# Given the classifier, the folder to fill and the name that it will have. Returns the Python that loads it.
Writer = Callable[["Network", Path, Path], str]
_PREPARING = threading.RLock()


@dataclass(frozen=True, eq=False)
class Network(Classifier):
    """A `Classifier` on a frozen module of its own."""

    module: nn.Module
    device: torch.device
    write: Writer
    head: str | None  # the last layer's name in `module`
    below: tuple[str, ...]  # the other linear and convolutional layers, in the order in which they run
    identity: bytes  # what the outputs depend on besides weights and preprocessing, as far as that can be known
    _thread: threading.local = field(default_factory=threading.local, init=False)

    @cached_property
    def digest(self) -> bytes:
        digest = hashlib.sha256(self.identity)
        for name, part in self.module.named_modules():
            if name != self.head:
                digest.update(type(part).__name__.encode())
                for weight in [*part.parameters(recurse=False), *part.buffers(recurse=False)]:
                    digest.update(weight.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
        return digest.digest()

    def prepared_by(self, prepare: Preprocessing) -> Self:
        other = replace(self, prepare=prepare)
        vars(other).update(_fast=self._fast, digest=self.digest, _thread=self._thread)  # they take time and memory
        return other

    @cached_property
    @torch.no_grad()
    def _fast(self) -> nn.Module:
        batch = self.prepare(noise_image())[None].to(self.device)

        def trial(module: nn.Module) -> Tensor:
            scores, features = self._forward(module, batch)
            return scores if features is None else features

        module = folded(self.module, trial)
        accelerate(faster := twin(module), kept={self.head})  # with this processor's fastest kernels
        return faster if _agrees(faster, trial, trial(module)) else module

    def _forward(self, module: nn.Module, batch: Tensor) -> tuple[Tensor, Tensor | None]:
        output, inputs = run(self.name, module, batch, [] if self.head is None else [self.head])
        features = None if self.head is None else inputs[self.head].reshape(len(batch), -1).float().cpu()
        return scores_in(self.name, output, len(batch)), features

    @torch.no_grad()
    def __call__(self, images: Sequence[Image.Image]) -> Outputs:
        if not hasattr(self._thread, "module"):
            with _PREPARING:  # the first thread tries the module out, and no other may copy it meanwhile
                self._thread.module = twin(self._fast)  # a forward pass may keep things on `self`
        parts = [self._forward(self._thread.module, batch) for batch in _batches(self.prepare, images, self.device)]
        features = [part for _, part in parts if part is not None]
        return self.reading(torch.cat([scores for scores, _ in parts]), torch.cat(features) if features else None)

    def changed(self, layer: Layer, weights: dict[str, Tensor] | None = None) -> "Network":
        """With another last layer, and with other `weights` for the layers of those names."""
        own, module = self.reading.as_own(layer), twin(self.module)
        assert self.head is not None
        parts = dict(module.named_modules())
        for name, weight in {**(weights or {}), self.head: own.weight}.items():
            parts[name].weight = nn.Parameter(weight.to(self.device), requires_grad=False)
        parts[self.head].bias = nn.Parameter(own.bias.to(self.device), requires_grad=False)
        return replace(self, module=module, reading=replace(self.reading, own_layer=own))

    def save(self, folder: Path, layer: Layer) -> str:
        changed = self.changed(layer)
        with adding_to(folder) as scratch:
            return self.write(changed, scratch, folder.absolute())


class _Products(TorchDispatchMode):
    """Keeps what some weights are multiplied with. TorchScript's layers take no hooks."""

    def __init__(self, names: dict[int, str], inputs: dict[str, Tensor]) -> None:
        super().__init__()
        self.names, self.inputs = names, inputs  # `names` is by the weight's address

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.ops.aten.addmm.default and (name := self.names.get(args[2].data_ptr())) is not None:
            self.inputs[name] = args[1]
        return func(*args, **(kwargs or {}))


def run(name: str, module: nn.Module, batch: Tensor, watched: Iterable[str]) -> tuple[Any, dict[str, Tensor]]:
    """The output, and the input of each `watched` layer that ran, in that order. No other thread may use `module`."""
    inputs: dict[str, Tensor] = {}
    parts: dict[str, Any] = dict(module.named_modules())
    names = {parts[layer]: layer for layer in watched}
    scripted = {part.weight.data_ptr(): names.pop(part) for part in list(names) if _is_scripted_linear(part)}

    def keep(layer: nn.Module, arguments: tuple[Any, ...]) -> None:
        if arguments:
            inputs.pop(names[layer], None)
            inputs[names[layer]] = arguments[0]

    hooks = [layer.register_forward_pre_hook(keep) for layer in names]
    try:
        with _Products(scripted, inputs) if scripted else nullcontext():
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


def _batches(prepare: Preprocessing, images: Sequence[Image.Image], device: torch.device) -> list[Tensor]:
    """One batch, unless the preprocessing leaves images in their own shapes."""
    prepared = [prepare(image) for image in images]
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
    architecture: str | None = None,
    takes_threads: bool = True,
) -> Network:
    """Takes `module` for its own, and learns how it ends from its outputs for the `examples`.

    Where no `architecture` says all that its code does, it is known by those outputs too, and nothing is cached.
    """
    module.to(device).float()
    for part in module.modules():
        if getattr(part, "training", False):  # frozen TorchScript has no mode
            part.eval()
    for weight in module.parameters():
        weight.requires_grad_(False)
    prepare = prepare.at_working_size(
        lambda one: run(name, module, _batches(one, examples, device)[0], ()), examples[0].size[::-1]
    )
    prepare.fingerprint  # noqa: B018  # refuses a random one
    batch = _batches(prepare, examples, device)[0]
    parts = module.named_modules()
    layers = {key: part for key, part in parts if isinstance(part, nn.Linear | nn.Conv2d) or _is_scripted_linear(part)}
    output, inputs = run(name, module, batch, layers)
    scores = scores_in(name, output, len(batch))
    reading, head = find_reading(name, scores, None, None), None
    for layer in reversed(inputs):
        if (candidate := _plain_layer(layers[layer])) is not None and len(inputs[layer]) == len(batch):
            found = find_reading(name, scores, inputs[layer].reshape(len(batch), -1).float().cpu(), candidate)
            if found.layer is not None:
                reading, head = found, layer
                break

    def sample(images: Tensor) -> Tensor:
        output, taken = run(name, module, images, [] if head is None else [head])
        return scores_in(name, output, len(images)) if head is None else taken[head].float().cpu()

    if architecture is None and len(batch) > 1:
        alone = scores_in(name, run(name, module, batch[:1], ())[0], 1)
        if (alone - scores[:1]).abs().max() > 1e-3 + 0.02 * scores.abs().max():
            raise CompogenError(
                f"{name} gives one image other scores in another batch, as a model in training mode does. Call "
                "eval() on the model, or give the module itself."
            )
    # One thread gives the same numbers on any count of cores.
    identity = architecture.encode() if architecture else torch.cat([*in_threads(sample, [batch])]).numpy().tobytes()
    below = tuple(layer for layer in inputs if layer != head)
    names = tidy_names(name, names, reading.width)
    return Network(
        name, prepare, reading, names, bool(architecture), takes_threads, module, device, write, head, below, identity
    )


def _is_scripted_linear(part: nn.Module) -> bool:
    """One without a bias could not be given one."""
    return getattr(part, "original_name", None) == "Linear" and getattr(part, "bias", None) is not None


def _plain_layer(part: Any) -> Layer | None:
    """A weight that is computed from others, as under weight normalisation, could not be written back."""
    if not (_is_scripted_linear(part) or (isinstance(part, nn.Linear) and isinstance(part.weight, nn.Parameter))):
        return None
    bias = torch.zeros(len(part.weight)) if part.bias is None else part.bias
    return Layer(part.weight.detach().cpu().clone(), bias.detach().cpu().clone())


@torch.no_grad()
def twin(module: nn.Module) -> nn.Module:
    """A copy that shares the weights."""
    return copy.deepcopy(module, {id(weight): weight for weight in [*module.parameters(), *module.buffers()]})


def folded(module: nn.Module, trial: Callable[[nn.Module], Tensor]) -> nn.Module:
    """A faster copy, or `module` if `trial` tells them apart, as where a convolution's output has a second use."""
    if not any(map(_is_plain_norm, module.modules())):
        return module
    pairs, expected = _pairs(twin(module), trial)
    for layout in torch.channels_last, torch.contiguous_format:  # a forward pass with `view` may refuse the first
        faster = twin(module)
        for convolution, norm in pairs:
            parts = faster.get_submodule(convolution), module.get_submodule(norm)
            fused = nn.utils.fuse_conv_bn_eval(*parts)  # type: ignore[type-var, arg-type]
            faster.set_submodule(convolution, fused.to(memory_format=layout))  # type: ignore[call-overload]
            faster.set_submodule(norm, nn.Identity())
        if _agrees(faster, trial, expected):
            return faster
    return module


def _agrees(module: nn.Module, trial: Callable[[nn.Module], Tensor], expected: Tensor) -> bool:
    try:
        return bool((trial(module) - expected).abs().max() <= 1e-4 * expected.abs().max())
    except CompogenError:
        return False


def _is_plain_norm(part: nn.Module) -> bool:
    return type(part) is nn.BatchNorm2d and part.track_running_stats


def _pairs(module: nn.Module, trial: Callable[[nn.Module], Tensor]) -> tuple[list[tuple[str, str]], Tensor]:
    """The names of each convolution and of the normalisation that takes its output, and the trial's result."""
    names = {part: name for name, part in module.named_modules()}
    latest: dict[str, Tensor] = {}
    pairs: dict[str, str] = {}

    def note(part: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if type(part) is nn.Conv2d:
            latest[names[part]] = output
        else:
            pairs.update({name: names[part] for name, made in latest.items() if inputs and made is inputs[0]})

    for part in names:
        if _is_plain_norm(part) or (type(part) is nn.Conv2d and isinstance(part.weight, nn.Parameter)):
            part.register_forward_hook(note)
    result = trial(module)
    return list(pairs.items()), result
