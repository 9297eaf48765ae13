"""Draws the boxes, polygons and bitmaps of any annotation format, so that all formats agree to the pixel."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from pycocotools import mask as coco_masks

from compogen.data.importers.canvas import Canvas, swapped, turned
from compogen.data.importers.listing import Marked
from compogen.data.io.images import MOST_PIXELS, file_and_page
from compogen.data.store.annotations import PackedAnnotation, Size, from_runs, resized, to_runs
from compogen.support.errors import CompogenError, blaming

MOST_SHAPES = 2000
LONGEST_OUTLINE = 2_000_000  # stored pixels, for each of which pycocotools takes about 100 bytes, unchecked
MARGIN = 0.5  # by which a relative coordinate may leave the image, before it is taken for one in pixels
Box = tuple[float, float, float, float]  # left, top, right, bottom


@dataclass(frozen=True)
class Shape:
    """One object. Coordinates count from the picture's top left corner, and a pixel is one wide."""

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


def marked(shapes: Sequence[Shape], drawn: Size | None, canvas: Canvas, is_relative: bool = False) -> Marked:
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
