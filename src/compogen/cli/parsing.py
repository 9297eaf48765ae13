"""A command is a typed function: its signature gives the flags, and its docstring the help."""

from collections.abc import Callable

import tyro


def call(command: Callable[..., None], name: str, arguments: list[str]) -> None:
    tyro.cli(command, prog=name, args=arguments, config=(tyro.conf.FlagCreatePairsOff,))
