import numpy as np
from PIL import Image

from compogen.data.io.exports import cutout
from compogen.data.io.mask_folder import mask_folder


def test_a_cutout_holds_nothing_of_the_background(tmp_path):
    pixels, mask = np.random.default_rng(0).integers(1, 256, (6, 6, 3), np.uint8), np.eye(6, dtype=np.uint8)
    with mask_folder(tmp_path / "out", cutouts=True) as folder:
        folder.add("a.png", mask, Image.fromarray(pixels))
    cut = np.asarray(Image.open(tmp_path / "out/cutouts/a-object1.png"))
    assert np.array_equal(cut[..., :3], pixels * mask[..., None]) and np.array_equal(cut[..., 3] > 0, mask)


def test_a_thin_part_of_a_cutout_does_not_fade_away():
    kite = np.zeros((40, 40), bool)
    kite[5:15, 5:15], kite[15:35, 10] = True, True
    string = np.asarray(cutout(Image.new("RGB", (40, 40)), kite))[10:-1, 5, 3]
    assert string.min() > 60 and np.median(string) == 255
