"""Lays annotations on their images: boxes, polygons and mask files, so that all formats agree to the pixel."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image
from pycocotools import mask as coco_masks

from compogen.data.io.images import MOST_PIXELS, TURNS, file_and_page, fitted_place, open_image, pages
from compogen.data.store.annotations import Annotation, PackedAnnotation, Size, from_runs, resized, same_shape, to_runs
from compogen.support.errors import CompogenError, blaming, counted

QUARTER_TURNS = range(5, 9)
MOST_SHAPES = 2000
LONGEST_OUTLINE = 2_000_000  # stored pixels, for each of which pycocotools takes about 100 bytes, unchecked
MARGIN = 0.5  # by which a relative coordinate may leave the image, before it is taken for one in pixels
Box = tuple[float, float, float, float]  # left, top, right, bottom
MOST_OBJECTS = 255  # that a uint8 mask can number
VOID = 255
SMALL_NUMBER = 32


@dataclass(frozen=True)
class Marked:
    annotation: PackedAnnotation
    numbers: Sequence[int] | None = None  # each instance's value in `Dataset.masks`, if not 1, 2, ...

    @classmethod
    def of(cls, annotation: Annotation, numbers: Sequence[int] | None = None) -> "Marked":
        return cls(PackedAnnotation.of(annotation), numbers)


@dataclass(frozen=True)
class ImageCanvas:
    """An image to annotate. The tool that drew on it may have ignored its EXIF orientation."""

    file: Path
    upright: Size  # of the image
    size: Size  # that the annotation must have
    orientation: int = 1  # EXIF's
    drawn_on: str | None = None  # upright or stored, where the user has said so
    remarks: list[str] = field(default_factory=list)  # said once for all images, with {images} and {file} filled in

    def turn_needed(self, drawn: Size | None) -> int:
        """The EXIF orientation to apply to an annotation of the size `drawn`, which is None if it states none."""
        stored = swapped(self.upright, self.orientation)
        fits_upright, fits_stored = (drawn is None or same_shape(drawn, size) for size in (self.upright, stored))
        if drawn is not None and not fits_upright and not fits_stored:
            raise CompogenError(
                f"{self.file} is {self.upright[1]} x {self.upright[0]}, and its annotation is for "
                f"{drawn[1]} x {drawn[0]}. Use the image that was annotated."
            )
        if fits_upright != fits_stored:
            return 1 if fits_upright else self.orientation
        if self.orientation != 1 and self.drawn_on is None:
            self.remarks.append(
                f"Warning: {{images}} had the EXIF orientation {self.orientation}, such as {{file}}, and annotations "
                "that fit with or without it. They are taken to be drawn on the upright image. If "
                "`compogen data show` draws them off their objects, import again with --drawn-on stored."
            )
        return self.orientation if self.drawn_on == "stored" else 1

    def open_mask(self, file: Path) -> Image.Image:
        """A stack of images has a stack of masks, page for page."""
        stack, page = file_and_page(self.file)
        if len(masks := pages(file)) != (count := len(pages(stack))):
            raise CompogenError(f"{stack} has {counted(count, 'page')}, and {file} has {len(masks)}. Give each a mask.")
        return open_image(masks[(page or 1) - 1])

    def fitted(self, mask: np.ndarray) -> np.ndarray:
        """A mask [H, W] over the whole image, upright and at `size`."""
        return resized(turned(mask, self.turn_needed((len(mask), mask.shape[1]))), self.size)


def swapped(size: Size, orientation: int) -> Size:
    return (size[1], size[0]) if orientation in QUARTER_TURNS else size


def turned(mask: np.ndarray, orientation: int) -> np.ndarray:
    return mask if orientation == 1 else np.array(Image.fromarray(mask).transpose(TURNS[orientation]))


@dataclass(frozen=True)
class Shape:
    """One object. Coordinates count from the image's top left corner, and a pixel is one wide."""

    name: str
    box: Box | None = None  # used where there is no outline
    polygons: Sequence[Sequence[float]] = ()  # each x, y, x, y, ...
    bitmaps: Sequence[Callable[[Size], np.ndarray]] = ()  # each makes a mask of the annotation's own size
    role: Literal["object", "crowd", "void", "hole"] = "object"  # a hole is cut from the shapes before it

    @property
    def is_outlined(self) -> bool:
        return bool(self.polygons or self.bitmaps)

    @property
    def reach(self) -> float:
        """The largest coordinate of what is drawn, or 0 for bitmaps alone."""
        return max(map(max, self.polygons if self.is_outlined else [self.box or [0]]), default=0)


