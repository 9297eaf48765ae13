"""Colour profiles, depth, metadata and pages, as cameras, scanners and editors write them."""

import io
import struct

import av
import cv2
import numpy as np
import pytest
from PIL import Image, ImageCms, PngImagePlugin

from compogen.data import Dataset, import_dataset, read_image
from compogen.data.io.images import pages
from compogen.data.io.mask_folder import mask_folder
from compogen.data.io.pictures import as_images, image_files
from compogen.data.store.writer import create_dataset
from compogen.data.video.streams import open_video
from compogen.support.errors import CompogenError

SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
RED_IS_BLUE = SRGB.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
NOISE = np.random.default_rng(0).integers(256, size=(120, 240, 3), dtype=np.uint8)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


def imported(folder, **options):
    return import_dataset(folder, folder.with_name(f"out{len(list(folder.parent.iterdir()))}"), **options)


@pytest.mark.parametrize(("name", "mode"), [("a.png", "RGB"), ("a.png", "P"), ("a.webp", "RGBA"), ("a.jpg", "RGB")])
def test_a_colour_profile_is_applied_once(folder, name, mode):
    image = Image.new("RGB", (240, 120), (204, 102, 51)).convert(mode)
    image.save(folder / name, icc_profile=RED_IS_BLUE, lossless=True)
    data = imported(folder)
    read = [read_image(folder / name), *as_images([read_image(folder / name), data.photos[0]])]
    assert np.allclose([*(one.getpixel((9, 9)) for one in read), data.frames[0, 32, 32]], (51, 102, 204), atol=3)


def test_a_photo_stored_with_its_profile_keeps_the_colours_of_its_frame(tmp_path):
    Image.new("RGB", (8, 8), "red").save(content := io.BytesIO(), "PNG", icc_profile=RED_IS_BLUE)
    with create_dataset(tmp_path / "old", {}) as writer:
        writer.add_image(NOISE[:8, :8], ignored=np.zeros((8, 8), bool))
        writer.add_photo(content.getvalue(), (8, 8))
        writer.set_splits({"train": np.arange(1)} | dict.fromkeys(("val", "id", "ood"), np.arange(0)), {"by": "random"})
    (image,) = as_images(Dataset(tmp_path / "old").photos[0])
    assert image.getpixel((0, 0)) == (255, 0, 0)


def test_a_large_invalid_profile_or_text_is_passed_over(folder):
    (text := PngImagePlugin.PngInfo()).add_text("History", "x" * 2**21, zip=True)
    Image.fromarray(NOISE).save(folder / "a.png", icc_profile=bytes(2**21), pnginfo=text)
    assert np.array_equal(read_image(folder / "a.png"), NOISE)


def test_an_ill_typed_tag_does_not_stop_the_turn(folder):
    tags = struct.pack("<IH" + "HHII" * 2 + "III", 8, 2, 0x112, 3, 1, 6, 0x128, 5, 1, 38, 0, 0, 0)
    Image.fromarray(NOISE).save(folder / "a.png", exif=b"Exif\0\0II*\0" + tags)
    Image.fromarray(NOISE).save(folder / "b.png", exif=b"Exif\0\0not a header")
    assert np.array_equal(read_image(folder / "a.png"), np.rot90(NOISE, -1))
    assert np.array_equal(read_image(folder / "b.png"), NOISE)


@pytest.mark.parametrize("suffix", ["png", "tif", "ppm"])
def test_deep_colour_shares_one_scale(folder, suffix):
    for name, top in ("a", 3700), ("b", 800):
        cv2.imwrite(str(folder / f"{name}.{suffix}"), np.full((120, 240, 3), (0, top // 2, top), np.uint16))
    data = imported(folder)
    assert read_image(folder / f"a.{suffix}").getpixel((0, 0)) == (230, 115, 0)
    assert data.frames[:, 32, 32].tolist() == [[230, 115, 0], [50, 25, 0]]
    assert np.allclose([photo.getpixel((9, 9)) for photo in data.photos], data.frames[:, 32, 32], atol=2)


def segment(marker, body):
    return bytes([255, marker]) + struct.pack(">H", len(body) + 2) + body


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"keep_rgb": True}, {"restart_marker_rows": 1}])
def test_no_metadata_is_stored_and_nothing_is_compressed_again(folder, options):
    exif, text, image = Image.Exif(), PngImagePlugin.PngInfo(), Image.fromarray(NOISE)
    exif[0x013B], exif[0x8825] = "SECRET artist", {18: "SECRET place"}
    text.add_text("Author", "SECRET")
    notes = {"exif": exif, "xmp": b"SECRET", "comment": b"SECRET", "icc_profile": SRGB, "pnginfo": text}
    for name in "a.jpg", "b.png":
        image.save(folder / name, **notes, **options)
    exif[0x0112] = 6
    image.save(folder / "c.jpg", **notes)
    jpeg = (folder / "a.jpg").read_bytes()
    others = segment(0xED, b"Photoshop 3.0\0SECRET") + segment(0xE0, b"JFXX\0\x10\xff\xd8SECRET\xff\xd9")
    (folder / "a.jpg").write_bytes(jpeg[:2] + others + jpeg[2:-2] + segment(0xFE, b"SECRET") + b"\xff\xd9SECRET" + jpeg)
    (folder / "b.png").write_bytes((folder / "b.png").read_bytes() + b"SECRET")
    data = imported(folder)
    assert not any(word in file.read_bytes() for file in data.path.iterdir() for word in (b"SECRET", b"ICC_", b"iCCP"))
    assert np.array_equal(data.photos[0], Image.open(folder / "a.jpg")) and np.array_equal(data.photos[1], NOISE)
    assert data.photos[2].size == (120, 240)


