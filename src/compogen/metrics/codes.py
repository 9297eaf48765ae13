"""Codes as the measures take them: one finite vector for each item."""

from collections.abc import Callable
from typing import Any

import numpy as np

from compogen.support.arguments import plain_arguments, require_between, wrong_argument
from compogen.support.errors import CompogenError


def as_array(values: Any) -> np.ndarray:
    """An array, or a tensor on any device, as a NumPy array."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.float() if values.is_floating_point() and values.element_size() == 2 else values  # bfloat16
    elif isinstance(values, list | tuple) and values and hasattr(values[0], "detach"):
        values = list(map(as_array, values))
    try:
        return np.asarray(values)
    except ValueError as error:
        raise CompogenError("The items differ in their shapes, so they make no array. Give them one shape.") from error


def as_codes(values: Any, name: str) -> np.ndarray:
    """[item, ...] as float64 [item, value]. Slots are laid end to end."""
    try:
        codes = as_array(values).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise CompogenError(f"The {name} must be numbers [item, ...]. {error}") from error
    if codes.ndim == 0 or codes.size == 0:
        raise CompogenError(f"The {name} have shape {codes.shape}. Give one code for each item, as [item, ...].")
    if not np.isfinite(codes).all():
        raise CompogenError(f"The {name} hold NaN or infinity. Check that the model that made them has not diverged.")
    return codes.reshape(len(codes), -1)


def as_labelled(changes: Any, labels: Any, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Changes as codes, and one label for each. `name` says what the labels are."""
    codes, labels = as_codes(changes, "changes"), as_array(labels)
    if labels.shape != (len(codes),):
        raise CompogenError(f"There are {len(codes)} changes and {name} of shape {labels.shape}. Give one each.")
    return codes, labels


@plain_arguments
def code_changes(before: Any, after: Any, encoder: Callable[[Any], Any] | None = None, batch: int = 256) -> np.ndarray:
    """The absolute change in a code across each pair of frames (Saanum et al., equation 8).

    Comparing its mean length between objects shows whether a code ignores one of them, which separability does not.

    Args:
        before: Codes [pair, ...], or whatever `encoder` takes, such as `Dataset.pairs.before`.
        after: The same after the change.
        encoder: Turns a slice of `before` or `after` into codes, as a loaded model's `encode` does.
        batch: The most items given to `encoder` at once.

    Returns:
        |e(before) - e(after)| as [pair, value], with slots laid end to end.

    Example:
        >>> code_changes([[0, 1], [2, 2]], [[3, 1], [2, 0]]).tolist()
        [[3.0, 0.0], [0.0, 2.0]]
    """
    if encoder is not None:
        require_between("batch", batch, 1)
        if not callable(encoder):
            raise wrong_argument("encoder", "a module or a function", encoder)
        before, after = (
            np.concatenate([as_array(encoder(items[first : first + batch])) for first in range(0, len(items), batch)])
            for items in (before, after)
        )
    first, second = as_codes(before, "codes before"), as_codes(after, "codes after")
    if first.shape != second.shape:
        raise CompogenError(f"The codes before are {first.shape} and those after {second.shape}. Give them in pairs.")
    return np.abs(first - second)