def marked(shapes: Sequence[Shape], drawn: Size | None, canvas: ImageCanvas, is_relative: bool = False) -> Marked:
    """`drawn` is the size that the annotation states, if any. Relative coordinates go from 0 to 1."""
    if drawn is not None and drawn[0] * drawn[1] > MOST_PIXELS:
        raise CompogenError(f"The annotation of {canvas.file} is for more than {MOST_PIXELS:,} pixels. Correct it.")
    if len(shapes) > MOST_SHAPES:
        raise CompogenError(f"{canvas.file} has {len(shapes):,} annotations, and the limit is {MOST_SHAPES:,}.")
    if shapes and file_and_page(canvas.file)[1]:
        raise CompogenError(f"{canvas.file} is one of several pages with one annotation. Save each page as a file.")
    orientation = canvas.turn_needed(drawn) if shapes else 1
    pixels, size = drawn or swapped(canvas.upright, orientation), swapped(canvas.size, orientation)
    # Converters often leave boxes or outlines relative, and no image has all its objects in its first pixel.
    reach = [max((one.reach for one in shapes if one.is_outlined == kind), default=0) for kind in (False, True)]
    if not is_relative and 1.05 < reach[False] <= 1 + MARGIN:
        raise CompogenError(
            f"The boxes of {canvas.file} seem to go from 0 to 1, and leave the image. Give them in pixels, "
            "from their top left corners and not their centres."
        )
    things: list[tuple[Shape, list[int]]] = []
    crowd, void = np.zeros((2, *canvas.size), dtype=bool)
    for shape in shapes:
        units = (1, 1) if is_relative or reach[shape.is_outlined] <= 1 + MARGIN else pixels
        with blaming(str(canvas.file)):
            mask = turned(_pixels(shape, pixels, units, size), orientation)
        if shape.role != "crowd" and shape.is_outlined:
            void &= ~mask  # LabelMe paints each shape over those before it
        if shape.role == "hole":
            things = [
                (thing, to_runs(from_runs(runs, canvas.size) & ~mask) if thing.is_outlined else runs)
                for thing, runs in things
            ]
        elif shape.role != "object":
            (crowd if shape.role == "crowd" else void)[mask] = True
        elif shape.is_outlined or mask.any():
            things.append((shape, to_runs(mask)))
        else:
            canvas.remarks.append("Boxes with no area in the image are left out of {images}, such as {file}.")
    boxed = tuple(index for index, (shape, _) in enumerate(things) if not shape.is_outlined)
    classes = tuple(shape.name for shape, _ in things)
    return Marked(PackedAnnotation([runs for _, runs in things], classes, crowd, void, boxed))


def around(points: Sequence[float]) -> Box:
    """The upright box around x, y, x, y, ..."""
    return min(points[::2]), min(points[1::2]), max(points[::2]), max(points[1::2])


def enclosing(box: Box, degrees: float) -> Box:
    """The upright box around one that is turned about its centre, as CVAT's `rotation` says."""
    if not degrees:
        return box
    cosine, sine = np.abs([np.cos(angle := np.radians(degrees)), np.sin(angle)])
    first, last = np.reshape(box, (2, 2))
    centre, reach = (first + last) / 2, np.array([[cosine, sine], [sine, cosine]]) @ (last - first) / 2
    (left, top), (right, bottom) = centre - reach, centre + reach
    return left, top, right, bottom


def decode_mask(encoded: dict) -> np.ndarray:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # of pycocotools' own use of NumPy
        return coco_masks.decode(encoded) > 0


