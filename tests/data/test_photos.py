import shutil

import numpy as np
import pytest
from PIL import Image

from compogen.data import Dataset, import_dataset, prepare_image, preview_sheet, read_image, summarise
from compogen.metrics import mbo
from compogen.support.errors import CompogenError


def test_odd_photographs_are_kept_upright_in_their_own_shape(tmp_path, save_photo, capsys):
    files = {
        "a-plain.jpg": ({"size": (300, 200)}, [200, 300]),
        "b-grey.png": ({"size": (200, 300), "mode": "L"}, [300, 200]),
        "c-cmyk.jpg": ({"size": (300, 200), "mode": "CMYK"}, [200, 300]),
        "d-turned.jpg": ({"size": (300, 200), "orientation": 6}, [300, 200]),
        "e-panorama.jpg": ({"size": (4096, 200)}, [50, 1024]),
        "f-icon.png": ({"size": (20, 20), "mode": "RGBA"}, [20, 20]),
    }
    paths = [save_photo(tmp_path / "in" / name, **options) for name, (options, _) in files.items()]
    Image.new("RGB", (300, 200)).save(tmp_path / "in/g-blank.png")
    data = import_dataset(tmp_path / "in", tmp_path / "out")
    assert data.photos.sizes.tolist() == [size for _, size in files.values()] + [[200, 300]]
    for path, photo, frame in zip(paths, data.photos, data.frames, strict=False):
        assert np.abs(np.array(photo, dtype=int) - np.array(read_image(path).resize(photo.size))).mean() < 2
        assert np.array_equal(frame, prepare_image(read_image(path), (64, 64)))
    assert np.array_equal(data.picture(0), read_image(paths[0])) and data.annotation(0) is None
    assert np.flatnonzero(~data.ignored[0, :, 0]).tolist() == list(range(10, 53))
    said = capsys.readouterr().err
    assert "1 image had to be scaled" in said and "2 images may be too small" in said and "g-blank.png" in said
    assert "padded" not in said and "fitted" not in said
    small = import_dataset(tmp_path / "in", tmp_path / "small", resolution=32)
    assert (small.photos, small.ignored, small.manifest["format"]) == (None, None, 2)


def test_one_photograph(tmp_path, save_photo, capsys):
    file = save_photo(tmp_path / "in/a.jpg", (300, 200))
    with pytest.raises(CompogenError, match="is one image"):
        import_dataset(file, tmp_path / "out")
    assert import_dataset(file.parent, tmp_path / "out").splits["train"].tolist() == [0]
    assert "val is empty" in capsys.readouterr().err


def outlined(tmp_path, save_photo, scale, outline=255):
    mask = np.zeros((12, 16), dtype=np.uint8)
    mask[1:7, 1:7] = outline
    mask[2:6, 2:6], mask[8:, 8:] = 1, 3
    mask = np.kron(mask, np.ones((scale, scale), dtype=np.uint8))
    save_photo(tmp_path / "in/a.jpg", mask.shape[::-1])
    Image.fromarray(mask).save(tmp_path / "in/mask.png")
    (tmp_path / "in/labels.csv").write_text("filename,mask,object1,object2,object3\na.jpg,mask.png,cat,,owl\n")
    return import_dataset(tmp_path / "in", tmp_path / "out"), mask


@pytest.mark.parametrize("scale", [1, 20, 128])
def test_void_is_left_out_at_any_size(tmp_path, save_photo, scale):
    data, mask = outlined(tmp_path, save_photo, scale)
    annotation = data.annotation(0)
    assert annotation.classes == ("cat", "owl") and annotation.void.shape == data.picture(0).size[::-1]
    assert annotation.void.mean() == pytest.approx(20 / 192) and mbo(np.where(mask == 255, 1, mask), annotation) == 1
    assert np.unique(data.masks).tolist() == [0, 1, 3] and not data.masks[data.ignored].any()
    assert (summarise(data)["objects"], summarise(data)["photos"]) == (2, scale > 1)


def test_small_masks_without_void_need_no_ignored_array(tmp_path, save_photo):
    data, mask = outlined(tmp_path, save_photo, 1, outline=0)
    assert data.ignored is None and np.array_equal(data.masks[0], mask)
    assert not (data.path / "ignored.npy").exists()


def test_the_sheet_shows_a_photograph_unpadded_under_its_annotation(tmp_path, save_photo):
    data, _ = outlined(tmp_path, save_photo, 20)
    tile = np.array(preview_sheet(data), dtype=int)[28:224, 4:200]
    change = np.abs(tile[:147] - np.array(data.photos[0].resize((196, 147)))).mean(axis=2)
    assert change[:90, 100:].max() < 2 < change[100:, 100:].mean() and (tile[170:] == 255).all()


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("photo_offsets", lambda array: array + 1, "photo_offsets.npy does not divide"),
        ("annotation_offsets", lambda array: array[::-1], "annotation_offsets.npy does not divide"),
        ("photo_sizes", lambda array: -array, "photo_sizes.npy does not hold"),
        ("photo_sizes", lambda array: array + 1, "photo 0 in photo_bytes.npy"),
        ("ignored", lambda array: array.astype(np.uint8), "ignored.npy holds uint8"),
        ("photo_bytes", np.zeros_like, "photo 0 in photo_bytes.npy"),
        ("annotation_bytes", lambda array: np.where(array == ord("2"), array + 1, array), "annotation 0 in"),
    ],
)
def test_damage_is_named(tmp_path, save_photo, name, spoil, message):
    path = outlined(tmp_path, save_photo, 20)[0].path / f"{name}.npy"
    np.save(path, spoil(np.load(path)))
    with pytest.raises(CompogenError, match=f"is damaged: {message}"):
        preview_sheet(Dataset(path.parent))


def test_the_hash_sees_what_the_frames_do_not(tmp_path, save_photo):
    file = save_photo(tmp_path / "in/a.png", (640, 480))
    shutil.copytree(tmp_path / "in", tmp_path / "changed")
    pixels = np.array(Image.open(file))
    pixels[0, 0, 0] ^= 1
    Image.fromarray(pixels).save(tmp_path / "changed/a.png")
    first, second = (import_dataset(tmp_path / name, tmp_path / f"{name}-out") for name in ("in", "changed"))
    assert np.array_equal(first.frames, second.frames) and first.hash != second.hash
