import base64
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from compogen.data import list_images, prepare_image, read_image
from compogen.data.io.pictures import as_images
from compogen.data.io.pixels import FILL
from compogen.support.errors import CompogenError

GREYS = np.arange(0, 240, 5, dtype=np.uint8).reshape(6, 8)
RGB = np.stack([GREYS] * 3, axis=-1)


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("grey.png", Image.fromarray(GREYS)),
        ("grey-alpha.png", Image.fromarray(GREYS).convert("LA")),
        ("palette.png", Image.fromarray(RGB).quantize(48)),
        ("opaque.PNG", Image.fromarray(RGB).convert("RGBA")),
        ("cmyk.tif", Image.fromarray(RGB).convert("CMYK")),
        ("deep.png", Image.fromarray(GREYS.astype(np.uint16) * 257)),
        ("deep.pgm", Image.fromarray(GREYS.astype(np.uint16) * 257)),
        ("float.tiff", Image.fromarray(GREYS.astype(np.float32) / 255)),
        ("plain.bmp", Image.fromarray(RGB)),
        ("plain.webp", Image.fromarray(RGB)),
    ],
)
def test_every_mode_reads_as_the_same_colours(tmp_path, name, image):
    image.save(tmp_path / name, lossless=True)
    assert np.array_equal(read_image(tmp_path / name), RGB)
    assert np.array_equal(prepare_image(image, (6, 8)), RGB)


def test_colours_hidden_by_transparency_stay_hidden(tmp_path):
    Image.new("RGBA", (4, 4), (255, 0, 0, 0)).save(tmp_path / "a.png")
    assert (np.array(read_image(tmp_path / "a.png")) == FILL).all()


@pytest.mark.parametrize("name", ["a.png", "a.webp", "a.tif"])
def test_exif_rotation_is_applied_once_whoever_opens_the_file(tmp_path, name):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(RGB)).save(tmp_path / name, exif=exif, lossless=True)
    assert np.array_equal(prepare_image(read_image(tmp_path / name), (6, 8)), RGB)
    with Image.open(tmp_path / name) as image:
        assert np.array_equal(prepare_image(image, (6, 8)), RGB)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(*[st.integers(1, 60)] * 4)
def test_images_are_padded_and_never_stretched(width, height, out_height, out_width):
    pixels = prepare_image(Image.new("RGB", (width, height), "red"), (out_height, out_width))
    assert pixels.shape == (out_height, out_width, 3) and pixels.dtype == np.uint8
    red = (pixels == (255, 0, 0)).all(axis=-1)
    scale = min(out_height / height, out_width / width)
    assert red.any(axis=0).sum() == pytest.approx(width * scale, abs=1)
    assert red.any(axis=1).sum() == pytest.approx(height * scale, abs=1)
    assert (pixels[~red] == FILL).all()


def test_listing_is_in_natural_order_and_skips_junk(tmp_path):
    for name in ("f10.png", "F2.JPG", "._f1.png", ".DS_Store", "Thumbs.db", "a.txt", "__MACOSX/f.png", "sub/f1.webp"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert [path.name for path in list_images(tmp_path)] == ["F2.JPG", "f10.png"]
    assert [path.name for path in list_images(tmp_path, recursive=True)] == ["F2.JPG", "f10.png", "f1.webp"]


@pytest.mark.parametrize("side", [11_000, 60_000])
def test_a_huge_image_is_refused_from_its_header(tmp_path, side):
    Image.new("L", (1, 1)).save(path := tmp_path / "huge.png")
    content = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    path.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    with pytest.raises(CompogenError, match=r"huge\.png has more than 120,000,000 pixels"):
        read_image(path)


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(["png", "jpg", "webp", "gif", "bmp"]), st.floats(0, 0.99), st.binary(max_size=1), st.booleans())
def test_a_damaged_file_is_read_or_named(tmp_path_factory, suffix, position, noise, cut):
    Image.fromarray(RGB).save(path := tmp_path_factory.getbasetemp() / f"damaged.{suffix}")
    content = path.read_bytes()
    at = int(position * len(content))
    path.write_bytes(content[:at] + noise + (b"" if cut else content[at + 1 :]))
    try:
        assert read_image(path).mode == "RGB"
    except CompogenError as error:
        assert path.name in str(error)


# 32 x 16, red on the left and blue on the right, and to be shown a quarter turn clockwise.
HEIC = (
    "AAAAHGZ0eXBoZWljAAAAAG1pZjFoZWljbWlhZgAAAcdtZXRhAAAAAAAAACFoZGxyAAAAAAAAAABwaWN0AAAAAAAAAAAAAAAAAAAAADRpbG9jAAAA"
    "AERAAAIAAQAAAAAB6wABAAAAAAAAADYAAgAAAAACIQABAAAAAAAAACQAAAA4aWluZgAAAAAAAgAAABVpbmZlAgAAAAABAABodmMxAAAAABVpbmZl"
    "AgAAAQACAABFeGlmAAAAAA5waXRtAAAAAAABAAABBmlwcnAAAADlaXBjbwAAAHVodmNDAQNwAAAAkAAAAAAAHvAA/P34+AAADwNgAAEAGEABDAH/"
    "/wNwAAADAJAAAAMAAAMAHroCQGEAAQApQgEBA3AAAAMAkAAAAwAAAwAeoCCBBZbqrprm4CGgwIAAAAyAAAADAIRiAAEABkQBwXPBiQAAABNjb2xy"
    "bmNseAABAA0ABoAAAAAUaXNwZQAAAAAAAABAAAAAQAAAAChjbGFwAAAAIAAAAAEAAAAQAAAAAf///+AAAAAC////0AAAAAIAAAAQcGl4aQAAAAAD"
    "CAgIAAAACWlyb3QDAAAAGWlwbWEAAAAAAAAAAQABBoECAwWEhgAAABppcmVmAAAAAAAAAA5jZHNjAAIAAQABAAAAYm1kYXQAAAAyKAGvGSFyUkDv"
    "XaW//4jK/5iBf67ZO//cGuvrVC/4agVK2rXyot9mgKt2Z/Qopu1urYAAAAAGRXhpZgAATU0AKgAAAAgAAQESAAMAAAABAAYAAAAAAAA="
)


@pytest.mark.parametrize("name", ["a.HEIC", "a.avif"])
def test_a_phones_picture_is_found_and_read_upright(tmp_path, name):
    path = tmp_path / "album" / name
    path.parent.mkdir()
    if name.endswith("avif"):
        image, exif = Image.new("RGB", (32, 16), "blue"), Image.Exif()
        image.paste("red", (0, 0, 16, 16))
        exif[0x0112] = 6
        image.save(path, exif=exif)
    else:
        path.write_bytes(base64.b64decode(HEIC))
    (picture,) = as_images(tmp_path)
    assert picture.size == (16, 32)
    assert np.allclose([picture.getpixel((8, 2)), picture.getpixel((8, 29))], [(255, 0, 0), (0, 0, 255)], atol=12)
    path.write_bytes(path.read_bytes()[:-60])
    with pytest.raises(CompogenError, match="not a readable image"):
        read_image(path)
