import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pycocotools import mask as coco

from compogen.data import import_dataset, summarise
from compogen.data.store.annotations import Annotation, PackedAnnotation, to_runs
from compogen.support.errors import CompogenError

quick = settings(max_examples=50, derandomize=True, deadline=None, database=None)


def box(top, left, bottom, right):
    mask = np.zeros((16, 24), dtype=bool)
    mask[top:bottom, left:right] = True
    return mask


FIRST, SECOND, CROWD = box(2, 2, 10, 10), box(6, 6, 14, 20), box(0, 20, 4, 24)
PACKED = coco.encode(np.asfortranarray(SECOND, dtype=np.uint8))["counts"].decode()


def content(names):
    shapes = [
        {"category_id": 1, "segmentation": [[2, 2, 10, 2, 10, 10, 2, 10], [0, 0, 5, 5]], "bbox": [2, 2, 8, 8]},
        {"category_id": 90, "segmentation": {"size": [16, 24], "counts": PACKED}, "bbox": [6, 6, 14, 8]},
        {"category_id": 1, "segmentation": {"size": [16, 24], "counts": to_runs(CROWD.T)}, "iscrowd": 1},
    ]
    return {
        "images": [{"id": n, "file_name": name, "height": 16, "width": 24} for n, name in enumerate(names)],
        "annotations": [{"image_id": n, **shape} for n in range(len(names) - 1) for shape in shapes],
        "categories": [{"id": 1, "name": "person"}, {"id": 90, "name": "toothbrush"}],
    }


def write(root, save_photo, part="train2017", count=3, change=lambda content: None):
    written = content([save_photo(root / part / f"{n}.jpg").name for n in range(count)])
    change(written)
    (root / "annotations").mkdir(exist_ok=True)
    (file := root / f"annotations/instances_{part}.json").write_text(json.dumps(written))
    return file


def test_polygons_runs_crowds_and_overlaps(tmp_path, save_photo):
    write(tmp_path / "in", save_photo, count=10)
    write(tmp_path / "in", save_photo, "val2017")
    data = import_dataset(tmp_path / "in", tmp_path / "out")
    first, empty = data.annotations[0], data.annotations[-1]
    assert np.array_equal(first.instances, [FIRST, SECOND]) and np.array_equal(first.crowd, CROWD)
    assert first.classes == ("person", "toothbrush") and empty.instances.shape == (0, 16, 24)
    assert [data.sources[row] for row in data.splits["id"]] == [f"val2017/{n}.jpg" for n in range(3)]
    assert [len(part) for part in data.splits.values()] == [9, 1, 3, 0] and data.has_test
    assert (data.labels, data.manifest["properties"], summarise(data)["objects"]) == (
        None,
        {"annotated_classes": ["person", "toothbrush"]},
        22,
    )
    assert data.masks[0, 32, 20] == 1 and data.ignored[0, 12, 60]  # the smaller is in front; the crowd


@pytest.mark.parametrize(("is_annotated", "tested"), [(True, "test2017"), (False, "val2017")])
def test_val_is_the_test_unless_that_is_annotated(tmp_path, save_photo, is_annotated, tested):
    for part in ("train2017", "val2017"):
        write(tmp_path / "in", save_photo, part)
    write(tmp_path / "in", save_photo, "test2017", change=lambda file: is_annotated or file.pop("annotations"))
    data = import_dataset(tmp_path / "in", tmp_path / "out")
    assert {data.sources[row].split("/")[0] for row in data.splits["id"]} == {tested}


def test_an_image_in_two_files_is_only_tested(tmp_path, save_photo):
    write(tmp_path / "in", save_photo, "val")
    write(tmp_path / "in", save_photo, "train", change=lambda file: file["images"][0].update(file_name="val/0.jpg"))
    data = import_dataset(tmp_path / "in", tmp_path / "out")
    assert len(data) == 5 and data.sources.index("val/0.jpg") in data.splits["id"]


@pytest.mark.parametrize(("size", "turns"), [((24, 16), -1), ((16, 24), 0)])
def test_annotations_follow_a_turned_photograph(tmp_path, save_photo, size, turns):
    file = write(tmp_path / "in", save_photo)
    save_photo(tmp_path / "in/train2017/0.jpg", size, orientation=6)
    data = import_dataset(file, tmp_path / "out")
    assert np.array_equal(data.annotations[0].instances[1], np.rot90(SECOND, turns))


def test_what_is_missing_or_doubtful_is_said(tmp_path, save_photo, capsys):
    file = write(tmp_path / "in", save_photo, "val2017", change=lambda file: file["annotations"][1].pop("segmentation"))
    (tmp_path / "in/val2017/1.jpg").unlink()
    save_photo(tmp_path / "in/val2017/0.jpg", orientation=3)
    data = import_dataset(file, tmp_path / "out")
    assert len(data) == 2 and not data.has_test and data.annotations[0].boxed == (1,)
    assert np.array_equal(data.annotations[0].outlined().void, SECOND & ~FIRST)
    said = capsys.readouterr().err
    assert all(part in said for part in ("such as 1.jpg", "a box and no mask", "orientation 3", "goes to train"))


