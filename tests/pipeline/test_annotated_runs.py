"""Runs on data that has boxes, or masks and no labels."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

import compogen
from compogen.data import import_dataset
from compogen.pipeline.predicting import predict_files
from compogen.pipeline.stages import configure


def scores(run):
    rows = json.loads((run / "results.json").read_text())["rows"]
    return {(row["method"], row["metric"]): row["value"] for row in rows if "protocol" in row}


@pytest.mark.parametrize("preset", ["photo", "layered"])
@pytest.mark.usefixtures("blank_figures")
def test_boxes_alone_are_scored_beside_baselines(snapshots, small_photo, tiny, tmp_path, preset):
    (tmp_path / "in").mkdir()
    for number in range(12):
        shutil.copy(snapshots / f"{number}.png", tmp_path / "in")
        (tmp_path / f"in/{number}.txt").write_text("0 0.5 0.5 0.9 0.9\n1 0.1 0.1 0.02 0.02")
    data, run = import_dataset(tmp_path / "in", tmp_path / "data", resolution=16), tmp_path / "run"
    compogen.train(preset, data, run, steps=1, settings=small_photo if preset == "photo" else tiny)
    compogen.evaluate(run)
    found = scores(run)
    assert {metric for _, metric in found} == {"corloc", "recall"} and ("encoder", "recall") in found
    assert (found["full-box", "corloc"], found["full-box", "recall"], found["blocks", "recall"]) == (1, 0.5, 0)
    assert (("k-means", "corloc") in found) == (preset == "photo")


def with_masks(folder, objects):
    mask = np.repeat(np.arange(16, dtype=np.uint8)[None], 16, axis=0)
    Image.fromarray(mask * (mask <= objects)).save(folder / "mask.png")
    for number in range(8):
        Image.new("I;16", (16, 16), 500 * number).save(folder / f"{number}.png")
    (folder / "labels.csv").write_text("filename,mask\n" + "".join(f"{number}.png,mask.png\n" for number in range(8)))
    return import_dataset(folder, folder / "data")


@pytest.mark.parametrize(("settings", "warns"), [({}, True), ({"slots": 10}, True), ({"slots": 11}, False)])
def test_too_few_slots_for_the_masks_are_allowed_with_a_warning(tmp_path, capsys, settings, warns):
    configure(None, with_masks(tmp_path, 10), 0, None, settings)
    assert ("up to 10. Some must share a slot. Try --slots 11." in capsys.readouterr().err) == warns


@pytest.mark.usefixtures("no_report")
def test_one_object_is_scored_and_a_dark_picture_is_predicted_as_it_was_imported(tmp_path, tiny):
    data, run = with_masks(tmp_path, 1), tmp_path / "run"
    compogen.train("layered", data, run, steps=1, settings=tiny)
    compogen.evaluate(run)
    assert {("encoder", "mbo"), ("encoder", "miou"), ("blocks", "mbo")} <= scores(run).keys()
    ((_, found),) = predict_files(run, [tmp_path / "1.png"], None, False, "cpu")
    assert np.array_equal(found._picture, data.frames[1]) and data.frames[1].max() == 31
