"""Makes the masks in this folder: `python -m tests.segmentation.photographs.outline`.

They are model-labelled. A language model chose the boxes below, SAM 2.1 (tiny) outlined them, specks and holes were
removed, and the language model looked at the results. The photographs come with scikit-image, and are not copied here:

- astronaut: Eileen Collins, by NASA, in the public domain.
- camera: by Lav Varshney, CC0.
- coffee: by Rachel Michetti, courtesy of Pikolo Espresso Bar, CC0.
- rocket: by SpaceX, in the public domain.
- brick, grass and gravel, on which the tests paste these objects: CC0.
"""

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from scipy import ndimage
from skimage import data

from compogen.data import Annotation
from compogen.segmentation.sam2 import Sam2Segmenter

FOLDER = Path(__file__).parent
BOXES = {  # left, top, right and bottom
    "astronaut": [(18, 12, 368, 512), (276, 340, 512, 512), (352, 0, 470, 290)],  # she, her helmet, the shuttle
    "camera": [(0, 60, 335, 512), (228, 130, 415, 512)],  # he, and the camera on its tripod
    "coffee": [(72, 66, 484, 392), (168, 14, 414, 312)],  # the saucer and the cup, which become one object
    "rocket": [(304, 124, 340, 410)],
}


def photograph(name):
    return Image.fromarray(getattr(data, name)()).convert("RGB")


def cleaned(labels):
    result = np.zeros_like(labels)
    for number in range(1, labels.max() + 1):
        closed = ndimage.binary_closing(np.pad(labels == number, 3, "edge"), iterations=3)[3:-3, 3:-3]
        pieces = ndimage.label(ndimage.binary_fill_holes(closed))[0]
        result[pieces == 1 + np.bincount(pieces.ravel())[1:].argmax()] = number
    return result


def outline(name, sam):
    image, boxes = photograph(name), BOXES[name]
    filled = np.zeros((len(boxes), image.height, image.width), bool)
    for mask, (left, top, right, bottom) in zip(filled, boxes, strict=True):
        mask[top:bottom, left:right] = True
    none = np.zeros_like(filled[0])
    labels = sam.labels(image, Annotation(filled, [""] * len(boxes), none, none, boxed=range(len(boxes))))["labels"]
    return cleaned((labels.clamp(max=1) if name == "coffee" else labels).numpy())


if __name__ == "__main__":
    sam = Sam2Segmenter(None, torch.device("cpu"))
    for name in BOXES:
        Image.fromarray(outline(name, sam)).save(FOLDER / f"{name}.png", optimize=True)
