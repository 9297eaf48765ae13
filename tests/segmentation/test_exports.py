import csv
import json
import pickle

import numpy as np
import pytest
import supervision as sv
from PIL import Image
from pycocotools import mask as rle
from pycocotools.coco import COCO
from scipy import ndimage

import compogen
from compogen.cli.main import main
from compogen.data.io.exports import polygons

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # of pycocotools' use of NumPy
FORMATS = "coco", "coco-polygons", "yolo", "labelme"
CONFIDENCES = [0.875, 0.5]


def drawn(height=120, width=160):
    """A red ring with an island in its hole, and a green object in two pieces, of which one is on the border."""
    rows, columns = np.mgrid[:height, :width] * 160 / width
    radius, labels = np.hypot(rows - 55, columns - 50), np.zeros((height, width), np.uint8)
    labels[(radius < 45) & ((radius > 18) | (radius < 7))] = 1
    labels[(columns > 115) & (np.abs(rows - 60) > 20)] = 2
    return labels


def painted(labels):
    return np.array([(40, 40, 230), (230, 20, 20), (20, 230, 20)], np.uint8)[labels]


@pytest.fixture(scope="module")
def options(checkpoint):
    def by_colour(image):
        return [np.asarray(image).argmax(axis=2) == channel for channel in (0, 1)], CONFIDENCES

    compogen.register_segmenter("test.colours")(lambda: by_colour)
    return {"segmenter": "test.colours", "backbone": checkpoint("Dinov2WithRegisters")}


@pytest.fixture(scope="module")
def exported(options, tmp_path_factory):
    """The folder, and the true labels by exported name: of a plain image, its turned namesake, and an empty one."""
    root, turn = tmp_path_factory.mktemp("exports"), Image.Exif()
    turn[0x0112], (signed := Image.Exif())[0x013B] = 6, "The photographer"
    for name, labels, exif in ("a/same", drawn(), signed), ("b/same", drawn(), turn), ("c/empty", 0 * drawn(), b""):
        (root / "in" / name).parent.mkdir(parents=True)
        Image.fromarray(painted(labels)).save(root / "in" / f"{name}.png", exif=exif)
    flags = [word for name, value in options.items() for word in (f"--{name}", value)]
    main(["segment", str(root / "in"), "--out", str(root / "out"), *flags, "--coco", "--export", *FORMATS])
    return root / "out", {"same.png": drawn(), "same-1.png": np.rot90(drawn(), -1), "empty.png": 0 * drawn()}


def test_exported_images_hold_no_metadata(exported):
    copies = list(exported[0].glob("*/**/same.png"))
    assert len(copies) == len(FORMATS) and not any(b"The photographer" in copy.read_bytes() for copy in copies)


def regions(labels):
    return labels == np.arange(1, labels.max() + 1)[:, None, None]


@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
def test_polygons_cover_exactly_the_pixels_of_any_mask(share):
    for mask in np.random.default_rng(0).random((20, 17, 23)) < share:
        pieces = [piece.ravel().tolist() for piece in polygons(mask)]
        assert np.array_equal(rle.decode(rle.merge(rle.frPyObjects(pieces, 17, 23))), mask)


@pytest.mark.parametrize("name", FORMATS[:2])
def test_pycocotools_reads_the_masks_and_confidences(exported, name):
    out, truths = exported
    coco = COCO(out / name / "instances.json")
    assert [image["file_name"] for image in coco.imgs.values()] == list(truths)
    for image, labels in zip(coco.imgs.values(), truths.values(), strict=True):
        assert np.array_equal(Image.open(out / name / "images" / image["file_name"]), painted(labels))
        own = coco.imgToAnns[image["id"]]
        assert [one["score"] for one in own] == CONFIDENCES[: labels.max()]
        for one, region in zip(own, regions(labels), strict=True):
            assert np.array_equal(coco.annToMask(one), region)
            assert isinstance(one["segmentation"], dict) == (name == "coco")


@pytest.mark.parametrize("name", FORMATS)
def test_supervision_reads_each_export(exported, name):
    folder, truths = exported[0] / name, exported[1]
    if name == "yolo":
        data = sv.DetectionDataset.from_yolo(*(str(folder / part) for part in ("images", "labels", "data.yaml")))
    elif name == "labelme":
        data = sv.DetectionDataset.from_labelme(str(folder), str(folder))
    else:
        files = str(folder / "images"), str(folder / "instances.json")
        data = sv.DetectionDataset.from_coco(*files, mask_rasterizer="pycocotools")
    assert data.classes == ["object"] and len(data) == 3
    for path, found in data.annotations.items():
        true = regions(truths[path.rpartition("/")[2]])
        for mask, region in zip(found.mask if len(found) else [], true, strict=True):
            # Its own polygons also fill the pixels on their lines, which in YOLO lead from piece to piece.
            strays = mask & ~ndimage.binary_dilation(region, np.ones((3, 3)))
            assert mask[region].all() and strays.sum() <= 40 * (name == "yolo")


