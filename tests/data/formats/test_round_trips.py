"""One set of annotations, written in each format, reads back the same."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from compogen.data import import_dataset, summarise

quick = settings(max_examples=8, derandomize=True, deadline=None, database=None)
WIDTH, HEIGHT = 24, 16
NAMES = ["traffic light", "007", "猫 & <co>"]


def spans(length):
    return st.lists(st.integers(0, length), min_size=2, max_size=2, unique=True).map(sorted)


# For each of three pictures: its objects' classes, left and right, and top and bottom.
things = st.tuples(st.integers(0, len(NAMES) - 1), spans(WIDTH), spans(HEIGHT))
scenes = st.tuples(*(st.lists(things, min_size=fewest, max_size=3, unique_by=str) for fewest in (1, 0, 0)))


def corners(across, down):
    """An L, which differs from its box."""
    (left, right), (top, bottom) = across, down
    x, y = (left + right + 1) // 2, (top + bottom) // 2
    return [(left, top), (x, top), (x, y), (right, y), (right, bottom), (left, bottom)]


def drawn(across, down, outlined):
    mask, (x, y) = np.zeros((HEIGHT, WIDTH), dtype=bool), corners(across, down)[2]
    mask[slice(*down), slice(*across)] = True
    mask[:y, x:] &= not outlined
    return mask


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def write_coco(root, scenes, outlined):
    annotations = [
        {"image_id": number, "category_id": 7 * kind, "bbox": [x[0], y[0], x[1] - x[0], y[1] - y[0]]}
        | {"segmentation": [np.ravel(corners(x, y)).tolist()] * outlined}
        for number, scene in enumerate(scenes)
        for kind, x, y in scene
    ]
    content = {
        "images": [{"id": n, "file_name": f"{n}.jpg", "width": WIDTH, "height": HEIGHT} for n in range(len(scenes))],
        "categories": [{"id": 7 * kind, "name": name} for kind, name in enumerate(NAMES)],
    }
    put(root / "result.json", json.dumps(content | {"annotations": annotations}))
    return "images"


def write_voc(root, scenes, outlined):
    for number, scene in enumerate(scenes):
        objects = "".join(
            f"<object><name><![CDATA[{NAMES[kind]}]]></name><part><name>head</name><bndbox><xmin>1</xmin></bndbox>"
            f"</part><bndbox><xmin>{x[0] + 1}</xmin><ymin>{y[0] + 1}</ymin><xmax>{x[1]}</xmax><ymax>{y[1]}.0</ymax>"
            "</bndbox></object>"
            for kind, x, y in scene
        )
        size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
        put(root / f"Annotations/{number}.xml", f"<annotation>{size}{objects}</annotation>")
    return "JPEGImages"


def write_lines(folder, scenes, outlined):
    for number, scene in filter(lambda pair: pair[1], enumerate(scenes)):
        lines = []
        for kind, x, y in scene:
            points = corners(x, y) if outlined else [(sum(x) / 2, sum(y) / 2), (x[1] - x[0], y[1] - y[0])]
            lines.append(f"{kind} " + " ".join(f"{value:.6f}" for value in np.divide(points, (WIDTH, HEIGHT)).ravel()))
        put(folder / f"{number}.txt", "\n".join(lines))


def write_yolo(root, scenes, outlined):
    write_lines(root / "train/labels", scenes, outlined)
    put(root / "data.yaml", "train: ../train/images\nnames:\n" + "".join(f"  {n}: {x}\n" for n, x in enumerate(NAMES)))
    return "train/images"


def write_darknet(root, scenes, outlined):
    write_lines(root / "obj", scenes, outlined)
    put(root / "obj.names", "\r\n".join(NAMES))
    put(root / "obj.data", "classes = 3\ntrain = data/list.txt\nnames = data/obj.names")
    put(root / "list.txt", "\n".join(f"C:\\darknet\\data\\obj\\{number}.jpg" for number in range(len(scenes))))
    return "obj"


def write_labelme(root, scenes, outlined):
    for number, scene in enumerate(scenes):
        shapes = [
            {"label": NAMES[kind], "shape_type": "polygon" if outlined else "rectangle", "group_id": None}
            | {"points": corners(x, y) if outlined else [(x[1], y[0]), (x[0], y[1])]}
            for kind, x, y in scene
        ]
        sheet = {"shapes": shapes, "imagePath": f"..\\fotos\\{number}.jpg", "imageWidth": WIDTH, "imageHeight": HEIGHT}
        put(root / f"work/sheet{number}.json", json.dumps(sheet))
    return "fotos"


WRITERS = write_coco, write_yolo, write_darknet, write_labelme


@pytest.mark.parametrize(
    ("write", "outlined"), [(write_voc, False), *((write, outlined) for write in WRITERS for outlined in (False, True))]
)
@quick
@given(scenes, st.sampled_from([1, 6]))
def test_annotations_read_back_the_same(tmp_path_factory, save_photo, write, outlined, scenes, orientation):
    root = tmp_path_factory.mktemp("set") / "in"
    folder = write(root, scenes, outlined)
    for number in range(len(scenes)):
        save_photo(root / folder / f"{number}.jpg", orientation=orientation)
    data = import_dataset(root, root.parent / "out", drawn_on="stored")
    assert (data.masks is not None, summarise(data)["objects"]) == (outlined, sum(map(len, scenes)))
    for scene, annotation in zip(scenes, data.annotations, strict=True):
        masks = [np.rot90(drawn(x, y, outlined), -(orientation == 6)) for _, x, y in scene]
        assert annotation.classes == tuple(NAMES[kind] for kind, *_ in scene)
        assert annotation.instances.tolist() == [mask.tolist() for mask in masks]
        assert annotation.boxed == (() if outlined else tuple(range(len(scene))))


@quick
@given(scenes, st.sampled_from(["P", "RGB"]))
def test_voc_masks_read_back_the_same(tmp_path_factory, save_photo, scenes, mode):
    root = tmp_path_factory.mktemp("set") / "in"
    put(root / "labelmap.txt", "# a comment\n" + "".join(f"{x}:{n},0,{n}::\n" for n, x in enumerate(["", *NAMES])))
    palette, painted = [part for index in range(255) for part in (index, 0, index)] + [224, 224, 192], []
    for number, scene in enumerate(scenes):
        instances, classes = np.zeros((2, HEIGHT, WIDTH), dtype=np.uint8)
        for place, (kind, x, y) in enumerate(scene):
            instances[drawn(x, y, True)], classes[drawn(x, y, True)] = 2 * place + 1, kind + 1
        instances[8], classes[:, 8] = 255, 255
        painted.append((instances, classes))
        save_photo(root / f"JPEGImages/{number}.jpg")
        for folder, values in {"SegmentationObject": instances, "SegmentationClass": classes}.items():
            (root / folder).mkdir(exist_ok=True)
            (mask := Image.fromarray(values)).putpalette(palette)
            mask.convert(mode).save(root / folder / f"{number}.png")
    data = import_dataset(root, root.parent / "out")
    for (instances, classes), annotation in zip(painted, data.annotations, strict=True):
        void = (instances == 255) | (classes == 255)
        masks = [(instances == value) & ~void for value in np.setdiff1d(instances[~void], 0)]
        masks = masks if mode == "P" else masks[::-1]  # colours have no order to keep
        assert np.array_equal(annotation.void, void) and annotation.instances.tolist() == [m.tolist() for m in masks]
        assert annotation.classes == tuple(NAMES[classes[mask][0] - 1] for mask in masks)
