"""The way in for a user's files: finds out what they are, and calls their importer."""

from collections.abc import Sequence
from pathlib import Path

from compogen.data.dataset import Dataset
from compogen.data.image_import import find_table, import_images
from compogen.data.label_table import Columns
from compogen.support.errors import CompogenError
from compogen.support.files import PathLike, refuse_existing


def import_dataset(
    path: PathLike,
    out: PathLike,
    objects: Sequence[str] | None = None,
    background: str | None = None,
    resolution: int | None = None,
    textures: Sequence[str] | None = None,
    seed: int = 0,
) -> Dataset:
    """Import a folder of images with or without `labels.csv`, or the images that a table lists.

    `objects`, `textures` and `background` name the table's columns where they are not the usual ones.
    """
    path = Path(path)
    if not path.exists():
        raise CompogenError(f"{path} does not exist. Check its name.")
    refuse_existing(Path(out))
    if path.is_dir() or find_table(path):
        return import_images(path, out, Columns(objects or None, textures or None, background), resolution, seed)
    raise CompogenError(f"{path} is neither a folder nor a table. Give a folder of images, or its labels.csv.")
