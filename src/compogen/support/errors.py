"""The error for anything that a user can put right, and the wording that messages share."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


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
