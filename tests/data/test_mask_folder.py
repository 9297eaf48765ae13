import numpy as np
from PIL import Image

from compogen.data.io.mask_folder import mask_folder


def test_a_cutout_holds_nothing_of_the_background(tmp_path):
    pixels, mask = np.random.default_rng(0).integers(1, 256, (6, 6, 3), np.uint8), np.eye(6, dtype=np.uint8)
    with mask_folder(tmp_path / "out", cutouts=True) as folder:
        folder.add("a.png", mask, Image.fromarray(pixels))
    expected = np.dstack([pixels, 255 * mask]) * mask[..., None]
    assert np.array_equal(Image.open(tmp_path / "out/cutouts/a-object1.png"), expected)
