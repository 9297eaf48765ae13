import numpy as np
import pytest
from PIL import Image

from compogen.data.io.pictures import find_images


def save(path, kind, save_photo):
    save_photo(path)
    if kind != "photo":
        Image.fromarray(np.eye(16, 24, dtype=np.uint8) * 255).convert(kind).save(path)


@pytest.mark.parametrize(
    ("other", "kind", "is_kept", "said"),
    [
        ("masks/{}.png", "L", False, "Left out 3 images taken for masks"),
        ("SegmentationClass/{}.png", "P", False, "Left out 3"),
        ("photos/{}_mask.png", "RGB", False, "Left out 3"),
        ("photos/{}.png", "1", False, "Left out 3"),
        ("wahrheit/{}.png", "I;16", False, "Left out 3"),
        ("other/x{}.png", "L", True, "3 images look like masks"),
        ("drawings/{}.png", "RGB", True, ""),
        ("mask/{}.png", "photo", True, ""),
    ],
)
def test_masks_are_told_from_pictures(tmp_path, save_photo, capsys, other, kind, is_kept, said):
    for number in range(3):
        save_photo(tmp_path / f"in/photos/{number}.jpg")
        save(tmp_path / "in" / other.format(number), kind, save_photo)
    assert len(find_images(tmp_path / "in")) == (6 if is_kept else 3)
    printed = capsys.readouterr().err
    assert said in printed if said else not printed


def test_a_folder_of_masks_alone_is_read_with_a_warning(tmp_path, save_photo, capsys):
    save(tmp_path / "masks/0.png", "RGB", save_photo)
    assert len(find_images(tmp_path / "masks")) == 1 and "looks like a mask" in capsys.readouterr().err
