"""Code that the user names as `module:callable` or `file.py:callable`. Nothing else is ever imported."""

import importlib
import inspect
import re
import sys
from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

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
            return (
                Named(found(), imports, f"{expression}()") if is_factory(found) else Named(found, imports, expression)
            )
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
