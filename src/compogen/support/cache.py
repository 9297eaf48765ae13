"""Tensors on disk under a hash of all that they were computed from, so that no run computes them twice."""

import hashlib
import os
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from compogen.support.errors import CompogenError
from compogen.support.tensor_files import DamagedTensors, is_checked, load_checked, save_checked

if TYPE_CHECKING:
    from torch import Tensor

Tensors = dict[str, "Tensor"]
# COMPOGEN_CACHE may name a folder that also holds a user's files, so ours are known by their whole paths.
ENTRY = re.compile(r"[^/]+/(..)/\1[0-9a-f]{30}\.safetensors")
OTHERS = re.compile(
    r"[^/]+/(..)/\.\1[0-9a-f]{30}\.safetensors\.[0-9a-f]{8}\.writing"
    r"|features/[0-9a-f]{16}-\d+x\d+-\w+-\d+x\d+/(rows\.float16|checksums\.uint32|lock)"
)


def cache_folder() -> Path:
    chosen = os.environ.get("COMPOGEN_CACHE")
    return Path(chosen) if chosen else Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "compogen"


def cache_files() -> dict[Path, int]:
    """The files that compogen wrote, with what each takes on disk, which for a sparse one is less than its length."""
    root, sizes = cache_folder(), {}
    for path in root.glob("*/*/*"):
        name = path.relative_to(root).as_posix()
        with suppress(OSError):  # another command may be replacing it
            if OTHERS.fullmatch(name) or (ENTRY.fullmatch(name) and is_checked(path)):
                found = path.stat()
                sizes[path] = min(found.st_size, 512 * getattr(found, "st_blocks", found.st_size))
    return sizes


def require_room(folder: Path, needed: float) -> None:
    """Before work that would keep that many bytes there. What the folder holds already may be that very work."""
    free = shutil.disk_usage(next(one for one in (folder, *folder.absolute().parents) if one.exists())).free
    if needed > free and needed > free + sum(size for at, size in cache_files().items() if folder in at.parents):
        raise CompogenError(
            f"The cache {folder} needs about {needed / 1e9:,.2f} GB, and its disk has {free / 1e9:,.2f} GB free. Make "
            "room, as with `compogen cache --clear`, set COMPOGEN_CACHE to another folder, or use fewer images."
        )


def cache_key(*sources: object) -> str:
    """Of bytes, and of other values by their text."""
    parts = (source if isinstance(source, bytes) else repr(source).encode() for source in sources)
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()[:32]


def entry(folder: Path, key: str) -> Path:
    return folder / key[:2] / f"{key}.safetensors"


def cached(folder: Path | None, key: str, compute: Callable[[], Tensors]) -> Tensors:
    """What `compute` gives, kept in `folder` if there is one. A damaged entry is computed again."""
    if folder is None:
        return compute()
    path = entry(folder, key)
    with suppress(OSError, DamagedTensors):
        return load_checked(path)[0]
    tensors = compute()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        save_checked(path, tensors, is_precious=False)
    except (OSError, CompogenError) as error:
        elsewhere = ", or set COMPOGEN_CACHE to another folder" * folder.is_relative_to(cache_folder())
        raise CompogenError(f"The cache {folder} cannot be written. Make room{elsewhere}. {error}") from error
    return tensors
