"""A command is a typed function: its signature gives the flags, and its docstring the help."""

import inspect
import os
from collections.abc import Callable, Container, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, get_args

import tyro

from compogen.support.errors import CompogenError

Command = Callable[..., None]
Hidden = tyro.conf.Suppress[dict[str, str] | None]


def flag(name: str, kind: Any, text: str, default: Any = None) -> inspect.Parameter:
    """One that several commands share, or that a command only passes on. `text` is its help."""
    described = kind | None if default is None else kind, tyro.conf.arg(help=text)
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[described])


def with_flags(*flags: inspect.Parameter) -> Callable[[Command], Command]:
    """Adds the flags to a command, which gets their values as its `**options`."""

    def add(command: Command) -> Command:
        own = [one for one in inspect.signature(command).parameters.values() if one.kind != one.VAR_KEYWORD]
        command.__signature__ = inspect.Signature([*own, *flags])  # type: ignore[attr-defined]
        return command

    return add


DEVICE = flag("device", str, "auto, cpu, cuda or mps.", "auto")
# It collects every `--name value` that is no other flag of the command.
SETTINGS = inspect.Parameter("settings", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Hidden)
Files = Annotated[tyro.conf.UseAppendAction[tuple[Path, ...]], tyro.conf.arg(metavar="FILE")]
CODE_HELP = "A Python file to run first, which registers your own families, parts, segmenters, shortcuts or worlds."
CODE = flag("code", Files, CODE_HELP, ())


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


def command_of(
    function: Callable[..., Any], then: Callable[[Any], None], positional: Container[str], types: Mapping[str, Any]
) -> Command:
    """A command with a public function's parameters and help, which gives its result to `then`.

    `types` are those of the flags that need more than the function's own, such as a list of choices.
    """

    def as_flag(parameter: inspect.Parameter) -> inspect.Parameter:
        options, name = get_args(parameter.annotation), parameter.name
        if os.PathLike[str] in options:
            parameter = parameter.replace(annotation=Path | None if parameter.default is None else Path)
        elif Sequence[str] in options:
            parameter = parameter.replace(annotation=tuple[str, ...], default=())
        kind = parameter.POSITIONAL_ONLY if name in positional else parameter.KEYWORD_ONLY
        return parameter.replace(annotation=types.get(name, parameter.annotation), kind=kind)

    def command(*given: Any, **named: Any) -> None:
        then(function(*given, **named))

    signature = inspect.Signature(list(map(as_flag, inspect.signature(function).parameters.values())))
    command.__doc__, command.__signature__ = function.__doc__, signature  # type: ignore[attr-defined]
    return command


def signature_of(command: Command, takes_code: bool) -> inspect.Signature:
    signature = inspect.signature(command)
    return signature.replace(parameters=[*signature.parameters.values(), CODE]) if takes_code else signature


def call(command: Command, name: str, arguments: list[str], takes_code: bool) -> None:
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
