"""Any torch model, such as timm's or torchvision's: a module, or a function of the user's that makes one.

Only code that the user names as `module:callable` or `file.py:callable` is ever imported.
"""

import copy
import importlib
import inspect
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from pathlib import Path
from typing import Any, NamedTuple

import torch
from PIL import Image
from safetensors.torch import save
from torch import Tensor, nn

from compogen.auditing.models.interface import NOT_A_CLASSIFIER
from compogen.auditing.models.networks import Network, open_network
from compogen.auditing.models.preprocessing import Preprocessing, Stated, read_size
from compogen.support.errors import CompogenError
from compogen.training.state import seeded


class Named(NamedTuple):
    value: Any
    imports: str  # the lines of Python that come before `expression`
    expression: str  # gives `value` without compogen


def names_code(name: str) -> bool:
    return not Path(name).is_dir() and re.fullmatch(r".+:[\w.]+", name) is not None


def import_named(name: str, seed: int, wanted: str) -> Named:
    """The object, or what it makes if it needs no arguments. `wanted` is for the message: "an encoder"."""
    module, _, attribute = name.rpartition(":")
    folder, namesake = Path.cwd(), None
    imports = "from importlib import import_module"
    if module.endswith(".py"):
        file = Path(module).absolute()
        folder, module = file.resolve().parent, file.stem
        imports = f"import sys\n{imports}\nsys.path.insert(0, {str(folder)!r})"
        if module in sys.modules and Path(getattr(sys.modules[module], "__file__", "") or "").parent != folder:
            namesake = sys.modules.pop(module)  # as when two folders each have a model.py
    expression = f"import_module({module!r}).{attribute}"
    sys.path.insert(0, str(folder))  # a console script, unlike `python`, does not look there
    importlib.invalidate_caches()
    try:
        with seeded(seed):
            found: Any = reduce(getattr, attribute.split("."), importlib.import_module(module))
            if is_factory(found):
                found, expression = found(), f"{expression}()"
            return Named(found, imports, expression)
    except Exception as error:  # the user's code may raise anything
        raise CompogenError(
            f"{name} could not be loaded: {error!r}. Name a module that is installed or in the current folder, and "
            f"in it {wanted}, or a class or function that makes one from no arguments."
        ) from error
    finally:
        sys.path.remove(str(folder))
        if namesake is not None:
            sys.modules[module] = namesake


def is_factory(found: Any) -> bool:
    if not inspect.isfunction(found):
        return inspect.isclass(found)
    parameters = inspect.signature(found).parameters.values()
    return all(part.default is not part.empty or part.kind is part.VAR_KEYWORD for part in parameters)


def on_its_own_device(function: Callable[[Tensor], Any]) -> Callable[[Tensor], Any]:
    """A model inside a function cannot be moved, so it gets the images on the CPU if it fails on them elsewhere."""
    needs_cpu = False

    def call(images: Tensor) -> Any:
        nonlocal needs_cpu
        if needs_cpu or images.is_cpu:
            return function(images.cpu())
        try:
            return function(images)
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, TypeError) as error:
            try:
                output = function(images.cpu())
            except (RuntimeError, TypeError):
                raise error from None
            needs_cpu = True
            return output

    return call


NAME_ATTRIBUTES = ("classes", "class_names", "label_names", "labels", "names", "categories", "id2label", "class_to_idx")
WEIGHTS = "model.safetensors"


class Made(NamedTuple):
    """What the user's code gave."""

    name: str
    model: Any
    transform: Callable[[Image.Image], Any] | None
    names: Any
    is_pair: bool
    recipe: str  # Python that makes `model` again
    files: Mapping[str, str] = {}  # texts to save beside its weights


def make(model: Any) -> Made:
    """`model` is `module:callable`, a model, `(model, transform)`, `(model, transform, names)`, or a factory of one."""
    first = model[0] if isinstance(model, list | tuple) and model else model
    name = model if isinstance(model, str) else getattr(first, "__name__", type(first).__name__)
    found, recipe = model, "# `model` is your own network."
    if isinstance(model, str):
        found, imports, expression = import_named(model, 0, "a classifier")
        recipe = f"{imports}\nmodel{', transform, *_' if isinstance(found, list | tuple) else ''} = {expression}"
    elif is_factory(model):
        try:
            with seeded(0):
                found = model()
        except Exception as error:  # the user's code may raise anything
            raise CompogenError(f"{name} could not make a classifier: {error!r}.") from error
    parts = list(found) if isinstance(found, list | tuple) else [found]
    network, transform, names = [*parts, None, None, None][:3]
    if len(parts) > 3 or not callable(network) or not (transform is None or callable(transform)) or callable(names):
        raise CompogenError(
            f"{name} gives {', '.join(type(part).__name__ for part in parts) or 'nothing'}. "
            "Give a model, (model, transform), or (model, transform, class names)."
        )
    return Made(name, network, transform, _declared_names(network) if names is None else names, len(parts) > 1, recipe)