def test_boxes_alone_give_photographs_without_masks(tmp_path, save_photo, capsys):
    write(tmp_path / "in", save_photo, change=lambda file: [one.update(segmentation=[]) for one in file["annotations"]])
    data = import_dataset(tmp_path / "in", tmp_path / "out")
    assert (data.masks, data.annotations[0].boxed, data.manifest["properties"].get("protocol")) == (None, (0, 1), None)
    assert np.array_equal(data.annotations[0].instances, [FIRST, SECOND]) and summarise(data)["objects"] == 4
    assert "boxes alone" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda file: file.pop("images"), r"not a COCO instances file \(images"),
        (lambda file: [one.update(file_name="gone.jpg") for one in file["images"]], "None of the images"),
        (lambda file: file["images"][0].update(width=50), "is 24 x 16, and its annotation is for 50 x 16"),
        (lambda file: file["images"][1].update(id=0), "two images one id"),
        (lambda file: file["annotations"][2]["segmentation"].update(counts=[5]), "image 0: .* do not add up"),
        (lambda file: file["annotations"][1]["segmentation"].update(counts=PACKED * 9), "cannot be drawn"),
    ],
)
def test_a_bad_file_is_named(tmp_path, save_photo, change, message):
    with pytest.raises(CompogenError, match=message):
        import_dataset(write(tmp_path / "in", save_photo, change=change), tmp_path / "out")
    assert not (tmp_path / "out").exists()


@quick
@given(st.data(), st.sampled_from([None, -1, 0, 1.5, 10**30, "a", "\0", [], [1], [[1e9] * 7], [[0]], {}]))
def test_any_wrong_field_is_harmless_or_named(tmp_path_factory, save_photo, data, value):
    def change(file):
        record = file[data.draw(st.sampled_from(sorted(file)))][data.draw(st.integers(0, 1))]
        record[data.draw(st.sampled_from(sorted(record)))] = value

    root = tmp_path_factory.mktemp("coco")
    try:
        dataset = import_dataset(write(root, save_photo, change=change), root / "out")
    except CompogenError as error:
        assert "instances_train2017.json" in str(error)
    else:
        assert all(isinstance(photo, Image.Image) for photo in dataset.photos) and len(dataset) >= 2


@quick
@given(st.integers(0, 10**6), st.integers(0, 3), st.integers(1, 6), st.integers(1, 6), st.floats(0, 1))
def test_annotations_survive_storage(seed, count, height, width, density):
    masks = np.random.default_rng(seed).random((count + 2, height, width)) < density
    stored = PackedAnnotation.of(Annotation(masks[2:], ("猫",) * count, masks[0], masks[1])).encode()
    read = PackedAnnotation.decode(stored, (height, width)).unpacked()
    assert np.array_equal([read.crowd, read.void, *read.instances], masks) and read.classes == ("猫",) * count


def test_cvats_masks_are_objects_and_its_boxes_may_be_turned(tmp_path, save_photo, capsys):
    def change(file):
        file["annotations"][0] |= {"segmentation": [], "bbox": [4, 6, 8, 2]}
        file["annotations"][0]["attributes"] = {"occluded": False, "rotation": 90.0}
        file["annotations"][2]["attributes"] = {"occluded": False}
        file["annotations"][4]["attributes"] = ["red"]
        file["annotations"][5]["attributes"] = {"colour": "red"}

    cvat, other, _ = import_dataset(write(tmp_path, save_photo, change=change), tmp_path / "out").annotations
    assert np.array_equal(cvat.instances, [box(3, 7, 11, 9), SECOND, CROWD]) and not cvat.crowd.any()
    assert np.array_equal(other.crowd, CROWD) and "CVAT marks every mask" in capsys.readouterr().err


def test_label_studios_paths_and_missing_sizes(tmp_path, save_photo):
    names = ["..\\..\\media\\upload\\4\\a.jpg", "images\\1/b.jpg", "x/d.jpg", "y/d.jpg", "/data/upload/1/c.jpg"]
    written = content(names)
    written["images"][-1] |= {"width": None, "height": None}
    for name in "abcd":
        save_photo(tmp_path / f"in/images/{name}.jpg")
    (tmp_path / "in/result.json").write_text(json.dumps(written))
    data = import_dataset(tmp_path / "in", tmp_path / "out")
    assert data.sources == [f"images/{name}.jpg" for name in "abc"] and data.annotations.counts.tolist() == [2, 2, 0]


def test_a_file_of_any_name_in_each_splits_folder(tmp_path, save_photo):
    for split in "train", "validation":
        names = [save_photo(tmp_path / f"in/{split}/data/{number}.jpg").name for number in range(3)]
        (tmp_path / f"in/{split}/labels.json").write_text(json.dumps(content(names)))
    (tmp_path / "in/info.json").write_text("{}")
    data = import_dataset(tmp_path / "in", tmp_path / "out")
    assert data.splits["id"].tolist() == [3, 4, 5] and summarise(data)["objects"] == 8
    assert len(import_dataset((tmp_path / "in/train").rename(tmp_path / "test"), tmp_path / "alone")) == 3


def test_panoptic_segments_are_not_taken_for_empty_pictures(tmp_path, save_photo, capsys):
    file = write(
        tmp_path, save_photo, change=lambda file: file.update(annotations=[{"image_id": 0, "segments_info": []}])
    )
    assert import_dataset(file, tmp_path / "out").annotations is None
    assert "no boxes or outlines" in capsys.readouterr().err
