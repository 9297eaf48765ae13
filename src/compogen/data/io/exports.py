"""Masks in other tools' forms: cut-outs, polygons, COCO, YOLO and LabelMe.

OpenCV and SciPy are imported late, since every command that looks for images imports this file.
"""

import json
import re
from collections.abc import Sequence
from functools import reduce
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import yaml
from PIL import Image
from pycocotools import mask as rle

from compogen.data.store.photos import LONGEST_SIDE
from compogen.support.files import write_json

Record = dict[str, Any]
Export = Literal["coco", "coco-polygons", "yolo", "labelme"]
UNNAMED = "object"
FEATHER = 0.8  # the deviation of a cut-out's soft edge, in pixels of the image that was segmented


def cutout(picture: Image.Image, region: np.ndarray) -> Image.Image:
    """RGBA, cropped to the region. Its edge fades inwards and all outside is black, so it holds no background."""
    import cv2

    left, top, width, height = cv2.boundingRect(region.view(np.uint8))
    rows, columns = slice(max(0, top - 1), top + height + 1), slice(max(0, left - 1), left + width + 1)
    near, spread = region[rows, columns].astype(np.float32), FEATHER * max(1, max(region.shape) / LONGEST_SIDE)
    blurred = cv2.GaussianBlur(near, (0, 0), spread, borderType=cv2.BORDER_REPLICATE)
    peaks = cv2.dilate(blurred, np.ones((2 * round(3 * spread) + 1,) * 2, np.uint8))  # or thin parts would fade away
    alpha = (255 * (blurred / peaks.clip(1e-6)) ** 2).round().clip(1, 255) * near
    alpha = alpha[top - rows.start :, left - columns.start :][:height, :width].astype(np.uint8)
    colours = np.asarray(picture.crop((left, top, left + width, top + height)).convert("RGB"))
    return Image.fromarray(np.dstack([colours * (alpha > 0)[..., None], alpha]))


def polygons(region: np.ndarray) -> list[np.ndarray]:
    """A polygon [corner, xy] for each piece, along the edges of its pixels. A cut of no width leads to each hole."""
    import cv2

    left, top, width, height = cv2.boundingRect(region.view(np.uint8))
    # OpenCV joins the centres of pixels. At twice the size, each centre is nearest to one corner.
    doubled = region[top : top + height, left : left + width].repeat(2, axis=0).repeat(2, axis=1)
    contours, tree = cv2.findContours(doubled.view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    pieces: dict[int, list[np.ndarray]] = {}
    for index, (contour, (*_, parent)) in enumerate(zip(contours, tree[0], strict=True)):
        corners = (contour[:, 0] + 1) // 2 + np.array([left, top], np.int32)
        is_new = (corners != np.roll(corners, 1, axis=0)).any(axis=1)
        pieces.setdefault(index if parent < 0 else parent, []).append(corners[is_new])
    return [reduce(_joined, rings) for rings in pieces.values()]


def _joined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """One polygon, which crosses to the second and back where the two are nearest."""
    from scipy.spatial import KDTree

    distances, nearest = KDTree(first).query(second)
    here, there = nearest[distances.argmin()], distances.argmin()
    return np.concatenate([first[: here + 1], second[there:], second[: there + 1], first[here:]])


def coco_annotation(region: np.ndarray, slot: int, confidence: float | None, category: int) -> Record:
    """Without a confidence, its share of the image is the `score` by which it is ranked."""
    runs = rle.encode(np.asfortranarray(region, dtype=np.uint8))
    area = int(rle.area(runs))
    return {
        "category_id": category + 1,
        "slot": slot,
        "segmentation": {"size": runs["size"], "counts": runs["counts"].decode()},
        "area": area,
        "bbox": rle.toBbox(runs).tolist(),
        "iscrowd": 0,
        "score": area / region.size if confidence is None else confidence,
    }


def coco_content(images: Sequence[Record], annotations: Sequence[Sequence[Record]], classes: Sequence[str]) -> Record:
    """`annotations` are by image. COCO's own pictures keep their ids, which their names end in."""
    ids = [int(match[1]) for one in images if (match := re.search(r"(?:^|_)(\d{12})$", Path(one["file_name"]).stem))]
    if len(set(ids)) < len(images):
        ids = list(range(1, len(images) + 1))
    owned = (one | {"image_id": image} for image, own in zip(ids, annotations, strict=True) for one in own)
    return {
        "info": {},
        "images": [one | {"id": image} for image, one in zip(ids, images, strict=True)],
        "annotations": [{"id": number} | one for number, one in enumerate(owned, start=1)],
        "categories": [{"id": number, "name": name} for number, name in enumerate(classes, start=1)],
    }


class Outlined(NamedTuple):
    annotation: Record  # COCO's, in run lengths
    pieces: list[np.ndarray]  # its polygons, if any format needs them

    def as_polygons(self) -> Record:
        return self.annotation | {"segmentation": [piece.ravel().tolist() for piece in self.pieces]}


class Exports(NamedTuple):
    """A subfolder for each format, which is a whole dataset with its own copies of the images."""

    folder: Path
    formats: Sequence[str]
    classes: Sequence[str]

    def add(self, file: str, content: bytes, size: tuple[int, int], objects: Sequence[Outlined]) -> None:
        """An upright image's `file` name and `content`, its (H, W), and its objects."""
        stem, (height, width) = Path(file).stem, size
        for name in self.formats:
            self._write(f"{name}/{file}" if name == "labelme" else f"{name}/images/{file}", content)
        if "yolo" in self.formats:
            lines = (_yolo_line(one["category_id"] - 1, pieces, size) for one, pieces in objects)
            self._write(f"yolo/labels/{stem}.txt", "".join(lines).encode())
        if "labelme" in self.formats:
            shapes = [
                {"label": self.classes[one["category_id"] - 1], "points": piece.tolist(), "group_id": one["slot"]}
                | {"shape_type": "polygon", "flags": {}, "score": one["score"]}
                for one, pieces in objects
                for piece in pieces
            ]
            image = {"imagePath": file, "imageData": None, "imageHeight": height, "imageWidth": width}
            sheet: Record = {"version": "5.0.1", "flags": {}, "shapes": shapes, **image}
            self._write(f"labelme/{stem}.json", json.dumps(sheet).encode())

    def finish(self, images: Sequence[Record], objects: Sequence[Sequence[Outlined]]) -> None:
        for name in {"coco", "coco-polygons"} & set(self.formats):
            annotations = [[one.as_polygons() if name != "coco" else one.annotation for one in own] for own in objects]
            write_json(self.folder / name / "instances.json", coco_content(images, annotations, self.classes), None)
        if "yolo" in self.formats:
            settings = {"train": "images", "val": "images", "names": dict(enumerate(self.classes))}
            self._write("yolo/data.yaml", yaml.safe_dump(settings, sort_keys=False).encode())

    def _write(self, name: str, content: bytes) -> None:
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_bytes(content)


def _yolo_line(category: int, pieces: Sequence[np.ndarray], size: tuple[int, int]) -> str:
    """YOLO has one polygon for an object. It is closed, as four corners would be read as an oriented box."""
    corners = reduce(_joined, pieces)
    shares = np.concatenate([corners, corners[:1]]) / size[::-1]
    return f"{category} {' '.join(f'{share:.6f}' for share in shares.ravel())}\n"
