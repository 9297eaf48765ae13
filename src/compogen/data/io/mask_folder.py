"""A folder of masks: a PNG for each picture, `index.csv` to say whose it is, and what else was asked for."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from compogen.data.io.coco_export import coco_annotation, coco_content
from compogen.data.io.images import file_and_page
from compogen.data.io.overlays import overlay
from compogen.data.io.tables import FORMULA, label_key, write_table
from compogen.support.files import legible, new_folder, write_json

Write = Callable[[np.ndarray, Image.Image | None], None]
Entry = tuple[dict[str, object], dict[str, Any], list[dict[str, Any]]]  # a row, and what COCO says of its picture
OVERLAY_SIDE = 1024
LONGEST_STEM = 230  # bytes, which leaves room for an ending within 255


class MaskFolder:
    def __init__(self, folder: Path, overlays: bool, cutouts: bool, coco: bool) -> None:
        self._folder, self._overlays, self._cutouts, self._coco = folder, overlays, cutouts, coco
        self._rows: list[dict[str, object]] = []
        self._taken: set[str] = set()
        self._images: list[dict[str, Any]] = []
        self._annotations: list[list[dict[str, Any]]] = []  # by picture

    def add(self, source: str, mask: np.ndarray, picture: Image.Image | None = None) -> None:
        """`mask` holds slot numbers [H, W]. Overlays need the `picture`, and cut-outs need it at the mask's size."""
        self.reserve(source)(mask, picture)

    def reserve(self, source: str) -> Write:
        """The next picture's name and row. What it returns does the rest of `add`, and may run in any thread."""
        file, page = file_and_page(Path(source))
        return self._reserve(source, self._free_name(file.stem + f"-page{page}" * bool(page)))

    def subfolder(self, stem: str) -> Path:
        """A new one, for the files of one video."""
        self._taken |= {"overlays", "cutouts"}
        (folder := self._folder / self._free_name(stem.replace(".", "-"))).mkdir()
        return folder

    def reserve_frame(self, source: str, frame: int, name: str, files: dict[str, str]) -> Write:
        """As `reserve`, under a `name` in a subfolder. `files` are further columns, with the video's `overlay`."""
        write = self._reserve(source, name)
        self._rows[-1] |= {"frame": frame} | {column: _cell(file) for column, file in files.items()}
        self._images[-1]["frame_id"] = frame
        return write

    def _reserve(self, source: str, name: str) -> Write:
        shown = legible(source)
        self._rows.append({"input": _cell(shown), "mask": _cell(f"{name}.png")})
        self._images.append({"file_name": shown})
        self._annotations.append([])
        return partial(self._write, len(self._rows) - 1, name)

    def _write(self, place: int, name: str, mask: np.ndarray, picture: Image.Image | None) -> None:
        Image.fromarray(mask).save(self._folder / f"{name}.png")
        if picture is not None and self._overlays and "overlay" not in self._rows[place]:
            small = picture.copy()
            small.thumbnail((OVERLAY_SIDE, OVERLAY_SIDE))
            self._rows[place]["overlay"] = self._save(overlay(small, mask), f"overlays/{name}.jpg")
        self._images[place] |= {"height": len(mask), "width": mask.shape[1]}
        for slot in range(1, int(mask.max()) + 1) if self._cutouts or self._coco else ():
            if not (region := mask == slot).any():
                continue
            if picture is not None and self._cutouts:
                self._save(_cutout(picture, region), f"cutouts/{name}-object{slot}.png")
            if self._coco:
                self._annotations[place].append(coco_annotation(region, slot))

    def _free_name(self, stem: str) -> str:
        """Names differ in more than case, which some file systems ignore."""
        stem = legible(stem).encode()[:LONGEST_STEM].decode(errors="ignore") or "image"
        name = stem
        while label_key(name) in self._taken:
            name += f"-{len(self._rows)}"
        self._taken.add(label_key(name))
        return name

    def _save(self, image: Image.Image, name: str) -> str:
        (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
        image.save(self._folder / name, quality=90)
        return name

    def written(self) -> dict[int, Entry]:
        """By their place, for another process that has reserved the same names."""
        entries = zip(self._rows, self._images, self._annotations, strict=True)
        return {place: entry for place, entry in enumerate(entries) if "height" in entry[1]}

    def adopt(self, entries: dict[int, Entry]) -> None:
        for place, entry in entries.items():
            self._rows[place], self._images[place], self._annotations[place] = entry

    def finish(self) -> None:
        columns = list(dict.fromkeys(chain(*self._rows)))
        write_table(self._folder / "index.csv", columns, ([row.get(one, "") for one in columns] for row in self._rows))
        if self._coco:
            write_json(self._folder / "coco.json", coco_content(self._images, self._annotations), indent=None)


def _cell(path: str) -> str:
    """The same path, in a spelling that no spreadsheet runs as a formula, and so that needs no apostrophe."""
    return f"./{path}" if re.match(FORMULA, path) else path


def is_mask_folder(folder: Path) -> bool:
    index = folder / "index.csv"
    if not index.is_file():
        return False
    with index.open("rb") as file:
        return file.read(10) == b"input,mask"


def _cutout(picture: Image.Image, region: np.ndarray) -> Image.Image:
    """Transparent pixels are black, or the background could be read from them."""
    box = (alpha := Image.fromarray(region)).getbbox()
    cut = picture.crop(box).convert("RGBA")
    return Image.composite(cut, Image.new("RGBA", cut.size), alpha.crop(box))


@contextmanager
def mask_folder(out: Path, overlays: bool = False, cutouts: bool = False, coco: bool = False) -> Iterator[MaskFolder]:
    """It appears at `out` whole, or not at all. An existing `out` is refused."""
    with new_folder(out) as folder:
        masks = MaskFolder(folder, overlays, cutouts, coco)
        yield masks
        masks.finish()