def _pixels(shape: Shape, drawn: Size, units: Size, size: Size) -> np.ndarray:
    mask, scale = np.zeros(size, dtype=bool), np.divide(size, units)[::-1]
    for bitmap in shape.bitmaps:
        mask |= resized(bitmap(drawn), size)
    if shape.polygons:
        # Drawing takes memory in proportion to the outline's length, so far points are brought near.
        scaled = (np.reshape(points[: len(points) // 2 * 2], (-1, 2)) * scale for points in shape.polygons)
        near = [points.clip(-max(size), 2 * max(size)) for points in scaled]
        if (length := sum(np.abs(np.diff(points, axis=0)).max(axis=1).sum() for points in near)) > LONGEST_OUTLINE:
            raise CompogenError(
                f"A polygon of {sum(map(len, near)):,} points has an outline of {length:,.0f} pixels, and the limit is "
                f"{LONGEST_OUTLINE:,}. Give its points in their order along the outline, or give it as a mask."
            )
        mask |= decode_mask(coco_masks.merge(coco_masks.frPyObjects([one.ravel().tolist() for one in near], *size)))
    if shape.box and not shape.is_outlined:
        (left, top), (right, bottom) = np.reshape(shape.box, (2, 2)) * scale
        mask[_span(top, bottom, size[0]), _span(left, right, size[1])] = True
    return mask


def _span(start: float, stop: float, length: int) -> slice:
    """The pixels whose centres lie between the two. A box that is thinner than a pixel keeps one."""
    start, stop = max(start, 0), min(stop, length)
    if stop <= start:
        return slice(0)
    first = min(int(np.ceil(start - 0.5)), length - 1)
    return slice(first, max(first + 1, int(np.ceil(stop - 0.5))))


def read_mask(path: Path, canvas: ImageCanvas, names: Mapping[int, str] | None) -> Marked:
    """The mask of the canvas's image.

    `names` holds the classes in the object columns that are filled, by their number from 1. It is None without labels.
    """
    mask = canvas.open_mask(path)
    with blaming(str(path)):
        orientation = canvas.turn_needed((mask.height, mask.width))
    size = swapped(canvas.size, orientation)
    if canvas.size != canvas.upright and mask.height > size[0]:
        mask = mask.resize(size[::-1], Image.Resampling.NEAREST)  # early, as codes take 40 bytes a pixel
    codes = mask_codes(mask)
    void = (codes == VOID) & _marks_void(codes)
    numbered = _numbered(path, codes, void, None if names is None else list(names))
    numbered, void = (turned(resized(part, size), orientation) for part in (numbered, void))
    numbers = np.unique(numbered[numbered > 0]).tolist()
    classes = tuple(names[number] if names else "" for number in numbers)
    return Marked.of(replace(Annotation.from_labels(numbered, void), classes=classes), numbers)


def _marks_void(codes: np.ndarray) -> bool:
    """Whether 255 stands apart from instance numbers, and is neither the last of some grey levels nor the ground."""
    others = np.setdiff1d(codes, [0, VOID])
    if not len(others) or others[-1] > min(VOID - 2, max(SMALL_NUMBER, 2 * len(others))):
        return False
    return not codes.all() or _commonest_on_border(codes) != VOID


def _commonest_on_border(codes: np.ndarray) -> int:
    values, counts = np.unique(np.concatenate([codes[0], codes[-1], codes[:, 0], codes[:, -1]]), return_counts=True)
    return int(values[counts.argmax()])


def _numbered(path: Path, codes: np.ndarray, void: np.ndarray, places: Sequence[int] | None) -> np.ndarray:
    values = np.unique(codes[~void])
    if values[0] != 0 and (places is None or len(values) > len(places)):
        codes = np.where(codes == _commonest_on_border(codes), 0, codes)
    codes = np.where(void, 0, codes)
    regions = np.setdiff1d(codes, [0])
    numbers = np.array(range(1, MOST_OBJECTS + 1) if places is None else places, dtype=np.int64)
    if len(regions) > len(numbers):
        allowed = f"the limit is {MOST_OBJECTS}" if places is None else f"its row names {len(places)}"
        raise CompogenError(
            f"{path} marks {counted(len(regions), 'object')}, and {allowed}. "
            "Save masks as PNG without smoothing, with one value for each object and 0 for the background."
        )
    if not np.isin(regions, numbers).all():
        codes = np.append(0, numbers)[np.searchsorted(regions, codes, side="right")]
    return codes.astype(np.uint8)


def mask_codes(mask: Image.Image) -> np.ndarray:
    """A number [H, W] for each pixel's value, which is 0 where the pixel is black or transparent."""
    if mask.mode.startswith("I") or mask.mode == "F":
        return np.abs(np.nan_to_num(np.asarray(mask))).round().astype(np.int64)
    red, green, blue, alpha = np.moveaxis(np.asarray(mask.convert("RGBA"), dtype=np.int64), -1, 0)
    is_grey = np.array_equal(red, green) and np.array_equal(red, blue)
    codes = np.where(alpha < 128, 0, red if is_grey else red << 16 | green << 8 | blue)
    if mask.mode == "P":
        indices = np.asarray(mask, dtype=np.int64)
        # Indices are object numbers, unless a program has reordered the palette and moved black from the front.
        if not indices[codes == 0].any():
            return indices
    return codes


def frame_masks(marked: Marked | None, image: Image.Image, size: Size) -> tuple[np.ndarray | None, np.ndarray]:
    """The mask, as uint8 [H, W], and the pixels to ignore. Where instances overlap, the smaller is in front."""
    rows, columns = fitted_place((image.height, image.width), size)
    ignored = np.ones(size, dtype=bool)
    ignored[rows, columns] = False
    if marked is None:
        return None, ignored
    annotation = marked.annotation.unpacked((rows.stop - rows.start, columns.stop - columns.start)).outlined()
    instances = annotation.instances
    numbers = marked.numbers or range(1, len(instances) + 1)
    mask = np.zeros(size, dtype=np.int64)
    for index in np.argsort(-instances.sum(axis=(1, 2)), kind="stable"):
        mask[rows, columns][instances[index]] = numbers[index]
    ignored[rows, columns] = annotation.void | annotation.crowd
    ignored |= mask > MOST_OBJECTS
    return np.where(ignored, 0, mask).astype(np.uint8), ignored
