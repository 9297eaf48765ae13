r"""A segmenter of your own, for `segment`, `learn`, `audit` and `repair`. This one finds objects on a plain ground.

compogen segment photos/ --out masks --code examples/your_own_segmenter.py --segmenter my.plain-ground
compogen audit my-org/parts --data data/mine --out runs/audit \
    --code examples/your_own_segmenter.py --segmenter my.plain-ground
"""

import numpy as np
from PIL import Image
from scipy import ndimage

import compogen

CONTRAST = 60  # the distance in RGB from the ground's colour at which an object begins
SMALLEST = 0.002  # of the image


@compogen.register_segmenter("my.plain-ground")
class PlainGround:
    # Optional. With it, masks are kept between commands, so it must change whenever they would.
    fingerprint = f"{CONTRAST} {SMALLEST}"

    def __call__(self, image: Image.Image) -> tuple[list[np.ndarray], list[float]]:
        """A mask and a confidence for each object, with the most prominent first."""
        pixels = np.asarray(image, dtype=float)
        ground = np.median(np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]]), axis=0)
        contrast = np.linalg.norm(pixels - ground, axis=2)
        labels, _ = ndimage.label(contrast > CONTRAST)
        areas = np.bincount(labels.ravel())
        masks = [labels == label for label in np.argsort(-areas) if label and areas[label] >= SMALLEST * labels.size]
        return masks, [1 - CONTRAST / contrast[mask].mean() for mask in masks]