@pytest.mark.parametrize("name", FORMATS)
def test_our_import_reads_back_the_same_masks(exported, name, tmp_path):
    out, truths = exported
    compogen.data.import_dataset(out / name, tmp_path / "data")
    data = compogen.data.Dataset(tmp_path / "data")
    assert len(data) == 3
    for index, source in enumerate(data.sources):
        truth, labels = data.annotation(index), truths[source.rpartition("/")[2]]
        assert np.array_equal(truth.instances, regions(labels)) and not truth.boxed
        assert np.array_equal(data.picture(index), painted(labels))


def test_the_index_and_coco_json_have_the_confidences(exported):
    rows = list(csv.DictReader((exported[0] / "index.csv").open()))
    assert list(rows[0]) == ["input", "mask", "overlay", "confidences"]
    assert [row["confidences"] for row in rows] == ["0.8750 0.5000"] * 2 + [""]
    assert [
        one["score"] for one in json.loads((exported[0] / "coco.json").read_text())["annotations"]
    ] == CONFIDENCES * 2


def test_a_videos_frames_are_exported(options, tmp_path):
    (tmp_path / "yolo").mkdir()  # the video's own folder must not be the export's
    for frame in range(3):
        Image.fromarray(painted(np.roll(drawn(), frame, axis=0))).save(tmp_path / "yolo" / f"{frame}.png")
    (tracks,) = compogen.segment(tmp_path / "yolo", tmp_path / "out", kind="videos", export="yolo", **options)
    compogen.data.import_dataset(tmp_path / "out/yolo", tmp_path / "data", kind="images")
    data = compogen.data.Dataset(tmp_path / "data")
    assert tracks.count and len(data) == 3
    assert all(np.array_equal(data.annotation(at).instances.any(axis=0), tracks.mask(at) > 0) for at in range(3))


def test_an_object_has_a_confidence_a_box_a_mask_and_a_soft_cutout_with_holes(options):
    found, empty = compogen.segment([painted(drawn()), painted(0 * drawn())], **options)
    ring, pair = found.objects
    assert (ring.confidence, ring.box, pair.box) == (0.875, (6, 11, 95, 100), (116, 0, 160, 120))
    assert np.array_equal(found.masks, regions(drawn())) and np.array_equal(pair.mask, drawn() == 2)
    cut, inside = np.asarray(ring.cutout), ring.mask[11:100, 6:95]
    assert not cut[~inside].any() and (cut[inside, :3] == (230, 20, 20)).all()
    rim = inside & ~ndimage.binary_erosion(inside)
    assert cut[rim, 3].min() > 0 and cut[rim, 3].max() < 200
    assert (cut[ndimage.binary_erosion(inside, iterations=4), 3] == 255).all()
    assert np.asarray(pair.cutout)[0, -1, 3] == 255  # the image's border is no edge of the object
    assert empty.objects == [] and empty.masks.shape == (0, 120, 160)

    for found, areas in (found, np.bincount(drawn().ravel())[1:]), (empty, []):  # noqa: B020
        detections = sv.Detections(found.boxes, found.masks, found.confidences, class_id=np.zeros(found.count, int))
        assert np.array_equal(detections.area, areas)
        assert sv.MaskAnnotator().annotate(painted(drawn()), detections).shape == (120, 160, 3)


def test_a_large_pictures_result_is_light_and_its_cutout_is_at_full_size(options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(painted(drawn(1800, 2400))).save("large.bmp")
    (found,) = compogen.segment("large.bmp", **options)
    assert len(pickle.dumps(found)) < 1.1 * 1024 * 768 * 3  # little but the picture that `draw` shows
    monkeypatch.chdir("/")
    ring = found.objects[0]
    assert ring.cutout.size == (ring.box[2] - ring.box[0], ring.box[3] - ring.box[1]) and ring.cutout.width > 1300


def test_no_cutout_is_made_of_a_picture_that_has_changed(options):
    pixels = painted(drawn(900, 1200))
    (found,) = compogen.segment(pixels, **options)
    pixels[:] = 0
    with pytest.raises(compogen.CompogenError, match="has changed since"):
        _ = found.objects[0].cutout


@pytest.mark.parametrize(("out", "export", "cause"), [(None, "yolo", "Give `out`"), ("out", ["yolo", "voc"], "voc")])
def test_a_wrong_export_is_named(out, export, cause, tmp_path):
    with pytest.raises(compogen.CompogenError, match=cause):
        compogen.segment(painted(drawn()), out and tmp_path / out, export=export)
