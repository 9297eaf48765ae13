"""A folder of masks: a PNG for each picture, `index.csv` to say whose it is, and what else was asked for."""

import io
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from compogen.data.io.exports import UNNAMED, Exports, Outlined, coco_annotation, coco_content, cutout, polygons
from compogen.data.io.images import LOSSY_SUFFIXES, file_and_page, read_header
from compogen.data.io.overlays import overlay
from compogen.data.io.tables import FORMULA, label_key, write_table
from compogen.data.store.photos import without_metadata
from compogen.support.files import legible, new_folder, write_json

Write = Callable[..., None]  # with the last arguments of `MaskFolder._write`
OVERLAY_SIDE = 1024
LONGEST_STEM = 230  # bytes, which leaves room for an ending within 255


class Entry(NamedTuple):
    row: dict[str, object]
    image: dict[str, Any]  # what COCO says of the picture
    copy: dict[str, str]  # and what differs for the copy of it in an export
    objects: list[Outlined]


class MaskFolder:
    def __init__(
        self,
        folder: Path,
        overlays: bool = False,
        cutouts: bool = False,
        coco: bool = False,
        export: Sequence[str] = (),
        classes: Sequence[str] = (UNNAMED,),
    ) -> None:
        self._folder, self._overlays, self._cutouts, self._coco = folder, overlays, cutouts, coco
        self._exports = Exports(folder, export, classes)
        self.needs_whole_picture = cutouts or bool(export)
        self._entries: list[Entry] = []
        self._taken: set[str] = set()

    def add(self, source: str, mask: np.ndarray, picture: Image.Image | None = None) -> None:
        """`mask` holds slot numbers [H, W]. Overlays need the `picture`, at full size if `needs_whole_picture`."""
        self.reserve(source)(mask, picture)

    def reserve(self, source: str) -> Write:
        """The next picture's name and row. What it returns does the rest of `add`, and may run in any thread."""
        file, page = file_and_page(Path(source))
        name = self._free_name(file.stem + f"-page{page}" * bool(page))
        return self._reserve(source, name, name)

    def subfolder(self, stem: str) -> Path:
        """A new one, for the files of one video."""
        self._taken |= {"overlays", "cutouts", *self._exports.formats}
        (folder := self._folder / self._free_name(stem.replace(".", "-"))).mkdir()
        return folder

    def reserve_frame(self, source: str, frame: int, name: str, files: dict[str, str]) -> Write:
        """As `reserve`, under a `name` in a subfolder. `files` are further columns, with the video's `overlay`."""
        write = self._reserve(source, name, self._free_name(name.replace("/", "-")) if self._exports.formats else "")
        self._entries[-1].row.update({"frame": frame} | {column: _cell(file) for column, file in files.items()})
        self._entries[-1].image["frame_id"] = frame
        return write

    def _reserve(self, source: str, name: str, stem: str) -> Write:
        """Exports have no subfolders, and call the picture `stem`."""
        shown = legible(source)
        self._entries.append(Entry({"input": _cell(shown), "mask": _cell(f"{name}.png")}, {"file_name": shown}, {}, []))
        return partial(self._write, self._entries[-1], name, stem)

    def _write(
        self,
        entry: Entry,
        name: str,
        stem: str,
        mask: np.ndarray,
        picture: Image.Image | None,
        confidences: Sequence[float] | None = None,
        classes: Sequence[str] = (),
        original: Path | None = None,
    ) -> None:
        """`confidences` and `classes` are by object. `original` is the file that the picture was read from."""
        (self._folder / f"{name}.png").write_bytes(mask_png(mask))
        if picture is not None and self._overlays and "overlay" not in entry.row:
            small = picture.copy()
            small.thumbnail((OVERLAY_SIDE, OVERLAY_SIDE))
            entry.row["overlay"] = self._save(overlay(small, mask), f"overlays/{name}.jpg")
        if confidences is not None:
            entry.row["confidences"] = " ".join(f"{one:.4f}" for one in confidences)
        entry.image.update(height=len(mask), width=mask.shape[1])
        formats = set(self._exports.formats)
        for slot in range(1, int(mask.max()) + 1) if self._cutouts or self._coco or formats else ():
            if not (region := mask == slot).any():
                continue
            if picture is not None and self._cutouts:
                self._save(cutout(picture, region), f"cutouts/{name}-object{slot}.png")
            if self._coco or formats:
                category = self._exports.classes.index(classes[slot - 1]) if classes else 0
                annotation = coco_annotation(region, slot, confidences[slot - 1] if confidences else None, category)
                entry.objects.append(Outlined(annotation, polygons(region) if formats - {"coco"} else []))
        if picture is not None and formats:
            suffix, content = _upright_file(picture, original)
            entry.copy["file_name"] = stem + suffix
            self._exports.add(stem + suffix, content, (len(mask), mask.shape[1]), entry.objects)
        for one in entry.objects if "coco-polygons" not in formats else ():
            one.pieces.clear()  # they are written, and would fill the memory

    def _free_name(self, stem: str) -> str:
        """Names differ in more than case, which some file systems ignore."""
        stem = legible(stem).encode()[:LONGEST_STEM].decode(errors="ignore") or "image"
        name = stem
        while label_key(name) in self._taken:
            name += f"-{len(self._entries)}"
        self._taken.add(label_key(name))
        return name

    def _save(self, image: Image.Image, name: str) -> str:
        (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
        image.save(self._folder / name, quality=90)
        return name

    def written(self) -> dict[int, Entry]:
        """By their place, for another process that has reserved the same names."""
        return {place: entry for place, entry in enumerate(self._entries) if "height" in entry.image}

    def adopt(self, entries: dict[int, Entry]) -> None:
        for place, entry in entries.items():
            self._entries[place] = entry

    def finish(self) -> None:
        rows, objects = [entry.row for entry in self._entries], [entry.objects for entry in self._entries]
        columns = sorted(dict.fromkeys(chain(*rows)), key="confidences".__eq__)
        write_table(self._folder / "index.csv", columns, ([row.get(one, "") for one in columns] for row in rows))
        if self._coco:
            images = [entry.image for entry in self._entries]
            runs = [[one.annotation for one in own] for own in objects]
            write_json(self._folder / "coco.json", coco_content(images, runs, self._exports.classes), indent=None)
        self._exports.finish([entry.image | entry.copy for entry in self._entries], objects)


def mask_png(mask: np.ndarray) -> bytes:
    import cv2  # slow to load, but five times as fast as Pillow here

    return cv2.imencode(".png", mask)[1].tobytes()


def _upright_file(picture: Image.Image, original: Path | None) -> tuple[str, bytes]:
    """A suffix and content. Tools disagree on EXIF's turns and on rarer formats, so only plain files are copied."""
    suffix = original.suffix.lower() if original else ".png"
    if original and suffix in (".jpg", ".jpeg", ".png") and read_header(original).is_plain:
        return suffix, without_metadata(original.read_bytes())
    content, is_lossy = io.BytesIO(), suffix in LOSSY_SUFFIXES
    picture.save(content, "JPEG" if is_lossy else "PNG", quality=95, subsampling=0)
    return ".jpg" if is_lossy else ".png", content.getvalue()


def _cell(path: str) -> str:
    """The same path, in a spelling that no spreadsheet runs as a formula, and so that needs no apostrophe."""
    return f"./{path}" if re.match(FORMULA, path) else path


def is_mask_folder(folder: Path) -> bool:
    index = folder / "index.csv"
    if not index.is_file():
        return False
    with index.open("rb") as file:
        return file.read(10) == b"input,mask"


@contextmanager
def mask_folder(out: Path, **options: Any) -> Iterator[MaskFolder]:
    """It appears at `out` whole, or not at all. An existing `out` is refused."""
    with new_folder(out) as folder:
        masks = MaskFolder(folder, **options)
        yield masks
        masks.finish()
