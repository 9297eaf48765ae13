"""The data of an audit or a repair: a stored dataset, a folder as it lies, or torch datasets."""

import os
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from compogen.data.importers.formats.annotated_sets import folder_split
from compogen.data.importers.image_import import UNSPLIT, store_listing
from compogen.data.importers.importing import VIDEO_FILES, find_reader
from compogen.data.importers.listing import Listing
from compogen.data.importers.request import ImportRequest
from compogen.data.importers.torch_data import list_pairs
from compogen.data.io.images import file_and_page, say_unread_images
from compogen.data.splits.scorable import Scorable, for_audit
from compogen.data.store.dataset import Dataset
from compogen.runs.folder import DEMO_DATA, LOCK, Run, refuse_foreign
from compogen.support.cache import cache_key
from compogen.support.errors import CompogenError, counted
from compogen.support.files import PathLike, exclusive, needing_room, new_folder, read_json
from compogen.support.version import VERSION

STAMP = "stamp"  # in the provenance of what is imported here, and of nothing else


class Given(NamedTuple):
    dataset: Scorable
    notes: list[str]  # for the user
    is_temporary: bool  # it vanishes with this object, unless `keep_in` has moved it
    scratch: TemporaryDirectory[str] | None = None


def labelled_data(data: Any, needs_train: bool, seed: int, out: PathLike | None = None) -> Given:
    """Images with no split are for training if it `needs_train`, and otherwise for testing.

    A folder that has not changed since `keep_in` put it in the run `out` is not imported again.
    """
    path = Path(data) if isinstance(data, str | os.PathLike) else None
    if isinstance(data, Dataset) or (path and _is_stored(path)):
        return Given(for_audit(data), [], False)
    name, scratch = str(path or "The data"), TemporaryDirectory(prefix="compogen-", ignore_cleanup_errors=True)
    request = ImportRequest(
        path or Path(type(data).__name__),
        Path(scratch.name, DEMO_DATA),
        "images",
        seed=seed,
        video_files=VIDEO_FILES,
        as_it_lies="train" if needs_train else "test",
    )
    try:
        with TemporaryDirectory(dir=scratch.name) as waiting:
            listing = _listed(request) if path else list_pairs(data, Path(waiting))
            _check(name, listing, needs_train)
            stamp = _stamp(listing, request)
            is_kept = out is not None and bool(stamp) and _stamp_of(Path(out, DEMO_DATA)) == stamp
            if not is_kept:
                store_listing(replace(listing, provenance=listing.provenance | {STAMP: stamp}), request)
        dataset = Scorable(Dataset(Path(out or "", DEMO_DATA) if is_kept else request.out))
        if dataset.why_no_score:
            raise CompogenError(f"{name} cannot be audited. {dataset.why_no_score} {dataset.note}")
    except CompogenError as error:
        scratch.cleanup()
        if path and " --" in str(error):
            raise CompogenError(
                f"{error}\nSuch options belong to `compogen data import`. Give the dataset that it writes as --data."
            ) from error
        raise
    return Given(for_audit(dataset), _notes(name, dataset, needs_train), not is_kept, scratch)


def _is_stored(path: Path) -> bool:
    """A user's folder may have a manifest of its own."""
    return (path / "manifest.json").is_file() and any((path / name).exists() for name in ("frames.npy", "splits.json"))


def _listed(request: ImportRequest) -> Listing:
    path = request.path
    if not path.exists():
        raise CompogenError(f"{path} does not exist. Give a folder of images, a table of labels, or a dataset.")
    say_unread_images(request.files if path.is_dir() else [])
    listing = find_reader(request).read(request)
    if not isinstance(listing, Listing):
        raise CompogenError(f"{path} holds no image files. Import it first, with `compogen data import`.")
    root = listing.root.absolute()
    files = map(Path.absolute, listing.images)
    # The readers take a lone train folder for no split, as an import is free to divide it.
    if not listing.splits and all(file.is_relative_to(root) and folder_split(root, file) == "train" for file in files):
        return replace(listing, splits=["train"] * len(listing.images), split_by="folders")
    return listing


