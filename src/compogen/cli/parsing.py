"""A command is a typed function: its signature gives the flags, and its docstring the help."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import tyro

from compogen.support.errors import CompogenError

# The type of a command's `settings` parameter, which collects every `--name value` that it does not list.
Settings = tyro.conf.Suppress[dict[str, str] | None]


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


def call(command: Callable[..., None], name: str, arguments: list[str]) -> None:
    parameters = inspect.signature(command).parameters
    extra: dict[str, Any] = {}
    if "settings" in parameters:
        arguments, extra["settings"] = _take_settings(arguments, {"", "help", *parameters} - {"settings"})

    @functools.wraps(command)
    def with_settings(*positional: Any, **named: Any) -> None:
        command(*positional, **named | extra)

    tyro.cli(with_settings, prog=name, args=arguments, config=(tyro.conf.FlagCreatePairsOff,))
