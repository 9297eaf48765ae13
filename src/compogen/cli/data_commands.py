"""The commands for what is stored: `data ...`, `verify` and `cache`."""

import sys
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from json import dumps
from pathlib import Path
from typing import Any, Literal

from tyro.conf import UseAppendAction

import compogen
from compogen import data as datasets
from compogen import worlds
from compogen.cli.parsing import command_of
from compogen.data.store.dataset import Dataset
from compogen.data.store.summary import describe, headline, summarise, write_preview
from compogen.support.errors import counted

By = Literal["background", "texture", "object"]
Layout = Literal["anchored", "free"]


def _writing(function: Callable[..., Dataset], *positional: str, **types: Any) -> Callable[..., None]:
    """The command for a public function that writes a dataset. It prints what was written."""
    return command_of(function, lambda dataset: print(headline(dataset)), positional, types)


make = _writing(worlds.make, "world", by=By, layout=Layout)
compose = _writing(worlds.compose, by=By, layout=Layout)
import_ = _writing(datasets.import_dataset, "path")
split = _writing(datasets.split, "data", by=By | None, hold_out=UseAppendAction[tuple[str, ...]])


def show(data: Path, /, json: bool = False, preview: Path | None = None) -> None:
    """Print a dataset's counts, classes and coverage, and save a sheet of examples.

    Args:
        data: The dataset folder.
        json: Print one JSON object instead.
        preview: A new PNG file for the sheet, instead of preview.png in the dataset.
    """
    dataset = Dataset(data)
    sheet = write_preview(dataset, preview)
    if json:
        print(dumps(summarise(dataset) | {"preview": str(sheet)}))
    else:
        text, encoding = f"{describe(dataset)}\n\nPreview: {sheet}", sys.stdout.encoding or "utf-8"
        print(text.encode(encoding, "replace").decode(encoding))  # class names may be in any script


def verify(path: Path, /) -> None:
    """Check every stored byte of a dataset or a run against its checksum.

    Args:
        path: A dataset or a run.
    """
    found = compogen.verify(path)
    print(f"{counted(len(found.checked), 'file is', 'files are')} intact.")
    if found.unchecked:
        print(
            f"{counted(len(found.unchecked), 'file has', 'files have')} no checksum, so a changed value would go "
            "unnoticed there. (The first release stored one only for a dataset's arrays.)"
        )
        print(*(f"  {file}" for file in found.unchecked), sep="\n")


def cache(clear: bool = False) -> None:
    """Show where the cache of frozen features is, and its size.

    Args:
        clear: Delete the files that compogen wrote there. Runs lose nothing but time.
            Do so only while no other command is running.
    """
    from compogen.support.cache import cache_files, cache_folder

    files, sizes = cache_files(), Counter[str]()
    for path, size in files.items():
        sizes[path.parents[1].name] += size
    print(f"{cache_folder()}: {sizes.total() / 1e6:,.0f} MB")
    for part, size in sorted(sizes.items()):
        print(f"  {part:<12}{size / 1e6:>10,.0f} MB")
    if clear:
        for path in files:
            path.unlink(missing_ok=True)
        for folder in sorted({parent for path in files for parent in path.parents[:2]}, reverse=True):
            with suppress(OSError):  # it holds other files
                folder.rmdir()
        print("It is cleared.")