def _declared_names(model: Any) -> Any:
    found = [getattr(model, attribute, None) for attribute in NAME_ATTRIBUTES]
    found += [_timm_settings(model).get("label_names"), getattr(getattr(model, "config", None), "id2label", None)]
    return next((names for names in found if isinstance(names, list | tuple | Mapping) and names), None)


def _timm_settings(model: Any) -> Mapping[str, Any]:
    found = getattr(model, "pretrained_cfg", None) or getattr(model, "default_cfg", None)
    return found if isinstance(found, Mapping) else {}


class _Function(nn.Module):
    def __init__(self, function: Callable[[Tensor], Any]) -> None:
        super().__init__()
        self.call = on_its_own_device(function)  # a closure, so a copy of this module does not copy what it holds

    def forward(self, images: Tensor) -> Any:
        return self.call(images)


@torch.no_grad()  # or a copy of TorchScript would be a step in a graph
def open_made(made: Made, given: Stated, examples: Sequence[Image.Image], device: torch.device) -> Network:
    if getattr(made.model, "main_input_name", None) == "input_ids":
        raise CompogenError(f"{made.name} is a model of text. {NOT_A_CLASSIFIER}")
    try:
        module = copy.deepcopy(made.model) if isinstance(made.model, nn.Module) else _Function(made.model)
    except (TypeError, RuntimeError) as error:  # it holds a file, a lock or a graph
        raise CompogenError(
            f"{made.name} cannot be copied ({error}), and your own is never changed. Remove what cannot be, or give "
            "a plain function that calls it, which can be audited but not repaired."
        ) from error
    unbiased = {name for name, part in module.named_modules() if isinstance(part, nn.Linear) and part.bias is None}
    write = partial(_write, made, unbiased)
    prepare, is_module = _preprocessing(made, module, given), isinstance(made.model, nn.Module)
    return open_network(made.name, module, prepare, made.names, write, examples, device, takes_threads=is_module)


def _preprocessing(made: Made, module: nn.Module, given: Stated) -> Preprocessing:
    if made.transform is not None:
        if flags := [f"--{field}" for field, value in given._asdict().items() if value]:
            raise CompogenError(f"{made.name} comes with its own transform. Leave out {' and '.join(flags)}, or that.")
        return Preprocessing(made.transform, "Images go through the model's own transform.", None)
    first = next((weight for weight in module.parameters() if weight.ndim == 4), None)
    grey = first is not None and first.shape[1] == 1
    if "input_size" not in (stored := _timm_settings(made.model)):
        return given.preprocessing(grey)
    own = Stated(
        read_size(stored["input_size"][-2:]),
        (tuple(stored["mean"]), tuple(stored["std"])) if stored.get("mean") and stored.get("std") else None,
        "rgb",
        (stored.get("crop_pct") or 0.875, stored.get("crop_mode") or "center"),
    )
    resampling = Image.Resampling.__members__.get(str(stored.get("interpolation")).upper(), Image.Resampling.BICUBIC)
    return given.over(own).preprocessing(grey, resampling)


def _write(made: Made, unbiased: set[str], network: Network, scratch: Path, folder: Path) -> str:
    state = network.module.state_dict()
    if odd := [key for key, value in state.items() if not isinstance(value, Tensor)]:
        raise CompogenError(f"The state of {network.name} holds {odd[0]}, which is no tensor and cannot be saved.")
    # Copies, since safetensors takes neither tied weights nor other memory layouts.
    plain = {key: value.cpu().clone(memory_format=torch.contiguous_format) for key, value in state.items()}
    (scratch / WEIGHTS).write_bytes(save(plain))
    for name, text in made.files.items():
        (scratch / name).write_text(text, encoding="utf-8")
    lines = ["import safetensors.torch", made.recipe]
    if network.head in unbiased:
        bias = f"torch.nn.Parameter(torch.zeros({network.reading.width}))"
        lines = ["import torch", *lines, f"model.get_submodule({network.head!r}).bias = {bias}  # it had none"]
    lines.append(f"model.load_state_dict(safetensors.torch.load_file({str(folder / WEIGHTS)!r}))")
    return "\n".join([*lines, "model.eval()"])
