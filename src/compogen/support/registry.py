"""A user's own families, encoders, decoders, segmenters, shortcuts and worlds, by name.

Runs and study files hold only the names. Code is loaded only when the user imports it or names its file.
"""

import hashlib
import importlib
import importlib.util
import inspect
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from compogen.support.errors import CompogenError
from compogen.support.files import PathLike

Factory = TypeVar("Factory", bound=Callable[..., Any])


def is_own_name(name: str) -> bool:
    """A user's names have a dot, and built-in ones never do, so a later release cannot take one."""
    return re.fullmatch(r"[\w-]+(\.[\w-]+)+", name, re.ASCII) is not None


@dataclass(frozen=True)
class Source:
    """A module that registers something, in the terms that another process needs to load it."""

    module: str
    file: Path

    def load(self) -> None:
        if _is_loaded(self.module, self.file):
            return
        depth = self.module.count(".") + (self.file.name == "__init__.py")
        # Last, so that it finds its neighbours and they hide no installed package.
        if (folder := str(self.file.parents[depth])) not in sys.path:
            sys.path.append(folder)
        importlib.invalidate_caches()
        with running(f"{self.file} could not be loaded"):
            if depth:
                importlib.import_module(self.module)
            else:
                _execute(self.module, self.file)


def load_code(path: PathLike) -> None:
    """Run the Python file that the user named, once."""
    file = Path(path).resolve()
    if file.suffix != ".py" or not file.is_file():
        cause = "is not a Python file" if file.exists() else "does not exist"
        raise CompogenError(f"{path} {cause}. Give --code the .py file that registers your parts.")
    name = file.stem
    if not name.isidentifier() or name == "__init__" or _names_another(name, file):
        name = f"compogen_code_{hashlib.sha256(bytes(file)).hexdigest()[:8]}"
    Source(name, file).load()


def _is_loaded(module: str, file: Path) -> bool:
    loaded = getattr(sys.modules.get(module), "__file__", None)
    return loaded is not None and Path(loaded).resolve() == file


def _names_another(module: str, file: Path) -> bool:
    """Whether `import module` means something else, as it does for a file called code.py."""
    if module in sys.modules:
        return not _is_loaded(module, file)
    found = importlib.util.find_spec(module)
    return found is not None and Path(found.origin or "").resolve() != file


def _execute(name: str, file: Path) -> None:
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec and spec.loader
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise


@contextmanager
def running(failure: str, passing: type[Exception] | tuple[()] = ()) -> Iterator[None]:
    """Turn whatever a user's code raises into a message that starts with `failure` and gives the line."""
    try:
        yield
    except passing:
        raise
    except Exception as error:
        cause = str(error) if isinstance(error, CompogenError) else f"{type(error).__name__}: {error}"
        raise CompogenError(f"{failure}. {cause}{_users_line(error)}") from error


def _users_line(error: Exception) -> str:
    """The last line reached in the first file that is neither ours nor Python's own."""
    others = str(Path(__file__).parents[1]) + os.sep, str(Path(importlib.__file__).parent), "<"
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(others)]
    theirs = [frame for frame in frames if frame.filename == frames[0].filename]
    return f" ({theirs[-1].filename}, line {theirs[-1].lineno})" if theirs else ""


def _importing_module() -> Source | None:
    """The module whose import led to this call. None for a script or a notebook, which cannot be imported."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    name, file = (frame.f_globals.get(key) if frame else None for key in ("__name__", "__file__"))
    return Source(name, Path(file).resolve()) if name and file and name != "__main__" else None


class Registry(dict[str, Callable[..., Any]]):
    """Factories by name."""

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.sources: dict[str, Source | None] = {}

    def adding(self, name: str) -> Callable[[Factory], Factory]:
        """A decorator. One module may register a name again, as a reload or a notebook does."""
        if not isinstance(name, str) or not is_own_name(name):
            raise CompogenError(
                f"{name!r} cannot name your {self.kind}. Give a prefix of your own and a dot, as in 'my.first'."
            )

        def add(factory: Factory) -> Factory:
            source = _importing_module()
            if name in self and (earlier := self.sources[name]) and source and earlier.file != source.file:
                raise CompogenError(f"{earlier.file} has already registered the {self.kind} {name!r}. Rename one.")
            self[name], self.sources[name] = factory, source
            return factory

        return add


OWN_FAMILIES, ENCODERS, DECODERS = Registry("family"), Registry("encoder"), Registry("decoder")
SEGMENTERS, SHORTCUTS = Registry("segmenter"), Registry("shortcut")
OWN_IMAGE_WORLDS, OWN_VIDEO_WORLDS = Registry("world"), Registry("world")


def registry_of(name: str, *registries: Registry) -> Registry:
    """The one that holds a user's `name`, or an error that says how to load it."""
    for registry in registries:
        if name in registry:
            return registry
    loaded = ", ".join(known for registry in registries for known in registry)
    raise CompogenError(
        f"The {registries[0].kind} {name!r} is not built in, and no code that was loaded registers it. Name the file "
        f"that does with --code FILE, or import it in Python.{f' Registered so far: {loaded}.' if loaded else ''}"
    )
