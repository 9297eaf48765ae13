"""Turns a picture's annotation into the mask of its frame, where a pixel has one object and the picture is padded."""

import numpy as np
from PIL import Image

from compogen.data.importers.listing import Marked
from compogen.data.io.images import fitted_place
from compogen.data.io.masks import MOST_OBJECTS
from compogen.data.store.annotations import Size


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
