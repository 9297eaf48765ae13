from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image

import compogen
from compogen.cli.main import main
from compogen.compositing.scenes import Compositor
from compogen.data import import_dataset
from compogen.interfaces.pictures import Examples
from compogen.runs.segmentation_config import SegmentationConfig
from compogen.runs.settings import flatten, override
from compogen.segmentation.encoder import SceneEncoder
from compogen.support.registry import load_code
from tests.auditing.context.conftest import Palette

EXAMPLE = Path(__file__).parents[2] / "examples" / "your_own_segmenter.py"
NAME = "my.plain-ground"


@pytest.fixture(scope="module")
def data(snapshots, tmp_path_factory):
    load_code(EXAMPLE)
    return import_dataset(snapshots, tmp_path_factory.mktemp("own") / "data")


def registered(find):
    compogen.register_segmenter("test.own")(lambda: find)
    return "test.own"


def test_the_example_serves_segment(snapshots, small_photo, tmp_path):
    assert len(EXAMPLE.read_text().splitlines()) < 50
    own = ["--code", str(EXAMPLE), "--segmenter", NAME, "--backbone", small_photo["backbone"]]
    main(["segment", str(snapshots / "3.png"), "--out", str(tmp_path / "out"), *own])
    assert np.array_equal(Image.open(tmp_path / "out" / "3.png"), Image.open(snapshots / "mask3.png"))


def test_the_example_serves_learn_and_data_replay_makes_that_runs_scenes(data, small_photo, tmp_path, no_report):
    settings = small_photo | {"segmenter": NAME, "replay.relight": 1, "train_images": 11}
    rows = compogen.learn(data, tmp_path / "run", seed=3, settings=settings)
    assert {row["value"] for row in rows if (row["method"], row["metric"]) == ("encoder", "mbo")} == {1}

    made = compogen.load(tmp_path / "run").replayed_scenes(Examples.for_fitting(data, 11)[0], 100)
    replayed = compogen.ReplayedPictures(tmp_path / "run", np.array)
    assert len(made) == len(replayed) == 11
    assert all(np.array_equal(scene, replayed[number][0]) for number, (*_, scene) in enumerate(made))


def test_the_example_serves_audit_and_repair(data, small_photo, tmp_path):
    model, settings = Palette(on_object=10, on_ground=10), small_photo | {"segmenter": NAME, "size": 32}
    model.classes = "red", "blue"
    settings |= {"normalisation": "none", "channels": "rgb", "crop": 0}
    (audit,) = compogen.audit(model, data, tmp_path / "audit", settings=settings)
    assert audit.gap.value > 0.9
    settings |= {"scenes": 32, "baselines": False, "train_images": 12}
    with mock.patch.object(Compositor, "__call__", autospec=True, side_effect=Compositor.__call__) as pasted:
        done = compogen.repair(model, data, tmp_path / "repair", seed=3, settings=settings)
        made = {call.args[1] for call in pasted.mock_calls if call.args[1].kind == "varied"}
        pasted.reset_mock()
        assert len(list(compogen.ReplayedPictures(tmp_path / "repair", size=32))) == 32
    assert {call.args[1] for call in pasted.mock_calls} == made
    assert done.score("test", "accuracy/worst-group", "repaired").value == 1


def test_the_smaller_of_overlapping_masks_is_in_front_and_slots_bound_their_number(small_photo):
    masks = np.zeros((3, 40, 40), dtype=bool)
    masks[0, 5:35, 5:35] = masks[1, 10:20, 10:20] = masks[2, :3] = True
    name, image = registered(lambda _: (masks, [0.9, 0.6, 0.3])), np.random.default_rng(0).random((40, 40, 3))
    (found,) = compogen.segment(image, segmenter=name, slots=3, backbone=small_photo["backbone"])
    assert np.array_equal(found.mask, masks[:2].sum(axis=0))


@pytest.mark.parametrize(
    ("find", "cause"),
    [
        (lambda _: 1 / 0, "ZeroDivisionError"),
        (lambda _: (np.ones((8, 8)), [1]), r"masks \[8, 8\] and confidences \[1\]"),
        (lambda _: (np.full((1, 8, 8), 255), [1]), "outside 0 to 1"),
    ],
)
def test_a_segmenters_mistake_is_named(snapshots, small_photo, find, cause):
    with pytest.raises(compogen.CompogenError, match=cause):
        compogen.segment(snapshots / "0.png", segmenter=registered(find), backbone=small_photo["backbone"])


def test_a_segmenter_without_a_fingerprint_is_never_served_an_earlier_ones_masks(snapshots, small_photo):
    for side in (4, 6):
        name = registered(lambda _, side=side: ([np.pad(np.ones((side, side)), (0, 8 - side))], [1]))
        config = override(SegmentationConfig(segmenter=name), small_photo)
        found = SceneEncoder.of(config, torch.device("cpu")).remembering()(Image.open(snapshots / "0.png"), False)
        assert found.labels.float().mean() == pytest.approx(side**2 / 64, abs=0.03)


def test_every_setting_is_in_the_key_of_cached_masks(small_photo):
    config, image = override(SegmentationConfig(), small_photo), Image.new("RGB", (8, 8))
    encoder = SceneEncoder.of(config, torch.device("cpu"))
    numbers = {name: value for name, value in flatten(config.model_dump()).items() if isinstance(value, int | float)}
    numbers = {name: value for name, value in numbers.items() if not name.startswith("proposals.")}  # see test_replay
    changed = [
        override(config, {name: 4 if name == "search.cell" else _other(value)}) for name, value in numbers.items()
    ]
    keys = {SceneEncoder(encoder.backbone, one, encoder.segmenter).masks_key(image, True) for one in (config, *changed)}
    assert len(keys) == len(numbers) + 1 > 30


def _other(value):
    return value + 1 if isinstance(value, int) else value + 0.01
