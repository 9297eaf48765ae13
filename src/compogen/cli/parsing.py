"""A command is a typed function: its signature gives the flags, and its docstring the help."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import tyro

from compogen.support.errors import CompogenError

# The type of a command's `settings` parameter, which collects every `--name value` that it does not list.
Settings = tyro.conf.Suppress[dict[str, str] | None]
CODE_HELP = (
    "A Python file to run first, which registers your own families, parts, segmenters or worlds. Repeat it for more."
)
CODE = inspect.Parameter(
    "code",
    inspect.Parameter.KEYWORD_ONLY,
    default=(),
    annotation=Annotated[tyro.conf.UseAppendAction[tuple[Path, ...]], tyro.conf.arg(help=CODE_HELP, metavar="FILE")],
)


def _take_settings(arguments: list[str], flags: set[str]) -> tuple[list[str], dict[str, str]]:
    kept, settings = [], {}
    words = iter(arguments)
    for word in words:
        name, equals, value = word.removeprefix("--").partition("=")
        if not word.startswith("--") or name.replace("-", "_") in flags:
            kept.append(word)
        elif equals or (value := next(words, "")):
            settings[name] = value
        else:
            raise CompogenError(f"{word} is not an option of this command, and as a setting it needs a value.")
    return kept, settings


def signature_of(command: Callable[..., None], takes_code: bool) -> inspect.Signature:
    signature = inspect.signature(command)
    return signature.replace(parameters=[*signature.parameters.values(), CODE]) if takes_code else signature


def call(command: Callable[..., None], name: str, arguments: list[str], takes_code: bool) -> None:
    signature = signature_of(command, takes_code)
    parameters = signature.parameters
    extra: dict[str, Any] = {}
    if "settings" in parameters:
        arguments, extra["settings"] = _take_settings(arguments, {"", "help", *parameters} - {"settings"})

    def parsed(*positional: Any, code: tuple[Path, ...] = (), **named: Any) -> None:
        from compogen.support.registry import load_code

        for file in code:
            load_code(file)
        command(*positional, **named | extra)

    parsed.__doc__, parsed.__signature__ = command.__doc__, signature  # type: ignore[attr-defined]
    parsed.__annotations__ = {name: parameter.annotation for name, parameter in parameters.items()}
    tyro.cli(parsed, prog=name, args=arguments, config=(tyro.conf.FlagCreatePairsOff,))
