import numpy as np
import pytest
import torch
from PIL import Image

from compogen.auditing.models.opening import open_classifier
from compogen.data import Dataset, Labels
from compogen.data.store.writer import create_dataset


@pytest.fixture(scope="session")
def pictures():
    rng = np.random.default_rng(1)
    blocks = [Image.fromarray(rng.integers(256, size=(2, 3, 3), dtype=np.uint8)) for _ in range(5)]
    return [block.resize((40 + 7 * number, 56)) for number, block in enumerate(blocks)]


@pytest.fixture(scope="session")
def pets(tmp_path_factory, pictures):
    """Four pictures, of which two share a file name."""
    folder, objects = tmp_path_factory.mktemp("pets") / "data", np.array([[0], [1], [0], [1]])
    with create_dataset(folder, {}) as writer:
        for picture in pictures[:4]:
            writer.add_image(np.array(picture.resize((16, 16))))
        writer.set_labels(Labels(objects, np.full_like(objects, -1), np.full(4, -1), ("cat", "dog"), (), ()))
        writer.set_sources(["cat/1.png", "dog/1.png", "cat/Zoë.png", "dog/rex.png"])
        writer.set_splits({"train": np.arange(2), "id": np.arange(2, 4)}, {})
    return Dataset(folder)


@pytest.fixture
def opened(pets):
    return lambda model, **given: open_classifier(model, pets, torch.device("cpu"), **given)


@pytest.fixture
def another():
    """Draws a layer of the same shape."""
    return lambda layer: type(layer)(*map(torch.randn_like, layer))


@pytest.fixture
def agree():
    """Checks that two sets of logits give the same probabilities."""

    def check(first, second):
        torch.testing.assert_close(first.log_softmax(1), second.log_softmax(1), atol=1e-4, rtol=1e-4)

    return check
