"""`compogen data ...`: make, import, split and look at datasets."""

import sys
from collections.abc import Callable
from json import dumps
from pathlib import Path
from typing import Any, Literal

from tyro.conf import UseAppendAction

from compogen import data as datasets
from compogen import worlds
from compogen.cli.parsing import command_of
from compogen.data.store.dataset import Dataset
from compogen.data.store.preview import write_preview
from compogen.data.store.summary import describe, headline, summarise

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
