"""`compogen.verify`. It knows no kind of run: it reads whatever files a folder holds."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from compogen.data.io.text_files import read_yaml
from compogen.data.store.dataset import Dataset, array_files, has_its_content
from compogen.support.checksums import CHECKSUMS, OWNERS, contents, file_checksum, read_checksums, unrecorded_changes
from compogen.support.errors import CompogenError, plain_arguments
from compogen.support.files import PathLike
from compogen.support.progress import with_progress

DISPOSABLE = "latents/"


@dataclass(frozen=True)
class Verification:
    """What `verify` read, where it found no damage.

    Attributes:
        checked: The files whose every byte is as it was written.
        unchecked: The files that have no checksum, so that a changed value in them would go unnoticed.

    Example:
        >>> assert not compogen.verify("runs/demo").unchecked
    """

    checked: list[Path] = field(default_factory=list)
    unchecked: list[Path] = field(default_factory=list)


@plain_arguments
def verify(path: PathLike | Dataset) -> Verification:
    """Check every stored byte of a dataset or a run, and of any inside it. Nothing is written.

    Args:
        path: A dataset, or the folder of a dataset or a run.

    Returns:
        The files that were `checked`, and those that are `unchecked` because no checksum was stored for them.

    Raises:
        CompogenError: Names every file that is damaged, changed or missing.

    Example:
        >>> compogen.verify("data/pets").unchecked
    """
    folder, found = path.path if isinstance(path, Dataset) else Path(path), Verification()
    if not any((folder / name).is_file() for name in (*OWNERS, CHECKSUMS)):
        raise CompogenError(f"{folder} {'is neither a dataset nor a run' if folder.exists() else 'does not exist'}.")
    if faults := _faults(folder, found):
        listing = "".join(f"\n  {fault}" for fault in faults)
        raise CompogenError(f"{folder} is damaged, or was changed. Restore these files, or make them again:{listing}")
    return found


def _faults(folder: Path, found: Verification) -> list[str]:
    (names, inner), (checksums, is_whole) = contents(folder), read_checksums(folder)
    faults = [] if is_whole else [f"{folder / CHECKSUMS} has a line that cannot be read"]
    unrecorded = unrecorded_changes(folder)
    missing = checksums.keys() - names - unrecorded
    faults += [f"{folder / name} is missing" for name in sorted(missing) if not name.startswith(DISPOSABLE)]
    unchecked: list[Path] = []
    for name in with_progress(f"checking {folder}", names, len(names)):
        path = folder / name
        try:
            matches = name in checksums and file_checksum(path) == checksums[name]
            if name in checksums and not matches and name not in unrecorded:
                raise ValueError("its checksum does not match")
            has_own_checksum = _read(path)
        except (OSError, ValueError, RecursionError, CompogenError) as error:
            faults.append(f"{path}: {error}")
        else:
            (found.checked if matches or has_own_checksum else unchecked).append(path)
    if "manifest.json" in names and not faults:
        try:
            arrays = _check_dataset(folder, unchecked)
        except CompogenError as error:
            faults.append(str(error))
        else:
            found.checked.extend(arrays)
            unchecked = [path for path in unchecked if path not in arrays]
    found.unchecked.extend(unchecked)
    return faults + [fault for path in inner for fault in _faults(path, found)]


def _read(path: Path) -> bool:
    """Whether it holds a checksum of its own. Without one, only damage to its structure is found."""
    if path.suffix == ".safetensors":
        from compogen.support.tensor_files import load_checked  # a dataset is checked without torch

        return load_checked(path)[2]
    if path.suffix == ".json":
        json.loads(path.read_bytes())
    elif path.suffix == ".jsonl":
        list(map(json.loads, path.read_bytes().splitlines()))
    elif path.suffix == ".yaml":
        read_yaml(path)
    return False


def _check_dataset(folder: Path, unchecked: list[Path]) -> list[Path]:
    """The arrays among `unchecked`, once the manifest has vouched for them."""
    dataset = Dataset(folder)
    arrays = [path for path in array_files(dataset) if path in unchecked]
    if arrays and not has_its_content(dataset):
        raise CompogenError(
            f"{folder / 'manifest.json'} does not match the arrays. It has one checksum for all of "
            f"{', '.join(path.name for path in arrays)}, so it cannot say which has changed"
        )
    return arrays
