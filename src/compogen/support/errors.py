"""The error for anything that a user can put right, and the checks of arguments and extras that raise it."""

import difflib
import importlib
import inspect
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import wraps
from numbers import Real
from types import ModuleType, NoneType, UnionType
from typing import Any, Literal, ParamSpec, TypeVar, Union, cast, get_args, get_origin


class CompogenError(Exception):
    """A mistake in the input. The message names the cause and the remedy; the command line shows no traceback."""


@contextmanager
def blaming(place: str) -> Iterator[None]:
    """Start the message of any `CompogenError` from inside with `place`, such as a file and its line."""
    try:
        yield
    except CompogenError as error:
        raise CompogenError(f"{place}: {error}") from error


def counted(count: int, one: str, several: str | None = None) -> str:
    """`1 image` or `1,200 images`. `several` is for where an s is not enough: `"image is", "images are"`."""
    return f"{count:,} {one if count == 1 else several or one + 's'}"


def unknown_name(kind: str, name: str, known: Iterable[str]) -> CompogenError:
    """The error for a name that is not among `known`, with the nearest one that is."""
    choices = list(known)
    nearest = difflib.get_close_matches(str(name), choices, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return CompogenError(f"There is no {kind} {name!r}.{hint} The choices are: {', '.join(choices)}.")


# Values as programs really hold them, turned into the types that a public function declares.
Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def plain(value: Any) -> Any:
    """A NumPy scalar, an array or a tensor as Python's own numbers and lists."""
    return value.tolist() if hasattr(value, "tolist") else value


def wrong_argument(name: str, wanted: str, value: object) -> CompogenError:
    shown = repr(value) if isinstance(value, Real | str | None) else f"a {type(value).__name__}"
    return CompogenError(f"`{name}` must be {wanted}, and is {shown}.")


def whole_number(name: str, value: Any) -> int:
    number = plain(value) if getattr(value, "ndim", 0) == 0 else value
    if isinstance(number, str) and number.isdecimal():
        return int(number)
    if not isinstance(number, Real) or number % 1 != 0:
        raise wrong_argument(name, "a whole number", number)
    return int(cast(float, number))


def require_between(name: str, value: float, least: float, most: float | None = None) -> None:
    if not (least <= value and (most is None or value <= most)):
        allowed = f"{least:,} or more" if most is None or value < least else f"{most:,} or less"
        raise CompogenError(f"{name} is {value}. Make it {allowed}.")


def _converted(name: str, declared: Any, value: Any) -> Any:
    options = set(get_args(declared)) if get_origin(declared) in (Union, UnionType) else {declared}
    if value is None and NoneType in options:
        return None
    options -= {NoneType}
    choices = [choice for option in options if get_origin(option) is Literal for choice in get_args(option)]
    if choices and len(options) == 1 and value not in choices:
        raise unknown_name(name, value, choices)
    if options == {int}:
        return whole_number(name, value)
    if options == {bool}:
        return bool(value)
    if options == {str} and isinstance(value, str):
        return plain(value)
    if Sequence[str] in options and options <= {Sequence[str], str}:
        texts = [value] if isinstance(value, str) or not isinstance(value, Iterable) else list(map(plain, value))
        if not all(isinstance(text, str) for text in texts):
            raise wrong_argument(name, "a name, or a list of names", value)
        return [] if texts == [""] else texts
    if options == {Mapping[str, Any]} and not (isinstance(value, Mapping) and all(isinstance(k, str) for k in value)):
        raise wrong_argument(name, "a dictionary of values by name", value)
    if options == {Sequence[str | os.PathLike[str]]}:
        values = [value] if isinstance(value, str) or not isinstance(value, Iterable) else value
        return [_converted(name, str | os.PathLike[str], one) for one in values]
    classes = tuple(option for option in options if isinstance(option, type))
    is_path = options - set(classes) == {os.PathLike[str]}
    if is_path and not isinstance(value, (os.PathLike, *classes)):
        raise wrong_argument(name, "a path", value)
    return value


def plain_arguments(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """By its annotations, a function then takes `np.int64(3)` or `64.0` for an int, and one name or path for a list.

    What is not a whole number, a path, a dictionary or one of the choices, as declared, is refused by its name.
    """
    signature = inspect.signature(function)

    @wraps(function)
    def converting(*positional: Parameters.args, **named: Parameters.kwargs) -> Result:
        bound = signature.bind(*positional, **named)
        for name, value in bound.arguments.items():
            bound.arguments[name] = _converted(name, signature.parameters[name].annotation, value)
        return function(*bound.args, **bound.kwargs)

    return converting


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import `module`, or say which extra holds it. `purpose` starts the message: "Reading HDF5"."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise CompogenError(
            f"{purpose} needs {module}, which cannot be imported ({error}). "
            f'In the compogen folder, run: pip install ".[{extra}]"'
        ) from error
