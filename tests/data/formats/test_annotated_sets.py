import base64
import io
import json
import os
import sys
import tracemalloc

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
    assert sources(data, "id") == ["valid/0.jpg"] and "1 XML file with no image" in capsys.readouterr().err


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


def test_yolo_lines_with_a_track_or_four_corners(run):
    data = run(each("a b", ("{}.jpg", None)) | {"a.txt": f"{LINE} 7", "b.txt": "0 .5 0 1 .5 .5 1 0 .5"})
    assert data.annotations[0].instances.sum() == 12 * 8 and data.annotations[0].boxed == (0,)
    assert data.annotations[1].instances.sum() == 24 * 16 / 2 and not data.annotations[1].boxed
    oriented = run({"a.txt": "0 .5 .25 .75 .5 .5 .75 .25 .5"})
    assert areas(oriented) == [[12 * 8], [24 * 16]] and oriented.masks is None


def test_labelme_paints_an_object_over_an_ignored_region(run):
    ignored = {"label": "__ignore__", "points": [[0, 0], [10, 10]], "shape_type": "rectangle"}
    sheet = {"shapes": [ignored, {"label": "cat", "points": [[2, 2], [6, 2], [6, 6], [2, 6]]}], "imagePath": ""}
    assert run(each("a b", ("{}.jpg", None), ("{}.json", sheet))).annotations[0].void.sum() == 100 - 16


def test_roboflows_tables_are_named_as_unread(run, capsys):
    run(each("train/a train/b", ("{}.jpg", None)) | {"train/_annotations.csv": "filename,xmin\na.jpg,1"})
    assert "may hold annotations went unread" in capsys.readouterr().err


CORNER = [2, 2, 6, 2, 6, 6, 10, 6, 10, 10, 2, 10]  # a square of 8 less a quarter, so 48 pixels
PAIRS = np.reshape(CORNER, (-1, 2)).tolist()


def coco(*annotations, size=(16, 24), **category):
    images = [{"id": 1, "file_name": "a.jpg", "height": size[0], "width": size[1]}]
    listed = [{"image_id": 1, "category_id": 1} | one for one in annotations]
    return {"images": images, "annotations": listed, "categories": [{"id": 1, "name": "cat"} | category]}


def areas(data):
    return [one.instances.sum(axis=(1, 2)).tolist() for one in data.annotations]


@pytest.mark.parametrize("outline", [CORNER, PAIRS, [PAIRS], [np.divide(PAIRS, [24, 16]).ravel().tolist()]])
def test_coco_polygons_may_be_flat_paired_or_relative(run, outline):
    data = run(
        {"a.jpg": None, "all.json": coco({"segmentation": outline, "bbox": [2, 2, 8, 8]}, {"bbox": [0, 0, 3, 2]})}
    )
    assert areas(data) == [[48, 6]] and data.annotations[0].boxed == (1,)


def test_relative_boxes(run):
    assert areas(run({"a.jpg": None, "all.json": coco({"bbox": [0.25, 0.25, 0.5, 0.5]})})) == [[96]]
    with pytest.raises(CompogenError, match="not their centres"):
        run({"all.json": coco({"bbox": [0.75, 0.75, 0.5, 0.5]})})
    assert areas(run({"a.xml": XML.replace(">3<", ">0.25<").replace(">10<", ">0.75<")}, format="voc")) == [[96]]


@pytest.mark.parametrize(("group", "objects"), [("common-objects", [24]), ("animal", [])])
def test_supervisions_crowds_are_objects(run, group, objects):
    ring = {"segmentation": {"size": [16, 24], "counts": [0, 24, 360]}, "iscrowd": 1}
    data = run({"a.jpg": None, "all.json": coco(ring, supercategory=group)})
    assert areas(data) == [objects] and data.annotations[0].crowd.sum() == 24 - sum(objects)


def test_a_long_polygon_is_drawn_and_a_scribble_refused(run):
    circle = (7 * np.exp(2j * np.pi * np.linspace(0, 1, 30_000)) + 8 + 8j).view(float).round(3).tolist()
    assert areas(run({"a.jpg": None, "all.json": coco({"segmentation": [circle]})})) == [[pytest.approx(154, abs=4)]]
    with pytest.raises(CompogenError, match="polygon of 300,000 points"):
        run({"all.json": coco({"segmentation": [[0, 0, 24, 16] * 150_000]})})


def test_many_annotations_are_never_held_as_pixels(run):
    boxes = ({"bbox": [n, n, 9, 9]} for n in range(200))
    files = {"a.jpg": Image.new("RGB", (1000, 600)), "all.json": coco(*boxes, size=(600, 1000))}
    tracemalloc.start()
    preview_sheet(data := run(files))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert data.annotations.counts.tolist() == [200] and peak < 200 * 600 * 1000 / 3


