from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from compogen import worlds
from compogen.support.errors import CompogenError

SAMPLES = Path(__file__).parents[3] / "shared/samples"
COLOURS = {"blue": (0, 0, 255), "green": (0, 255, 0), "red": (255, 0, 0), "white": (255, 255, 255)}


def bar(colour):
    """An 80 x 40 bar, off centre on a transparent sheet whose hidden colour is yellow."""
    sheet = Image.new("RGBA", (150, 120), (255, 255, 0, 0))
    sheet.paste((*colour, 255), (5, 10, 85, 50))
    return sheet


@pytest.fixture
def folder(tmp_path):
    for name in ("objects", "backgrounds"):
        (tmp_path / name).mkdir()
    for name, colour in COLOURS.items():
        bar(colour).save(tmp_path / f"objects/{name}.png")
    wide = Image.new("RGB", (90, 30), "yellow")
    wide.paste((0, 0, 0), (20, 0, 70, 30))
    wide.save(tmp_path / "backgrounds/black.png")
    Image.new("L", (20, 50), 60).save(tmp_path / "backgrounds/grey.JPG")
    return tmp_path


def compose(folder, **options):
    return worlds.compose(folder / "objects", folder / "backgrounds", folder / "data", **{"size": 60, **options})


def test_masks_and_labels_say_what_the_pixels_show(folder):
    data = compose(folder)
    assert data.labels.object_names == tuple(COLOURS) and data.labels.texture_names == ()
    for frame, mask, objects, background in zip(
        data.frames, data.masks, data.labels.objects, data.labels.background, strict=True
    ):
        assert (frame[0, 0] == [0, 60][background]).all()  # the wide background is cropped, not squeezed
        for place, thing in enumerate(objects[objects >= 0], start=1):
            assert np.allclose(np.median(frame[mask == place], axis=0), list(COLOURS.values())[thing], atol=8)


def test_objects_keep_their_shape_and_stand_whole_between_pixels(folder):
    data = compose(folder, size=600)
    lone = (data.labels.objects[:, 1] < 0) & (data.labels.background == 0)
    cover = data.frames[lone].max(axis=-1) / 255
    assert cover.sum(axis=(1, 2)) == pytest.approx(14.4 * 7.2, rel=0.05)
    centres = np.stack([cover.sum(axis=axis) @ (np.arange(32) + 0.5) for axis in (1, 2)], axis=1)
    centres /= cover.sum(axis=(1, 2))[:, None]
    offsets = np.abs(centres[:, None] - [(8.53, 16), (23.47, 16), (16, 8.53), (16, 23.47)]).max(axis=-1)
    assert set(offsets.argmin(axis=1)) == {0, 1, 2, 3}
    assert 1 < offsets.min(axis=1).max() < 32 / 24 + 0.1
    assert len(np.unique((centres % 1).round(1))) >= 10


def test_subfolders_give_textures_and_palettes_keep_transparency(folder):
    (folder / "objects/red").mkdir()
    bar((90, 90, 90)).convert("LA").save(folder / "objects/red/dusty.png")
    bar((0, 0, 255)).quantize(2).save(folder / "objects/blue.png")
    (folder / "objects/._red.png").write_text("junk")
    data = compose(folder)
    assert data.labels.object_names == tuple(COLOURS) and data.labels.texture_names == ("plain", "dusty")
    assert set(data.labels.objects[data.labels.textures == 1]) == {2}
    assert (data.masks == 1).sum(axis=(1, 2)).max() < 130


@pytest.mark.parametrize(
    ("name", "image", "message"),
    [
        ("photo.jpg", Image.new("RGB", (9, 9)), r"photo\.jpg has no transparent pixels"),
        ("ghost.png", Image.new("RGBA", (9, 9)), r"ghost\.png is transparent all over"),
        ("red.webp", bar((1, 2, 3)), "name the same thing"),
        ("a/b/c.png", bar((1, 2, 3)), "lies too deep"),
    ],
)
def test_a_bad_cutout_is_named(folder, name, image, message):
    (folder / "objects" / name).parent.mkdir(parents=True, exist_ok=True)
    image.save(folder / "objects" / name)
    with pytest.raises(CompogenError, match=message):
        compose(folder)
    assert not (folder / "data").exists()


def test_one_background_needs_another_split(folder):
    (folder / "backgrounds/grey.JPG").unlink()
    with pytest.raises(CompogenError, match="at least two background classes"):
        compose(folder)
    assert len(compose(folder, by="object").splits["ood"])


@pytest.mark.skipif(not (SAMPLES / "cutouts").is_dir(), reason="the sample cut-outs are not here")
def test_real_cutouts_and_photographs(tmp_path):
    data = worlds.compose(SAMPLES / "cutouts", SAMPLES / "backgrounds", tmp_path / "data", size=200)
    assert (len(data.labels.object_names), len(data.labels.background_names)) == (32, 10)
    assert (data.masks == 1).sum(axis=(1, 2)).min() > 25
