"""Writes that leave either the old state or the new one, never half of each."""

import errno
import glob
import hashlib
import io
import json
import os
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from filelock import FileLock, Timeout

from compogen.support.errors import CompogenError
from compogen.support.progress import say

PathLike = str | os.PathLike[str]
NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG
UNFINISHED = ".writing"
TOKEN = "[0-9a-f]" * 8  # matches the random part of a scratch name
LAST = "manifest.json", "index.csv", "labels.csv"  # whoever finds one of these takes its folder to be whole
# Python gives each byte of a file name that is not UTF-8 as a surrogate. Old archives hold Windows-1252 or Latin-1.
STRAY_BYTES = {0xDC00 + byte: bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(128, 256)}


def legible(name: str) -> str:
    """A file's name as text that any table, page or JSON can hold."""
    return name if name.isascii() else name.translate(STRAY_BYTES)


@contextmanager
def needing_room(path: Path) -> Iterator[None]:
    """Turn a full disk, or a quota, into a message about `path`."""
    try:
        yield
    except CompogenError:
        raise
    except Exception as error:
        # safetensors and FFmpeg give only the system's words.
        causes = [code for code in NO_ROOM if code == getattr(error, "errno", None) or os.strerror(code) in str(error)]
        if not causes:
            raise
        raise CompogenError(
            f"There is no room to write {path} ({os.strerror(causes[0])}). What was finished is kept. "
            "Free some disk space, and run the same command again."
        ) from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield the name of a scratch file that becomes `path` on success and vanishes on failure."""
    # A new name each time, so that neither another writer nor a link that someone left can be in the way.
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}{UNFINISHED}")
    try:
        with needing_room(path):
            yield partial
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: str | bytes, is_precious: bool = True) -> None:
    """What `is_precious` also outlasts a loss of power, at the cost of waiting for the disk."""
    with replacing(path) as partial, partial.open("xb") as file:
        file.write(legible(content).encode() if isinstance(content, str) else content)
        if is_precious:
            file.flush()
            os.fsync(file.fileno())


def clear_unfinished(folder: Path) -> None:
    """Remove what killed writers left in and under `folder`. Nothing else may be writing there."""
    for path in folder.rglob(f".*.{TOKEN}{UNFINISHED}"):
        if not path.is_dir():
            path.unlink(missing_ok=True)


def write_json(path: Path, value: Any, indent: int | None = 1) -> None:
    write_atomically(path, json.dumps(value, indent=indent, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise CompogenError(f"{path} is missing or damaged ({error}). Restore it, or make it again.") from error


@contextmanager
def exclusive(lock_file: Path, guarded: Path) -> Iterator[None]:
    """Keep other processes from writing `guarded`. The system frees the lock if this process dies."""
    lock = FileLock(lock_file, blocking=False, is_singleton=True)
    try:
        with needing_room(guarded):
            lock.acquire()
    except Timeout:
        raise CompogenError(f"Another command is writing {guarded}. Wait for it, or choose another folder.") from None
    try:
        with needing_room(guarded):
            yield
    finally:
        lock.release()


def say_if_held(lock_file: Path, guarded: Path) -> None:
    """For those about to wait for a lock, so that they never wait in silence."""
    try:
        with needing_room(guarded), FileLock(lock_file, blocking=False):
            pass
    except Timeout:
        say(f"Waiting for another command, which is working in {guarded}.")


def visible_names(folder: Path) -> set[str]:
    """Hidden files do not make a folder somebody's work, and nor does what a new volume comes with."""
    return {entry.name for entry in folder.iterdir() if entry.name[0] != "."} - {"lost+found"}


def refuse_existing(path: Path) -> None:
    """An empty folder may be filled; anything else at `path` is somebody's work."""
    if path.exists() and (not path.is_dir() or visible_names(path)):
        raise CompogenError(f"{path} already exists. Choose another output, or remove it first.")


def work_path(out: Path, ending: str) -> Path:
    """A hidden place for work towards `out`. It is inside one that exists, whose parent may be read-only."""
    target = out.resolve()
    return target / f".compogen.{ending}" if target.is_dir() else target.with_name(f".{target.name}.{ending}")


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a scratch folder whose files are at `path` on success and vanish on failure. Close them first.

    An empty folder at `path` is filled and never replaced: it may be private, shared or a mount point.
    """
    refuse_existing(path)
    lock_file, was_held = work_path(path, "lock"), False
    with needing_room(path):
        lock_file.parent.mkdir(parents=True, exist_ok=True)
    # A new name each time, so that two writers never share one, even as the lock's file is removed between them.
    partial = lock_file.with_suffix(f".{secrets.token_hex(4)}.partial")
    try:
        with exclusive(lock_file, path):
            was_held = True
            for abandoned in lock_file.parent.glob(f"{glob.escape(lock_file.stem)}.{TOKEN}.partial"):
                shutil.rmtree(abandoned, ignore_errors=True)
            partial.mkdir()
            try:
                yield partial
            except BaseException:
                shutil.rmtree(partial, ignore_errors=True)
                raise
            _publish(partial, path.resolve())
    finally:
        if was_held:
            with suppress(OSError):  # Windows refuses while anyone has it open
                lock_file.unlink()


def _publish(partial: Path, target: Path) -> None:
    """It first takes a name that no later command clears away, so that finished work is kept whatever happens."""
    finished = partial.rename(partial.with_name(f"{target.name}-finished{partial.suffixes[-2]}"))
    try:
        if not target.exists():
            finished.rename(target)
            return
        names = sorted((entry.name for entry in finished.iterdir()), key=LAST.__contains__)
        if taken := [name for name in names if os.path.lexists(target / name)]:
            raise FileExistsError(f"{taken[0]} has appeared there meanwhile")
        for name in names:
            shutil.move(finished / name, target / name)
        finished.rmdir()
    except OSError as error:
        raise CompogenError(
            f"The work is finished, and is in {finished}. It cannot go to {target}: {error}."
        ) from error


# An .npy file that is appended to. It is never mapped, since a full disk kills a process that writes through a map.


def npy_header(dtype: np.dtype, shape: Sequence[int]) -> bytes:
    """NumPy pads it, so that the first axis can grow in place."""
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": dtype.str, "fortran_order": False, "shape": tuple(shape)})
    return header.getvalue()


class GrowingArray:
    def __init__(self, file: BinaryIO, like: np.ndarray) -> None:
        self.file, self.dtype, self.shape = file, like.dtype, [0, *like.shape[1:]]
        self.digest = hashlib.sha256()  # of the rows
        file.write(npy_header(self.dtype, self.shape))

    def append(self, rows: np.ndarray) -> None:
        if list(rows.shape[1:]) != self.shape[1:] or rows.dtype != self.dtype:
            raise ValueError(f"expected rows of {self.dtype}{self.shape[1:]}, got {rows.dtype}{list(rows.shape[1:])}")
        content = rows.tobytes()
        self.file.write(content)
        self.digest.update(content)
        self.shape[0] += len(rows)

    def finish(self) -> None:
        self.file.seek(0)
        self.file.write(npy_header(self.dtype, self.shape))
        self.file.seek(0, os.SEEK_END)
        self.file.flush()
        os.fsync(self.file.fileno())  # or a machine that stops could leave a whole-looking array of zeros
