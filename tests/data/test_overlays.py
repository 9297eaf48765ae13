import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from compogen.data.io.overlays import BACKGROUND_LIGHT, SLOT_COLOURS, TINT, overlay


@pytest.mark.parametrize(("kind", "cell", "width"), [(np.uint8, 5, 3), (np.uint16, 1, 3), (np.int64, 70, 5)])
def test_regions_are_tinted_and_outlined_and_the_background_is_dimmed(kind, cell, width):
    rng = np.random.default_rng(0)
    labels = np.kron(rng.choice([0, 0, 1, 7, 8, 255, 256, 1000], (3, 9)), np.ones((cell, cell), int)).astype(kind)
    pixels = rng.integers(0, 256, (*labels.shape, 3), dtype=np.uint8)
    tint = np.where(ndimage.morphological_gradient(labels, width) > 0, 1, TINT)[..., None]
    tinted = (1 - tint) * pixels + tint * SLOT_COLOURS[(labels.astype(int) - 1) % len(SLOT_COLOURS)]
    wanted = np.where(labels[..., None] > 0, tinted, BACKGROUND_LIGHT * pixels)
    assert np.abs(np.asarray(overlay(Image.fromarray(pixels), labels)) - wanted).max() < 1
