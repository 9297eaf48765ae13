"""Stores the still images that a reader has listed."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial, reduce
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from PIL import Image

from compogen.data.importers.listing import Listing, read_each
from compogen.data.importers.request import ImportRequest
from compogen.data.io.images import (
    deep_levels,
    longer_side,
    natural_key,
    open_image,
    prepare_image,
    read_header,
    read_rgb,
)
from compogen.data.io.masks import ImageCanvas, Marked, frame_masks
from compogen.data.io.pixels import Levels
from compogen.data.splits.assigning import Split, kept_split, own_split, ready_split
from compogen.data.splits.twins import Twins
from compogen.data.store.annotations import PackedAnnotation, Size
from compogen.data.store.dataset import SPLITS
from compogen.data.store.photos import LONGEST_SIDE, encode_photo, exact_photo, stored_size
from compogen.data.store.writer import create_dataset
from compogen.support.errors import CompogenError, blaming, counted
from compogen.support.progress import progress, say

RESOLUTIONS = range(8, 1025)
LARGEST_KEPT_SIDE = 224
FITTED_SIDE = 64
UNSPLIT = "nothing"  # what gave the split of images that lay in none
SMALLEST_PHOTO_SIDE = 100  # of the median image's longer side


def check_resolution(resolution: int | None, allowed: range = RESOLUTIONS) -> None:
    if resolution is not None and resolution not in allowed:
        raise CompogenError(f"--resolution must be from {allowed[0]} to {allowed[-1]}, not {resolution}.")


def store_listing(listing: Listing, request: ImportRequest) -> None:
    listing = listing.paged()
    if request.skip_unreadable:
        listing = _readable(listing, request)
    try:
        _store(listing, request)
    except _UnreadableError:
        _readable(listing, request)
        raise


class _UnreadableError(CompogenError):
    """One row has failed, and `_readable` can find the others."""


def _readable(listing: Listing, request: ImportRequest) -> Listing:
    def check(row: int) -> None:
        advance(1)
        with blaming(listing.where(row)):
            _read(listing, request, row)

    with progress("Checking images", len(listing.images)) as advance:
        return listing.only(list(read_each(range(len(listing.images)), check, "image", request.skip_unreadable)))


def _store(listing: Listing, request: ImportRequest) -> None:
    make_split, is_exact = _split(listing, request), request.as_it_lies is not None
    size, keep_photos = ((FITTED_SIDE, FITTED_SIDE), True) if is_exact else _sizes(listing, request.resolution)
    levels, census = _shared_levels(listing), Census()
    provenance = {"source": "import"} | request.provenance(listing.provenance)
    remarks: dict[str, list[Path]] = defaultdict(list)
    with (
        create_dataset(request.out, provenance) as writer,
        progress("Importing images", len(listing.images)) as advance,
    ):
        rows = _of_each(listing, lambda row: _read(listing, request, row, keep_photos, levels))
        for image, canvas, marked in rows:
            writer.add_image(prepare_image(image, size), *frame_masks(marked, image, size))
            if keep_photos:
                original = None if canvas.file in listing.embedded else canvas.file
                content = (exact_photo if is_exact else encode_photo)(image, original)
                writer.add_photo(content, canvas.size, marked.annotation if marked else None)
            if marked:
                census.add(marked.annotation)
            own = _photo_remarks(image, canvas.size) if keep_photos else _frame_remarks(image, size)
            for remark in dict.fromkeys([*canvas.remarks, *(f"{{images}} {one}, such as {{file}}." for one in own)]):
                remarks[remark].append(canvas.file)
            advance(1)
        if not keep_photos and not census.has_void:
            writer.discard("ignored")  # padding alone is known from the pixels
        if listing.labels is not None:
            writer.set_labels(listing.labels)
        elif census.classes:
            writer.properties["annotated_classes"] = sorted(census.classes, key=natural_key)
        writer.properties |= listing.properties | ({"grey_levels": list(levels)} if levels else {})
        if census.boxes and not census.outlines:
            writer.discard("masks")
        twins = writer.set_sources([_source(file, listing.root) for file in listing.images], listing.origins)
        split = make_split(twins)
        writer.set_splits(split.parts, split.rule)
    for remark, files in remarks.items():
        say(remark.format(images=counted(len(files), "image"), file=files[0]))
    if listing.annotate:
        say(str(census))


def _read(
    listing: Listing, request: ImportRequest, row: int, keep_photos: bool = True, levels: Levels | None = None
) -> tuple[Image.Image, ImageCanvas, Marked | None]:
    content = listing.content(row)
    image = read_rgb(content, levels)
    upright = image.height, image.width
    size = stored_size(image) if keep_photos else upright
    orientation = read_header(content).orientation if listing.annotate else 1  # it decodes a PNG once more
    canvas = ImageCanvas(listing.images[row], upright, size, orientation, request.drawn_on)
    return image, canvas, listing.annotate(row, canvas) if listing.annotate else None


def _shared_levels(listing: Listing) -> Levels | None:
    """One scale for all images of over 8 bits, so that they stay comparable."""
    if not (found := list(filter(None, _of_each(listing, lambda row: deep_levels(listing.content(row)))))):
        return None
    levels = reduce(Levels.joined, found)
    say(
        f"{counted(len(found), 'image has', 'images have')} more than 8 bits. "
        f"One scale serves them all: {levels.black:.10g} is black, and {levels.white:.10g} is white."
    )
    return levels


def _split(listing: Listing, request: ImportRequest) -> Callable[[Twins], Split]:
    if listing.splits is None and request.as_it_lies is None:
        return partial(ready_split, listing.labels, seed=request.seed)
    names = np.array(listing.splits or [str(request.as_it_lies)] * len(listing.images))
    given = {name: np.flatnonzero(names == name) for name in (*SPLITS, "test")}
    if request.as_it_lies is None:
        return own_split(listing.labels, given, listing.where, request.seed, listing.split_by)
    needs_val = request.as_it_lies == "train"
    return kept_split(listing.labels, given, request.seed, listing.split_by if listing.splits else UNSPLIT, needs_val)


def _sizes(listing: Listing, resolution: int | None) -> tuple[Size, bool]:
    """The size of the frames, and whether the photographs are kept beside them."""
    side, keep_photos = resolution or FITTED_SIDE, listing.keep_photos
    if not keep_photos and resolution is None:
        own = _shared_size(listing)
        if not isinstance(own, str):
            return own, False
        if keep_photos is None:
            sides = _of_each(listing, lambda row: longer_side(listing.content(row)))
            keep_photos = median(sides) >= SMALLEST_PHOTO_SIDE
        if not keep_photos:
            say(f"The images {own}, so they are fitted to {side} x {side}. --resolution sets that.")
    if keep_photos:
        say(f"The photographs are kept in their own shape. Small models use copies of {side} x {side}.")
    return (side, side), bool(keep_photos)


def _shared_size(listing: Listing) -> Size | str:
    """The images' own size if they share a small one, and otherwise why not."""
    sizes = set()
    for width, height in _of_each(listing, lambda row: open_image(listing.content(row)).size):
        sizes.add((height, width))
        if len(sizes) > 1:
            return "differ in size"
        if max(height, width) > LARGEST_KEPT_SIDE:
            return f"are larger than {LARGEST_KEPT_SIDE} pixels"
    return sizes.pop()


