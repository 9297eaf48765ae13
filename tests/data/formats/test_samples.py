"""Real subsets, which are not part of the repository. The files beside this one test the same on generated input."""

from pathlib import Path

import numpy as np
import pytest

from compogen.data import import_dataset, summarise
from compogen.data.store.annotations import boxes

SAMPLES = Path(__file__).parents[4] / "shared/samples"


@pytest.mark.parametrize(
    ("name", "splits", "objects"),
    [
        ("photos/coco", [203, 21, 160, 0], 1996 + 1454 - 25 - 11),
        ("photos/pets", [152, 19, 29, 0], 200),
        ("photos/waterbirds", [1200, 240, 400, 400], 2240),
        ("photos/actions", [724, 76, 327, 0], 1127),
        ("cases/void-outline", [9, 1, 2, 0], 24),
        ("cases/turned-photo", [9, 1, 2, 0], 24),
        ("cases/one-broken", [8, 1, 2, 0], 0),
        ("annotations/yolov8", [12, 4, 4, 0], 45),
        ("annotations/voc-segmentation", [1, 1, 1, 0], 3 + 6 + 3),
        ("annotations/clevr", [8, 1, 1, 0], 70),
    ],
)
def test_a_sample_imports_as_it_lies(tmp_path, name, splits, objects):
    if not (SAMPLES / name).exists():
        pytest.skip("the samples are not here")
    summary = summarise(import_dataset(SAMPLES / name, tmp_path / "out", skip_unreadable="broken" in name))
    assert (list(summary["splits"].values()), summary["objects"]) == (splits, objects)


@pytest.mark.skipif(not SAMPLES.exists(), reason="the samples are not here")
def test_four_layouts_hold_the_same_boxes(tmp_path):
    found = {}
    for name in ("voc", "coco", "labelme", "darknet"):
        data = import_dataset(SAMPLES / "annotations" / name, tmp_path / name)
        found[name] = sorted(
            (Path(source).name, kind, box)
            for source, truth in zip(data.sources, data.annotations, strict=True)
            for kind, box in zip(truth.classes, boxes(truth.instances).tolist(), strict=True)
        )
        assert (len(data), len(found[name])) == (12, 30)
    assert found["coco"] == found["labelme"] == found["darknet"]
    # These were converted from VOC as if it counted from 0.
    assert [(*names, np.add(box, [1, 1, 0, 0]).tolist()) for *names, box in found["voc"]] == found["coco"]


@pytest.mark.skipif(not SAMPLES.exists(), reason="the samples are not here")
@pytest.mark.parametrize(
    ("name", "count", "areas"),
    [("holes-as-crowds", 12, [588, 1184]), ("flat-polygons", 10, [588, 972]), ("voc-polygons", 10, [972, 588])],
)
def test_reported_outlines_have_their_areas(tmp_path, name, count, areas):
    data = import_dataset(SAMPLES / "reported" / name / "in", tmp_path / "out")
    assert [one.instances.sum(axis=(1, 2)).tolist() for one in data.annotations] == [areas] * count
