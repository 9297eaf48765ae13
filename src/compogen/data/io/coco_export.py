"""Masks as COCO JSON, which pycocotools loads as a data set or scores as results."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask as rle

Record = dict[str, Any]


def coco_annotation(region: np.ndarray, slot: int) -> Record:
    """A region has no confidence, so its share of the picture is the `score` by which it is ranked."""
    runs = rle.encode(np.asfortranarray(region, dtype=np.uint8))
    area = int(rle.area(runs))
    return {
        "category_id": 1,
        "slot": slot,
        "segmentation": {"size": runs["size"], "counts": runs["counts"].decode()},
        "area": area,
        "bbox": rle.toBbox(runs).tolist(),
        "iscrowd": 0,
        "score": area / region.size,
    }


def coco_content(images: Sequence[Record], annotations: Sequence[Sequence[Record]]) -> Record:
    """`annotations` are by image. COCO's own pictures keep their ids, which their names end in."""
    ids = [int(match[1]) for one in images if (match := re.search(r"(?:^|_)(\d{12})$", Path(one["file_name"]).stem))]
    if len(set(ids)) < len(images):
        ids = list(range(1, len(images) + 1))
    owned = (one | {"image_id": image} for image, own in zip(ids, annotations, strict=True) for one in own)
    return {
        "info": {},
        "images": [one | {"id": image} for image, one in zip(ids, images, strict=True)],
        "annotations": [{"id": number} | one for number, one in enumerate(owned, start=1)],
        "categories": [{"id": 1, "name": "object"}],
    }
