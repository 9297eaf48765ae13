"""From a stream of frames to a stream of tracks."""

from collections.abc import Iterable, Iterator

import numpy as np
from PIL import Image
from scipy.optimize import linear_sum_assignment

from compogen.families.photo.encoder import SceneEncoder, reduced
from compogen.families.photo.tracking.results import TrackedFrame, described

LEAST_OVERLAP = 0.1


def follow(frames: Iterable[Image.Image], encoder: SceneEncoder) -> Iterator[TrackedFrame]:
    """The tracks in each RGB frame. Only a few frames are held at a time."""
    before, highest = None, 0
    for picture in frames:
        regions = encoder.without_close_up(picture).mask((picture.height, picture.width))
        numbers = np.zeros(int(regions.max()) + 1, dtype=np.uint16)
        if before is not None:
            common = np.zeros((len(numbers), highest + 1))
            np.add.at(common, (regions, before), 1)
            overlaps = (common / (common.sum(axis=0) + common.sum(axis=1, keepdims=True) - common).clip(1))[1:, 1:]
            for region, track in zip(*linear_sum_assignment(overlaps, maximize=True), strict=True):
                numbers[region + 1] = (track + 1) * (overlaps[region, track] > LEAST_OVERLAP)
        for region in np.flatnonzero(numbers == 0)[1:]:
            numbers[region] = highest = highest + 1
        before = numbers[regions]
        yield described(picture, before, encoder.patches(reduced(picture)).features, is_cut=False)
