import numpy as np
import pytest

from compogen.data import Dataset, Labels
from compogen.data.splits.assigning import split_by
from compogen.data.store.writer import create_dataset

OBJECTS = ("<b>ant</b>", "$bee_1$", "cat", "dog")
BACKGROUNDS = ("grass", "sand", "snow", "mud")


def legible(objects, background, steps=(0, 0)):
    """A scene that spells out its labels: row 0 is the background, and rows 1 and 2 the objects, each one-hot.

    Green marks an object that has taken a step.
    """
    image = np.zeros((8, 8, 3), np.uint8)
    image[0, background, 0] = 255
    for place, thing in enumerate(objects):
        if thing >= 0:
            image[1 + place, thing, :2] = 255, 255 * steps[place]
    return image


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """Legible scenes, in which each background is seen with two of the four objects."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("legible") / "data"
    objects, background = rng.integers(4, size=(1200, 2)), rng.integers(4, size=1200)
    objects[::4, 1] = -1
    labels = Labels(objects, np.full_like(objects, -1), background, OBJECTS, (), BACKGROUNDS)
    split = split_by(labels, "background")
    with create_dataset(folder, {}) as writer:
        for scene in zip(objects, background, strict=True):
            writer.add_image(legible(*scene))
        for number in range(48):
            shown, behind = [number % 4, rng.integers(4)], rng.integers(4)
            writer.add_pair(legible(shown, behind), legible(shown, behind, (1, 0)), shown[0])
        writer.set_labels(labels)
        writer.set_splits(split.parts, split.rule)
    return Dataset(folder)