def _of_each(listing: Listing, read: Callable[[int], Any]) -> Iterator[Any]:
    try:
        yield from map(read, range(len(listing.images)))
    except CompogenError as error:
        raise _UnreadableError(error) from error


def _photo_remarks(image: Image.Image, stored: Size) -> list[str]:
    cases = {
        f"had to be scaled to a longer side of {LONGEST_SIDE} pixels": max(image.size) > max(stored),
        f"may be too small or narrow to show objects, with a side under {FITTED_SIDE} pixels": (
            min(stored) < FITTED_SIDE
        ),
        "turned out blank, with one colour": image.getcolors(1) is not None,
    }
    return [remark for remark, holds in cases.items() if holds]


def _frame_remarks(image: Image.Image, size: Size) -> list[str]:
    height, width = size
    is_padded = abs(image.width * height - image.height * width) > max(image.size) / 2
    return [f"of another shape than {width} x {height} had to be padded with grey"] * is_padded


def _source(file: Path, root: Path) -> str:
    inside = file.absolute().is_relative_to(root.absolute())
    return (file.absolute().relative_to(root.absolute()) if inside else file).as_posix()


@dataclass
class Census:
    """What the annotations hold, to tell the user."""

    outlines: int = 0
    boxes: int = 0
    crowded: int = 0  # images
    has_void: bool = False
    classes: set[str] = field(default_factory=set)

    def add(self, annotation: PackedAnnotation) -> None:
        self.boxes += len(annotation.boxed)
        self.outlines += len(annotation.classes) - len(annotation.boxed)
        self.crowded += bool(annotation.crowd.any())
        self.has_void |= bool(annotation.void.any())
        self.classes.update(filter(None, annotation.classes))

    def __str__(self) -> str:
        classes = f" of {counted(len(self.classes), 'class', 'classes')}" * bool(self.classes)
        sentences = {
            f"The annotations mark {counted(self.outlines + self.boxes, 'object')}{classes}.": True,
            "They are boxes alone, which are scored by CorLoc and recall.": self.boxes and not self.outlines,
            f"{counted(self.boxes, 'has', 'have')} a box and no mask, and such a box is void in scores of masks.": (
                self.boxes and self.outlines
            ),
            f"{counted(self.crowded, 'image has', 'images have')} crowds, which are not objects.": self.crowded,
            "Some pixels of the masks are void, and belong to no object.": self.has_void,
        }
        return " ".join(sentence for sentence, holds in sentences.items() if holds)
