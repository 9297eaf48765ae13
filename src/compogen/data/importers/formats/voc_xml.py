"""The objects of a PASCAL VOC annotation file."""

import math
import re
from pathlib import Path
from xml.etree import ElementTree

from compogen.data.importers.formats.shapes import MARGIN, Shape, enclosing
from compogen.data.io.tables import MOST_BYTES, tidy
from compogen.data.io.text_files import read_text
from compogen.data.store.annotations import Size
from compogen.support.errors import CompogenError


def read_objects(file: Path) -> tuple[list[Shape], Size | None]:
    """Also the picture's size, which some tools leave out or give as 0."""
    try:
        root = ElementTree.fromstring(read_text(file, "XML", MOST_BYTES).strip())
        if root.tag != "annotation":
            raise ValueError("it does not start with <annotation>")
        height, width = (round(_number(root, f"size/{side}", 0)) for side in ("height", "width"))
        return list(map(_shape, root.findall("object"))), (height, width) if min(height, width) > 0 else None
    except (ElementTree.ParseError, ValueError) as error:
        raise CompogenError(f"{file} is not a VOC annotation ({error}). Export it again.") from error


def _shape(thing: ElementTree.Element) -> Shape:
    """VOC counts pixels from 1, and a box includes its last one. Polygons are other tools' addition."""
    name, polygons = tidy(thing.findtext("name", "")), list(map(_points, thing.findall("polygon")))
    if polygons := [points for points in polygons if len(points) >= 6]:
        return Shape(name, polygons=polygons)
    (left, right), (top, bottom) = (
        sorted(_number(thing, f"bndbox/{axis}{end}") for end in ("min", "max")) for axis in "xy"
    )
    first = int(max(right, bottom) > 1 + MARGIN)  # 0 for relative coordinates
    degrees = _number(thing, "attributes/attribute[name='rotation']/value", 0)
    return Shape(name, enclosing((left - first, top - first, right, bottom), degrees))


def _points(polygon: ElementTree.Element) -> list[float]:
    """Roboflow writes <x1>, <y1>, <x2> and so on, and LabelMe's web tool a <pt> with <x> and <y> for each."""
    xs, ys = ([_number(one, ".") for one in polygon.iter() if re.fullmatch(rf"{axis}\d*", one.tag)] for axis in "xy")
    return [value for point in zip(xs, ys, strict=True) for value in point]


def _number(element: ElementTree.Element, place: str, default: float | None = None) -> float:
    text = element.findtext(place, "").strip()
    if not text and default is not None:
        return default
    if not text or not math.isfinite(number := float(text)):
        raise ValueError(f"<{element.tag}> has no number at {place}")
    return number
