"""Video in which coloured squares go round on a textured ground, so that constant velocity is wrong."""

import numpy as np
from PIL import Image

from compogen.data import import_dataset

COLOURS = np.array([(250, 0, 0), (0, 250, 0), (0, 0, 250)])
SIZE = 72, 112
SMALL = {"context": 4, "horizon": 4, "slots": 5, "pairs.scenes": 3, "training.batch": 8, "dynamics.width": 16}
SMALL |= {"contrastive.grid": 4, "contrastive.hidden": 16, "contrastive.dim": 4, "contrastive.context": 2}


def centres(time):
    """[square, (x, y)]"""
    turns = time / 4 + 2 * np.arange(3)
    return np.rint(np.stack([22 + 34 * np.arange(3) + 9 * np.cos(turns), 36 + 22 * np.sin(turns)], axis=1))


def write_frames(folder, count, masks=False):
    ground = np.random.default_rng(0).integers(90, 150, (SIZE[0] // 4, SIZE[1] // 4, 1)).repeat(4, 0).repeat(4, 1)
    folder.mkdir(parents=True)
    for time in range(count):
        mask = np.zeros(SIZE, np.uint8)
        for number, (x, y) in enumerate(centres(time).astype(int), start=1):
            mask[y - 6 : y + 6, x - 6 : x + 6] = number
        frame = np.where(mask[..., None] > 0, COLOURS[mask - (mask > 0)], ground)
        Image.fromarray(frame.astype(np.uint8)).save(folder / f"frame{time}.png")
        if masks:
            Image.fromarray(mask).save(folder / f"frame{time}_mask.png")
    return folder


def by_colours():
    """A segmenter, for a tiny random backbone finds nothing."""
    return lambda image: (np.abs(np.asarray(image) - COLOURS[:, None, None]).max(axis=3) < 60, [0.9] * 3)


# The squares are small and fast, and a random backbone's features would show a cut in every frame.
OWN_TRACKS = {"segmenter": "my.colours", "patches.fewest": 400, "patches.most": 400, "tracker": {"cut": 0, "stride": 2}}


def circling(folder, count=64, masks=False):
    return import_dataset(write_frames(folder / "frames", count, masks), folder / "data", kind="videos")


def small_settings(small_photo):
    return SMALL | {"backbone": small_photo["backbone"], "patches.fewest": 36, "patches.most": 64}
