"""A folder's list of its files' SHA-256, as `sha256sum` writes it. Hidden files have none."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from compogen.support.errors import CompogenError
from compogen.support.files import read_json, write_atomically, write_json

CHECKSUMS = "checksums.sha256"
BEFORE = ".before.json"  # the files' stamps as a command found them, until it has recorded what it wrote
OWNERS = "manifest.json", "config.yaml"  # a dataset or a run inside another has a list of its own
LINE = re.compile(rb"([0-9a-f]{64})  ([^\n]+)\n")

Stamps = dict[str, list[int]]


def file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def contents(folder: Path) -> tuple[list[str], list[Path]]:
    """The names of the files in and under `folder` that its list is for, and the folders that have their own."""
    names, inner = [], []
    for parent, folders, files in os.walk(folder):
        shown = [Path(parent, name) for name in sorted(folders) if name[0] != "."]
        inner += [path for path in shown if any((path / owner).exists() for owner in OWNERS)]
        folders[:] = [path.name for path in shown if path not in inner]
        paths = [Path(parent, name) for name in files if name[0] != "." and name != CHECKSUMS]
        names += [path.relative_to(folder).as_posix() for path in paths if path.is_file()]
    return sorted(names), inner


def read_checksums(folder: Path) -> tuple[dict[str, str], bool]:
    """Checksums by name, and whether every line of the list could be read."""
    content = (folder / CHECKSUMS).read_bytes() if (folder / CHECKSUMS).is_file() else b""
    return {os.fsdecode(name): sha.decode() for sha, name in LINE.findall(content)}, not LINE.sub(b"", content)


def _write_checksums(folder: Path, checksums: dict[str, str]) -> None:
    lines = (f"{sha}  {name}\n" for name, sha in sorted(checksums.items()) if "\n" not in name)
    write_atomically(folder / CHECKSUMS, os.fsencode("".join(lines)))


def record_all(folder: Path) -> None:
    """For a folder whose files are all new."""
    _write_checksums(folder, {name: file_checksum(folder / name) for name in contents(folder)[0]})


def _stamps(folder: Path) -> Stamps:
    found = {name: (folder / name).stat() for name in contents(folder)[0]}
    return {name: [status.st_ino, status.st_size, status.st_mtime_ns] for name, status in found.items()}


def _unrecorded_since(folder: Path) -> Stamps | None:
    """None unless a command is at work in the folder, or was killed there."""
    with suppress(CompogenError, AttributeError, TypeError, ValueError):
        return {name: [inode, size, time] for name, (inode, size, time) in read_json(folder / BEFORE).items()}
    return None


def _changes(before: Stamps, now: Stamps) -> set[str]:
    return {name for name in before | now if before.get(name) != now.get(name)}


def unrecorded_changes(folder: Path) -> set[str]:
    """The files that a command has written or removed, and whose checksums it has not brought up to date."""
    before = _unrecorded_since(folder)
    return set() if before is None else _changes(before, _stamps(folder))


@contextmanager
def recording(folder: Path) -> Iterator[None]:
    """Record the checksums of whatever the block writes in `folder`, which nothing else may be writing.

    Other files keep theirs, so that damage is never recorded as the truth. After a kill, the next block catches up.
    """
    before = _unrecorded_since(folder)
    if before is None:
        before = _stamps(folder)
        write_json(folder / BEFORE, {name: stamp for name, stamp in before.items() if name.isprintable()})
    try:
        yield
    except BaseException:
        with suppress(CompogenError, OSError):  # the first failure is the one to tell
            _record(folder, before)
        raise
    _record(folder, before)


def _record(folder: Path, before: Stamps) -> None:
    now, (old, _) = _stamps(folder), read_checksums(folder)
    checksums = dict(old)
    for name in _changes(before, now):
        checksums.pop(name, None)
        # Our writers replace a file. One that grows in place is the user's, such as this command's redirected output.
        if name in now and (name in old or name not in before or before[name][0] != now[name][0]):
            checksums[name] = file_checksum(folder / name)
    if checksums != old:
        _write_checksums(folder, checksums)
    (folder / BEFORE).unlink(missing_ok=True)
