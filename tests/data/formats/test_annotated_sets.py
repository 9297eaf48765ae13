import base64
import io
import json

import numpy as np
import pytest
from PIL import Image

from compogen.data import import_dataset, preview_sheet, summarise
from compogen.support.errors import CompogenError

BOX = "<bndbox><xmin>3</xmin><ymin>3</ymin><xmax>10</xmax><ymax>10</ymax></bndbox>"
XML = f"<annotation><size><width>0</width></size><object><name>cat</name>{BOX}</object></annotation>"
LINE = "0 0.5 0.5 0.5 0.5"
MASK = Image.fromarray(np.tri(16, 24, dtype=np.uint8) * 2)


@pytest.fixture
def run(tmp_path, save_photo):
    """Imports files, each given as text, an image, JSON, or None for a photograph."""

    def run(files, path="", **options):
        for name, content in files.items():
            (file := tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
            if content is None:
                save_photo(file)
            elif isinstance(content, Image.Image):
                content.save(file)
            else:
                file.write_text(content if isinstance(content, str) else json.dumps(content))
        return import_dataset(tmp_path / "in" / path, tmp_path / f"out{len(list(tmp_path.iterdir()))}", **options)

    return run


def each(names, *kinds):
    return {pattern.format(name): content for name in names.split() for pattern, content in kinds}


def sources(data, split):
    return [data.sources[row] for row in data.splits[split]]


def test_voc_follows_its_lists_and_prefers_masks(run, capsys):
    files = each("a b c d e", ("2012/JPEGImages/{}.jpg", None), ("2012/Annotations/{}.xml", XML))
    files |= each("a b c", ("2012/SegmentationObject/{}.png", MASK.point(bool)))
    lists = {"Segmentation/train": "a\nb", "Segmentation/val": "c", "Main/trainval": "a\nb\nc", "Main/test": "d"}
    masks = run(files | {f"2012/ImageSets/{name}.txt": text for name, text in lists.items()})
    assert sources(masks, "id") == ["2012/JPEGImages/c.jpg"] and masks.annotations[0].classes == ("cat",)
    assert len(masks) == 3 and "2 images with no mask" in capsys.readouterr().err
    boxes = run({}, format="voc-boxes")
    assert sources(boxes, "id") == ["2012/JPEGImages/d.jpg"] and (len(boxes), boxes.masks) == (4, None)
    assert "1 image that no split names" in capsys.readouterr().err
    assert run({}, format="folders").annotations is None


def test_equal_names_in_two_splits_keep_their_own_annotations(run, capsys):
    files = each("train/0 train/1 valid/0", ("{}.jpg", None), ("{}.xml", XML)) | {"valid/1.jpg": None}
    data = run(files | {"valid/0.xml": XML.replace("cat", "dog"), "train/2.xml": XML})
    assert [one.classes for one in data.annotations] == [("cat",), ("cat",), ("dog",)]
    assert sources(data, "id") == ["valid/0.jpg"] and "1 XML file with no picture" in capsys.readouterr().err


@pytest.mark.parametrize(
    "settings",
    [
        {"data.yaml": "path: /home/x/pets\ntrain: images/train\nval: images/val\ntest: images/test\nnames: [cat]"},
        {"my.yml": "train: [/content/set/images/train]\nval: val.txt\nnames: [cat]", "val.txt": "./images/val/c.jpg"},
        {"labels/train/classes.txt": "cat"},
        {"labels.txt": "cat"},
        {"set.data": "names = data/z.names", "a.names": "dog", "z.names": "cat"},
    ],
)
def test_yolo_finds_its_splits_and_classes(run, settings):
    files = each("train/a train/b val/c", ("images/{}.jpg", None), ("labels/{}.txt", f"{LINE}\n{LINE}\n"))
    data = run(files | {"images/test/d.jpg": None, "images/train/e.jpg": None} | settings)
    assert sources(data, "id") == ["images/val/c.jpg"] and data.annotations.counts.tolist() == [1, 1, 0, 1]
    assert summarise(data)["classes"]["objects"] == ["cat"]


def test_yolo_keypoints_are_no_polygon(run):
    files = each("a b", ("images/{}.jpg", None), ("labels/{}.txt", f"{LINE} 0.1 0.1 0.9 0.2"))
    data = run(files | {"data.yaml": "train: images\nval: images\nkpt_shape: [2, 2]\nnames: [cat]"}, "data.yaml")
    assert data.annotations[0].instances.sum() == 12 * 8 and not data.has_test


@pytest.mark.parametrize(
    ("line", "message"),
    [("1 .5 .5 .5 .5", "no class 1"), ("0 12 8 4 4", "not from 0 to 1"), ("0 .5 .5 .5 .5 .9", "6 values")],
)
def test_a_bad_yolo_line_is_named(run, line, message):
    with pytest.raises(CompogenError, match=rf"b\.txt, line 2: .*{message}"):
        run(each("a b", ("{}.jpg", None)) | {"a.txt": LINE, "b.txt": f"\n{line}", "obj.names": "cat"})


def test_captions_are_no_annotations_and_are_named(run, capsys):
    assert run(each("a b", ("{}.jpg", None), ("{}.txt", "2 cats on a sofa"))).annotations is None
    assert "2 files that may hold annotations went unread" in capsys.readouterr().err


def in_base_64(image):
    image.save(content := io.BytesIO(), "PNG")
    return base64.b64encode(content.getvalue()).decode()


def test_labelme_groups_circles_masks_and_embedded_pictures(run, capsys):
    def square(left, top, side):
        return [[left, top], [left + side, top], [left + side, top + side], [left, top + side]]

    shapes = [
        {"label": "cat", "points": square(0, 0, 10), "group_id": 0},
        {"label": "dog", "points": square(0, 20, 5), "group_id": 0},
        {"label": "cat", "points": square(20, 0, 10), "group_id": 0},
        {"label": "_background_", "points": square(2, 2, 2)},
        {"label": "ball", "points": [[60, 30], [72, 46]], "shape_type": "Circle"},
        {
            "label": "dot",
            "points": [[5, 40], [7, 41]],
            "shape_type": "mask",
            "mask": in_base_64(Image.new("1", (3, 2), 1)),
        },
        {"label": "__ignore__", "points": [[0, 50], [9, 60]], "shape_type": "rectangle"},
        {"label": "nose", "points": [[1, 1]], "shape_type": "point"},
    ]
    sheet = {"shapes": shapes, "imagePath": "gone.png", "imageData": in_base_64(Image.new("RGB", (90, 60), "red"))}
    data = run(each("a b", ("{}.json", sheet)))
    found = data.annotations[0]
    assert found.classes == ("cat", "dog", "ball", "dot") and found.void.sum() == 90 and found.instances[3, 41, 7]
    assert found.instances.sum(axis=(1, 2)).tolist() == [196, 25, pytest.approx(np.pi * 20**2, rel=0.01), 6]
    assert data.picture(1).getpixel((9, 9))[0] > 250 and "Points and lines" in capsys.readouterr().err


def test_clevr_gives_labels_and_tests_on_val(run):
    things = [{"shape": shape, "color": "red", "material": "metal", "size": "large"} for shape in ("cube", "sphere")]
    files = each("train/a train/b train/c val/d test/e", ("images/{}.png", None))
    for split, names in {"train": "abc", "val": "d"}.items():
        scenes = [{"image_filename": f"{n}.png", "split": split, "objects": things[n == "d" :]} for n in names]
        files[f"scenes/CLEVR_{split}_scenes.json"] = {"scenes": scenes}
    data = run(files)
    assert sources(data, "id") == ["images/val/d.png"] and data.labels.objects.tolist() == [[0, 1]] * 3 + [[1, -1]]
    assert (data.labels.texture_names, summarise(data)["objects"]) == (("red",), 7)
    assert run({}, textures=["material"]).labels.texture_names == ("metal",)


def test_every_unreadable_file_is_listed_and_can_be_skipped(run, capsys):
    files = each("a b c d e", ("{}.jpg", None), ("{}.xml", XML)) | {"b.jpg": "no picture", "d.xml": XML[:-9]}
    with pytest.raises(CompogenError, match=r"(?s)2 of 5 images .*--skip-unreadable.*b\.jpg is not.*d\.xml is not"):
        run(files)
    assert run({}, skip_unreadable=True).sources == ["a.jpg", "c.jpg", "e.jpg"]
    assert capsys.readouterr().err.count(" is not a ") == 2


def test_skipping_keeps_each_label_and_split_with_its_picture(run):
    table = "filename,object1,split\na.png,cat,train\nb.png,cat,test\nc.png,dog,train\nd.png,dog,test"
    data = run(each("a c d", ("{}.png", None)) | {"b.png": "", "labels.csv": table}, skip_unreadable=True)
    assert data.labels.objects.ravel().tolist() == [0, 1, 1] and sources(data, "id") == ["d.png"]


@pytest.mark.parametrize(
    ("orientation", "drawn_on", "turns", "warns"),
    [
        (6, None, -1, False),
        (6, "upright", -1, False),
        (3, None, 0, True),
        (3, "stored", 2, False),
        (3, "upright", 0, False),
    ],
)
def test_a_tables_mask_follows_its_photograph(run, tmp_path, save_photo, capsys, orientation, drawn_on, turns, warns):
    save_photo(tmp_path / "in/a.jpg", orientation=orientation)
    data = run({"m.png": MASK, "labels.csv": "filename,mask\na.jpg,m.png"}, drawn_on=drawn_on)
    assert np.array_equal(data.masks[0] > 0, np.rot90(MASK, turns) > 0)
    assert ("EXIF orientation 3" in capsys.readouterr().err) == warns


def test_deep_grey_images_share_one_scale(run, capsys):
    data = run({f"{top}.tif": Image.new("I;16", (8, 8), top) for top in (273, 819, 3276)})
    assert data.frames[:, 0, 0, 0].tolist() == [17, 51, 204] and "4095 is white" in capsys.readouterr().err


def test_the_preview_frames_boxes_and_hides_nothing(run):
    data = run(each("a b", ("{}.png", Image.new("RGB", (24, 16), "navy")), ("{}.xml", XML)))
    tile = np.array(preview_sheet(data))[28:44, 4:28]
    assert [tile[place, place].tolist() for place in (1, 2, 5)] == [[0, 0, 128], [255, 128, 0], [0, 0, 128]]


@pytest.mark.parametrize(("name", "message"), [("yollo", "Did you mean 'yolo'"), ("voc", "lacks the files of")])
def test_a_wrong_format_is_named(run, name, message):
    with pytest.raises(CompogenError, match=message):
        run({"a.jpg": None}, format=name)


def test_a_turned_voc_box_is_enclosed(run):
    turn = "<attributes><attribute><name>rotation</name><value>135.0</value></attribute></attributes>"
    data = run(each("a b", ("{}.jpg", None), ("{}.xml", XML.replace(BOX, BOX + turn))))
    assert data.annotations[0].instances.sum() == data.annotations[0].instances[0, :12, :12].sum() == 12 * 12


@pytest.mark.parametrize("level", [128, 255])
def test_a_class_of_a_label_map_may_be_grey_or_white(run, level):
    kinds = MASK.point(lambda value: level * bool(value)).convert("RGB")
    files = each("a b", ("JPEGImages/{}.jpg", None), ("SegmentationClass/{}.png", kinds))
    found = run(files | {"labelmap.txt": f"background:0,0,0::\ncar:{level},{level},{level}::"}).annotations[0]
    assert found.classes == ("car",) and np.array_equal(found.instances[0], np.asarray(MASK) > 0)


def test_older_labelme_keeps_voc_masks_in_png_folders(run):
    masks = [(f"Segmentation{kind}PNG/{{}}.png", MASK) for kind in ("Class", "Object")]
    files = each("a b", ("JPEGImages/{}.jpg", None), ("SegmentationClassVisualization/{}.jpg", None), *masks)
    data = run(files | {"class_names.txt": "_background_\ncat\ndog"})
    assert [one.classes for one in data.annotations] == [("dog",), ("dog",)]


def test_yolo_lines_with_a_track_or_four_corners(run, capsys):
    data = run(each("a b", ("{}.jpg", None)) | {"a.txt": f"{LINE} 7", "b.txt": "0 .5 0 1 .5 .5 1 0 .5"})
    assert data.annotations[0].instances.sum() == 12 * 8 and data.annotations[0].boxed == (0,)
    assert "1 image had polygons of four corners" in capsys.readouterr().err


def test_labelme_paints_an_object_over_an_ignored_region(run):
    ignored = {"label": "__ignore__", "points": [[0, 0], [10, 10]], "shape_type": "rectangle"}
    sheet = {"shapes": [ignored, {"label": "cat", "points": [[2, 2], [6, 2], [6, 6], [2, 6]]}], "imagePath": ""}
    assert run(each("a b", ("{}.jpg", None), ("{}.json", sheet))).annotations[0].void.sum() == 100 - 16


def test_roboflows_tables_are_named_as_unread(run, capsys):
    run(each("train/a train/b", ("{}.jpg", None)) | {"train/_annotations.csv": "filename,xmin\na.jpg,1"})
    assert "may hold annotations went unread" in capsys.readouterr().err