def _check(name: str, listing: Listing, needs_train: bool) -> None:
    """Before any image is stored, and while a message can still name the user's own folder."""
    if listing.labels is None and listing.annotate is None:
        raise CompogenError(f"{name} has no labels. Put each class's images in a folder of its own, or add labels.csv.")
    if listing.labels is not None and len(names := listing.labels.object_names) < 2:
        raise CompogenError(f"{name} has one class alone, {names[0]!r}. Give images of two classes or more.")
    if needs_train and listing.splits and "train" not in listing.splits:
        raise CompogenError(f"{name} has no training images, and a repair learns from those. Add them as train.")


def _stamp(listing: Listing, request: ImportRequest) -> str:
    """Changes with any image, label or split. It is empty where that cannot be known without reading everything."""
    if listing.embedded or listing.annotate or (labels := listing.labels) is None:
        return ""
    try:
        found = [file_and_page(file)[0].stat() for file in listing.images]
    except OSError:  # the import says which
        return ""
    files = [(status.st_size, status.st_mtime_ns, status.st_ctime_ns) for status in found]
    names = [os.path.relpath(file, listing.root) for file in listing.images]
    classes = [part.tobytes() if isinstance(part, np.ndarray) else part for part in vars(labels).values()]
    return cache_key(VERSION, request.as_it_lies, request.seed, names, files, listing.splits, listing.origins, *classes)


def _stamp_of(folder: Path) -> str | None:
    with suppress(CompogenError, KeyError, TypeError):
        return str(read_json(folder / "manifest.json")["provenance"][STAMP])
    return None


def _notes(name: str, dataset: Scorable, needs_train: bool) -> list[str]:
    if not needs_train and dataset.split_rule["by"] == UNSPLIT:
        return [
            f"{name} has no train, val or test split, so its {counted(len(dataset), 'image')} are all taken as test "
            "images. Any that the model was trained on make it look better than it is."
        ]
    if any(map(len, (dataset.splits["id"], dataset.splits["ood"], held_out_val(dataset)))):
        return []
    if needs_train:
        return [
            f"{name} has no val or test split, so a few images are kept out of the repair, to test it on. "
            "The original was probably trained on them."
        ]
    return [f"{name} has only training images, so there are none to test a model on. Add others as val or test."]


def keep_in(given: Given, out: PathLike) -> Scorable:
    """Move a temporary import into the run's folder, where the run finds it again. Other data stays where it is."""
    dataset, run, place = given.dataset, Path(out), Path(out, DEMO_DATA)
    if not given.is_temporary or dataset.path == place:
        return dataset
    refuse_foreign(run)
    with needing_room(run):
        run.mkdir(parents=True, exist_ok=True)
    with exclusive(run.resolve() / LOCK, run):
        if (run / "config.yaml").exists() and (earlier := Run(run)).has_work() and earlier.data.hash != dataset.hash:
            raise CompogenError(
                f"{run} holds a run of other data: its images, labels or split differ from these. Choose another --out."
            )
        if _stamp_of(place) is not None:  # an earlier copy, which is of the same images or was never used
            shutil.rmtree(place)
        with new_folder(place) as folder:
            for file in dataset.path.iterdir():
                shutil.move(file, folder / file.name)
    dataset.path = place
    return dataset


def held_out_val(dataset: Dataset) -> np.ndarray:
    """The images of `val`, unless an import cut them from images that the user's model was probably trained on."""
    val, sources = dataset.splits["val"], dataset.sources
    if dataset.split_rule.get("has_val") or "imported" not in dataset.manifest["provenance"]:
        return val
    # Earlier releases did not record it.
    is_in_folder = sources and all(folder_split(Path(), Path(sources[index].lstrip("/"))) == "val" for index in val)
    return val if is_in_folder and dataset.split_rule.get("by") == "folders" else val[:0]