def save_stack(file, levels, mode="L"):
    first, *rest = (Image.new(mode, (24, 16), level) for level in levels)
    first.save(file, save_all=True, append_images=rest, compression="tiff_lzw")


def test_each_page_of_a_tiff_is_an_image(folder, tmp_path):
    save_stack(folder / "a.tif", [10, 20, 30])
    save_stack(folder / "b.tif", [40])
    data = imported(folder)
    assert data.frames[:, 0, 0, 0].tolist() == [10, 20, 30, 40] and data.sources[2:] == ["a.tif#3", "b.tif"]
    assert len(imported(folder / "a.tif")) == 3
    assert [image.getpixel((0, 0))[0] for image in as_images([folder, folder / "a.tif#2"])] == [10, 20, 30, 40, 20]
    with mask_folder(tmp_path / "masks") as masks:
        for file in image_files([folder / "a.tif"]):
            masks.add(str(file), NOISE[..., 0])
    assert sorted(file.stem for file in (tmp_path / "masks").glob("*.png")) == ["a-page1", "a-page2", "a-page3"]
    for name in "a.tif", "a.tif#4":
        with pytest.raises(CompogenError, match="has 3 pages"):
            read_image(folder / name)


def test_deep_pages_and_thumbnails(folder):
    cv2.imwritemulti(str(folder / "a.tif"), [np.full((8, 8, 3), top, np.uint16) for top in (4095, 2048)])
    assert [image.getpixel((0, 0))[0] for image in as_images(folder)] == [255, 128]
    thumbnail = Image.new("L", (4, 4))
    thumbnail.encoderinfo = {"tiffinfo": {254: 1}}
    Image.fromarray(NOISE).save(file := folder / "b.tif", save_all=True, append_images=[thumbnail])
    assert pages(file) == [file] and np.array_equal(read_image(file), NOISE)


def test_a_stack_of_masks_goes_page_for_page(folder):
    save_stack(folder / "a.tif", [10, 20])
    masks = [np.tri(16, 24, offset, dtype=np.uint8) for offset in (0, 5)]
    cv2.imwritemulti(str(folder / "m.tif"), masks)
    (folder / "labels.csv").write_text("filename,mask\na.tif,m.tif\n")
    assert np.array_equal(imported(folder).masks, masks)
    cv2.imwrite(str(folder / "m.tif"), masks[0])
    with pytest.raises(CompogenError, match=r"has 2 pages, and .*m\.tif has 1"):
        imported(folder)


def test_images_that_are_not_read_are_named(folder, capsys):
    Image.fromarray(NOISE).save(folder / "a.png")
    Image.fromarray(NOISE).save(folder / "b.NEF", "TIFF")  # as its thumbnail is
    for name in "c.dcm", "d.nii.gz", "IM0001", "1.2.840.5":
        (folder / name).write_bytes(bytes(128) + b"DICM")
    (folder / "LICENSE").write_text("text")
    for read in imported, lambda path: image_files([path]):
        assert len(read(folder)) == 1 and capsys.readouterr().err.count("Left out 5 files") == 1
    with pytest.raises(CompogenError, match=r"\.NEF is not read"):
        read_image(folder / "b.NEF")


def pq(nits):
    power = (nits / 10_000) ** (2610 / 16384)
    return ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)


def hlg(nits):
    scene = nits / 1000 / (nits @ [[0.2627], [0.678], [0.0593]] / 1000) ** (0.2 / 1.2)
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), 0.17883277 * np.log(abs(12 * scene - 0.28466892)) + 0.55991073)


@pytest.mark.parametrize(("number", "curve"), [(16, pq), (18, hlg)])
def test_hdr_video_is_tone_mapped(tmp_path, number, curve):
    light = np.array([[0.18] * 3, [0.5, 0.05, 0.05], [1] * 3, [4] * 3])  # in sRGB's primaries, where 1 is white
    wide = light @ np.transpose([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]])
    signal = np.tile(np.rint(65535 * curve(203 * wide)).astype(np.uint16).repeat(16, axis=0), (16, 1, 1))
    with av.open(tmp_path / "a.mkv", "w") as container:
        stream = container.add_stream("ffv1", rate=25, width=64, height=16, pix_fmt="yuv420p10le")
        frame = av.VideoFrame.from_ndarray(signal, "rgb48le").reformat(format="yuv420p10le", dst_colorspace=9)
        for tagged in frame, stream.codec_context:
            tagged.color_trc, tagged.color_primaries, tagged.colorspace = number, 9, 9
        container.mux([*stream.encode(frame), *stream.encode()])
    (moment,) = open_video(tmp_path / "a.mkv")
    assert np.allclose(np.array(moment.picture)[8, 8::16], [[118] * 3, [188, 63, 63], [231] * 3, [250] * 3], atol=3)


def test_neighbouring_pages_of_a_time_lapse_stay_on_one_side_of_the_split(folder):
    scene = cv2.resize(NOISE[:6, :24], (240, 48), interpolation=cv2.INTER_CUBIC)
    cv2.imwritemulti(str(folder / "a.tif"), [scene[:, shift : shift + 48] for shift in range(120)])
    splits = imported(folder).splits
    assert np.abs(splits["id"][:, None] - splits["train"]).min() > 4
