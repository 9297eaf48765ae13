import numpy as np
import pytest
from PIL import Image

from compogen.data.io.masks import ImageCanvas, frame_masks, read_mask
from compogen.support.errors import CompogenError

TRUTH = np.zeros((8, 8), dtype=np.uint8)
TRUTH[1:3, 1:3], TRUTH[4:7, 4:7] = 1, 2
IMAGE = Image.new("RGB", (8, 8))


def painted(*values, dtype=np.uint8):
    return Image.fromarray(np.array(values, dtype=dtype)[TRUTH])


def indexed(indices, palette):
    image = painted(*indices)
    image.putpalette(palette)
    return image


def read(tmp_path, mask, places=(1, 2), image=IMAGE, size=(8, 8)):
    mask.save(tmp_path / "mask.png")
    canvas = ImageCanvas(tmp_path / "a.png", image.size[::-1], image.size[::-1])
    marked = read_mask(tmp_path / "mask.png", canvas, places and dict.fromkeys(places, "cat"))
    return frame_masks(marked, image, size)[0]


@pytest.mark.parametrize("places", [(1, 2), None])
@pytest.mark.parametrize(
    "mask",
    [
        painted(0, 1, 2),
        painted(0, 1, 2).convert("RGB"),
        painted(255, 1, 2),
        painted(0, 1000, 2000, dtype=np.uint16),
        painted((0, 0, 0), (0, 0, 255), (255, 0, 0)),
        painted((255, 255, 255), (0, 0, 255), (255, 0, 0)),
        painted((9, 9, 9, 0), (0, 0, 255, 255), (255, 0, 0, 255)),
        indexed((0, 1, 2), [0, 0, 0, 128, 0, 0, 0, 128, 0]),
        indexed((2, 0, 1), [0, 0, 255, 255, 0, 0, 0, 0, 0]),
        painted(0, 1, 2).resize((16, 16), Image.Resampling.NEAREST),
    ],
)
def test_each_way_to_save_a_mask_reads_alike(tmp_path, mask, places):
    assert np.array_equal(read(tmp_path, mask, places), TRUTH)


def test_regions_take_the_numbers_of_the_filled_columns(tmp_path):
    assert np.array_equal(read(tmp_path, painted(0, 100, 200), places=(1, 3)), np.array([0, 1, 3])[TRUTH])
    assert np.array_equal(read(tmp_path, painted(0, 0, 2)), np.array([0, 0, 2])[TRUTH])  # the first object is hidden


def test_a_mask_is_padded_as_its_image_is(tmp_path):
    assert np.array_equal(read(tmp_path, painted(0, 1, 2), size=(8, 12)), np.pad(TRUTH, [(0, 0), (2, 2)]))


def test_smoothed_and_misshapen_masks_are_refused(tmp_path):
    with pytest.raises(CompogenError, match=r"its row names 2\. Save masks as PNG without smoothing"):
        read(tmp_path, painted(0, 100, 200).resize((16, 16), Image.Resampling.BILINEAR))
    with pytest.raises(CompogenError, match="is 16 x 8, and its annotation is for 8 x 8"):
        read(tmp_path, painted(0, 1, 2), image=Image.new("RGB", (16, 8)))


@pytest.mark.parametrize(
    ("values", "objects", "void"),
    [((0, 1, 255), 1, 9), ((0, 7, 255), 1, 9), ((5, 1, 255), 1, 9), ((0, 255, 255), 1, 0), ((0, 100, 255), 2, 0)],
)
def test_255_is_void_beside_small_numbers_only(tmp_path, values, objects, void):
    painted(*values).save(tmp_path / "mask.png")
    annotation = read_mask(tmp_path / "mask.png", ImageCanvas(tmp_path, (8, 8), (8, 8)), None).annotation
    assert (len(annotation.classes), annotation.void.sum()) == (objects, void)
