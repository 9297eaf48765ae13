"""Tensors on disk under a hash of all that they were computed from, so that no run computes them twice."""

import hashlib
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from torch import Tensor

from compogen.support.errors import CompogenError
from compogen.support.tensor_files import DamagedTensors, load_checked, save_checked

Tensors = dict[str, Tensor]
PARTS = "photographs", "classifiers", "features", "tracks"  # its folders


def cache_folder() -> Path:
    chosen = os.environ.get("COMPOGEN_CACHE")
    return Path(chosen) if chosen else Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "compogen"


def stored_bytes(folder: Path) -> int:
    """What its files take on disk, which for a sparse one is less than its length."""
    total = 0
    for path in folder.rglob("*"):
        with suppress(OSError):  # another command may be replacing it
            found = path.stat()
            total += min(found.st_size, 512 * getattr(found, "st_blocks", found.st_size)) if path.is_file() else 0
    return total


def require_room(folder: Path, needed: float) -> None:
    """Before work that would keep that many bytes there. What the folder holds already may be that very work."""
    free = shutil.disk_usage(next(one for one in (folder, *folder.absolute().parents) if one.exists())).free
    if needed > free and needed > free + stored_bytes(folder):
        raise CompogenError(
            f"The cache {folder} needs about {needed / 1e9:,.2f} GB, and its disk has {free / 1e9:,.2f} GB free. Make "
            "room, as with `compogen cache --clear`, set COMPOGEN_CACHE to another folder, or use fewer pictures."
        )


def cache_key(*sources: object) -> str:
    """Of bytes, and of other values by their text."""
    parts = (source if isinstance(source, bytes) else repr(source).encode() for source in sources)
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()[:32]


def cached(folder: Path | None, key: str, compute: Callable[[], Tensors]) -> Tensors:
    """What `compute` gives, kept in `folder` if there is one. A damaged entry is computed again."""
    if folder is None:
        return compute()
    path = folder / key[:2] / f"{key}.safetensors"
    with suppress(OSError, DamagedTensors):
        return load_checked(path)[0]
    tensors = compute()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        save_checked(path, tensors)
    except (OSError, CompogenError) as error:
        elsewhere = ", or set COMPOGEN_CACHE to another folder" * folder.is_relative_to(cache_folder())
        raise CompogenError(f"The cache {folder} cannot be written. Make room{elsewhere}. {error}") from error
    return tensors
