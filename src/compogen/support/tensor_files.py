"""Safetensors files that hold their own checksum, so that it is written in one step with them and travels with them.

The note `sha256` is that of the whole file, with zeros in the note's place.
"""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safetensors import SafetensorError

from compogen.support.files import write_atomically

if TYPE_CHECKING:  # `compogen cache` would spend nearly all its time importing torch
    from torch import Tensor

BLANK = "0" * 64
NOTES = "__metadata__"


class DamagedTensors(ValueError):
    pass


def _header(content: bytes) -> tuple[dict[str, Any], int]:
    """The header, and where the tensors start."""
    start = 8 + int.from_bytes(content[:8], "little")
    return json.loads(content[8:start]), start


def _checksum(head: bytes, tensors: memoryview) -> str:
    digest = hashlib.sha256(head)
    digest.update(tensors)
    return digest.hexdigest()


def save_checked(
    path: Path, tensors: Mapping[str, "Tensor"], notes: Mapping[str, str] | None = None, is_precious: bool = True
) -> None:
    from safetensors.torch import save

    # Copies, since safetensors refuses a weight that two modules share.
    content = save({name: part.detach().to("cpu", copy=True).contiguous() for name, part in tensors.items()})
    header, start = _header(content)
    # safetensors would write the notes in another order each time.
    text = json.dumps({NOTES: {"sha256": BLANK, **(notes or {})}} | header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    head, body = len(text).to_bytes(8, "little") + text, memoryview(content)[start:]
    write_atomically(path, head.replace(BLANK.encode(), _checksum(head, body).encode(), 1) + body, is_precious)


def is_checked(path: Path) -> bool:
    """Whether it starts as a file from `save_checked` does."""
    with path.open("rb") as file:
        return file.read(64)[8:].startswith(f'{{"{NOTES}":{{"sha256":'.encode())


def load_checked(path: Path) -> tuple[dict[str, "Tensor"], dict[str, str], bool]:
    """The tensors, the notes, and whether there was a checksum: the first release stored none."""
    from safetensors.torch import load

    content = path.read_bytes()
    try:
        tensors = load(content)
    except (SafetensorError, KeyError) as error:  # the latter for a type that torch lacks
        raise DamagedTensors(f"it is cut short, or is not safetensors: {error}") from error
    header, start = _header(content)
    notes = dict(header.get(NOTES) or {})
    if (stored := notes.pop("sha256", None)) is not None:
        head = content[:start].replace(stored.encode(), BLANK.encode(), 1)
        if _checksum(head, memoryview(content)[start:]) != stored:
            raise DamagedTensors("its checksum does not match")
    return tensors, notes, stored is not None