@pytest.mark.parametrize("point", ["<x{n}>{x}</x{n}><y{n}>{y}</y{n}>", "<pt><x>{x}</x><y>{y}</y></pt>"])
def test_voc_polygons_are_outlines(run, point):
    points = "".join(point.format(n=n, x=x, y=y) for n, (x, y) in enumerate(PAIRS, start=1))
    data = run({"a.jpg": None, "a.xml": XML.replace(BOX, f"{BOX}<polygon>{points}</polygon>")})
    assert areas(data) == [[48]] and not data.annotations[0].boxed


@pytest.mark.parametrize(("task", "mask"), [("Segmentation", MASK), ("Main", MASK.point(lambda one: 255 * bool(one)))])
def test_voc_sub_folders_keep_their_masks_and_split(run, task, mask):
    files = each("mon/a mon/b fri/a", ("JPEGImages/{}.jpg", None), ("SegmentationObject/{}.png", mask))
    data = run(files | {f"ImageSets/{task}/train.txt": "mon/a\nmon\\b.jpg", f"ImageSets/{task}/val.txt": "fri/a"})
    assert sources(data, "id") == ["JPEGImages/fri/a.jpg"] and areas(data) == [[136]] * 3


SQUARE = {"shapes": [{"label": "cat", "points": PAIRS}]}


@pytest.mark.parametrize(
    "files",
    [
        {"a.xml": XML.replace("<size>", "<filename>a.png</filename><size>")},
        {"a.png.xml": XML},
        {"a.json": SQUARE | {"imagePath": "a.png"}},
    ],
)
def test_an_annotation_goes_to_the_one_image_that_it_names(run, capsys, files):
    assert run({"a.jpg": None, "a.png": None} | files).sources == ["a.png"]
    assert "Left out 1 image with no" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("folder", "files"),
    [
        ("images", {"boxes/a.xml": XML}),
        ("images", {"labels/a.txt": LINE}),
        ("images", {"annotations/trimaps/a.png": MASK}),
        ("JPEGImages", {"SegmentationObject/a.png": MASK}),
    ],
)
def test_an_annotation_that_fits_two_images_is_refused(run, folder, files):
    with pytest.raises(CompogenError, match=r"fits both .*a\.jpg and .*a\.png"):
        run({f"{folder}/a.jpg": None, f"{folder}/a.png": None} | files)


@pytest.mark.parametrize(
    ("name", "header", "line"),
    [
        ("metadata.csv", "file_name,label\n", "{}.jpg,{}\n"),
        ("metadata.jsonl", "", '{{"file_name":"{}.jpg","label":"{}"}}\n'),
    ],
)
def test_the_hubs_metadata_gives_labels_and_its_folders_the_split(run, name, header, line):
    files = each("train/0 train/1 train/2 train/3 test/0 test/1", ("{}.jpg", None))
    for split, labels in ("train", "fox owl fox owl"), ("test", "owl fox"):
        files[f"{split}/{name}"] = header + "".join(line.format(*row) for row in enumerate(labels.split()))
    data = run(files)
    assert data.labels.object_names == ("fox", "owl") and sources(data, "id") == ["test/0.jpg", "test/1.jpg"]
    assert data.labels.objects[:, 0].tolist() == [1, 0, 0, 1, 0, 1]


@pytest.mark.parametrize(("ground", "thing"), [(0, 255), (1, 0)])
def test_davis_masks_in_black_and_white_with_a_palette(run, ground, thing):
    mask = Image.fromarray(np.where(np.array(MASK), thing, ground).astype(np.uint8))
    mask.putpalette([255 * (index == thing) for index in range(256) for _ in "rgb"])
    data = run(each("00000 00001", ("JPEGImages/dog/{}.jpg", None), ("Annotations/dog/{}.png", mask)))
    assert areas(data) == [[136], [136]] and not data.annotations[0].void.any()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_names_in_latin_1_are_read_as_such(run):
    data = run(each("a b", (os.fsdecode(b"caf\xe9/{}.jpg"), None), (os.fsdecode(b"caf\xe8/{}.jpg"), None)))
    assert data.labels.object_names == ("cafè", "café") and data.sources[-1] == "café/b.jpg"
    assert run({"labels.csv": "filename\ncafé/a.jpg\n"}).sources == ["café/a.jpg"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such long paths")
def test_folders_nest_deeper_than_python_recurses(run, tmp_path, save_photo):
    folders = [tmp_path / "in" / ("d/" * depth) for depth in range(1101)]
    for folder in folders:
        folder.mkdir()
    file = save_photo(folders[-1] / "a.jpg")
    try:
        assert run({}).sources == ["d/" * 1100 + "a.jpg"]
    finally:  # pytest could not remove them
        file.unlink()
        for folder in reversed(folders):
            folder.rmdir()
