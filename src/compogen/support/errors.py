"""The error for anything that a user can put right."""

import difflib
from collections.abc import Iterable


class CompogenError(Exception):
    """A mistake in the input. The message names the cause and the remedy; the command line shows no traceback."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> CompogenError:
    """The error for a name that is not among `known`, with the nearest one that is."""
    choices = list(known)
    nearest = difflib.get_close_matches(name, choices, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return CompogenError(f"There is no {kind} {name!r}.{hint} The choices are: {', '.join(choices)}.")
