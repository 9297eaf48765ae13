"""Imports of optional packages."""

import importlib
from types import ModuleType

from compogen.support.errors import CompogenError


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import `module`, or say which extra holds it. `purpose` starts the message: "Reading HDF5"."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise CompogenError(
            f"{purpose} needs {module}, which cannot be imported ({error}). "
            f'In the compogen folder, run: pip install ".[{extra}]"'
        ) from error
