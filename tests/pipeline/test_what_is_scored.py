"""Scores are of new images, of whole images, of a finished model and of undamaged data."""

import csv
import json

import numpy as np
import pytest
import torch
import yaml
from PIL import Image

import compogen
from compogen.data import import_dataset
from compogen.pipeline import stages
from compogen.pipeline.predicting import predict_files
from compogen.runs.folder import Run
from compogen.support.errors import CompogenError

pytestmark = pytest.mark.usefixtures("no_report")


def folders(root, test):
    for split, seeds in {"train": range(8), "val": range(20, 24), "test": test}.items():
        for seed in seeds:
            (folder := root / "in" / split / "ab"[seed % 2]).mkdir(parents=True, exist_ok=True)
            pixels = np.random.default_rng(seed).integers(0, 256, (16, 16, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(folder / f"{seed}.png")
    return import_dataset(root / "in", root / "data")


def classifier():
    return torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(3, 2))


def left_out(run):
    with (run / "twins.csv").open() as file:
        return [(row["filename"], row["twin_in_train"]) for row in csv.DictReader(file)]


def test_learn_and_the_audits_score_only_the_new_test_images(tmp_path, tiny):
    data = folders(tmp_path, test=[0, 1, 10, 11, 12])
    compogen.train("layered", data, tmp_path / "run", steps=1, settings=tiny)
    compogen.evaluate(tmp_path / "run")
    compogen.audit(torch.nn.Flatten(), data, tmp_path / "encoder", role="encoder", settings={"steps": 2})
    lines = (f"{name},{name.split('/')[1]}\n" for name in data.sources)
    (tmp_path / "predictions.csv").write_text("filename,prediction\n" + "".join(lines))
    compogen.audit(tmp_path / "predictions.csv", data, tmp_path / "classifier")
    for run in (tmp_path / name for name in ("run", "encoder", "classifier")):
        assert {row["n"] for row in Run(run).results() if (row["split"], row["metric"]) == ("test", "accuracy")} == {3}
        assert left_out(run) == [("test/a/0.png", "train/a/0.png"), ("test/b/1.png", "train/b/1.png")]


def test_a_test_set_that_copies_train_gives_no_score(tmp_path, tiny):
    data = folders(tmp_path, test=range(8))
    compogen.train("layered", data, tmp_path / "run", steps=1, settings=tiny)
    assert compogen.evaluate(tmp_path / "run") == [] and len(left_out(tmp_path / "run")) == 8
    assert "Every test image has a twin" in json.loads((tmp_path / "run/exhibits.json").read_text())["warnings"][0]
    for command in compogen.audit, compogen.repair:
        with pytest.raises(CompogenError, match=r"Every test image has a twin.*test/b/7.png is a twin of train/b/7"):
            command(classifier(), data, tmp_path / "audit")


def test_damaged_data_is_refused_before_a_run_is_begun(tmp_path):
    data = folders(tmp_path, test=[10, 11])
    np.load(data.path / "frames.npy", "r+")[0, 0, 0, 0] ^= 1
    out = tmp_path / "run"
    for command in (
        lambda: compogen.learn(data, out),
        lambda: compogen.audit(classifier(), data, out),
        lambda: compogen.repair(classifier(), data, out),
        lambda: compogen.audit_encoder(torch.nn.Flatten(), data),
        lambda: compogen.ReplayedPictures(data),
    ):
        with pytest.raises(CompogenError, match="is damaged: its arrays have changed"):
            command()
    assert not out.exists()


def test_a_run_that_stopped_before_its_replay_is_refused_until_it_is_finished(tmp_path, tiny, monkeypatch):
    data, run, fit = folders(tmp_path, test=[10, 11]), tmp_path / "run", stages.fit

    def stopping(job, stage):
        if stage == "replay":
            raise KeyboardInterrupt
        fit(job, stage)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(stages, "fit", stopping)
        compogen.learn(data, run, preset="layered", steps=1, settings=tiny)
    uses = (
        lambda: compogen.load(run),
        lambda: compogen.evaluate(run),
        lambda: compogen.export(run, tmp_path / "slots"),
        lambda: list(predict_files(run, [tmp_path / "in/test"], None, False, "cpu")),
    )
    for use in uses:
        with pytest.raises(CompogenError, match="has not finished its replay stage"):
            use()
    assert compogen.load(run, stage="train").has_masks
    compogen.replay_run(run)
    assert len(uses[-1]()) == 2


def test_coco_is_scored_whole_unless_spot_is_asked_for_or_a_release_began_the_run(tmp_path, tiny, wide_coco):
    data, run = import_dataset(wide_coco, tmp_path / "data", resolution=16), tmp_path / "run"
    compogen.train("layered", data, run, steps=1, settings=tiny)

    def blocks(**options):
        rows = compogen.evaluate(run, **options)
        return next(
            (row["protocol"], row["value"]) for row in rows if row["method"] == "blocks" and "mbo" in row.values()
        )

    whole, spot = blocks(), blocks(protocol="spot")
    assert (whole[0], spot[0]) == ("whole", "spot") and whole[1] != spot[1]
    stored = yaml.safe_load((run / "config.yaml").read_text())
    stored["data"]["properties"]["protocol"] = "spot"
    (run / "config.yaml").write_text(yaml.safe_dump(stored))
    assert blocks() == spot


@pytest.fixture
def wide_coco(tmp_path):
    """Wide images with three objects, of which two lie outside the central square."""
    (folder := tmp_path / "coco").mkdir()
    images, annotations = [], []
    for number in range(7):
        pixels = np.random.default_rng(number).integers(0, 256, (40, 120, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / f"{number}.png")
        images.append({"id": number, "file_name": f"{number}.png", "width": 120, "height": 40})
        for x in 5, 50, 95:
            outline = [[x, 10, x + 20, 10, x + 20, 30, x, 30]]
            annotations.append({"id": len(annotations), "image_id": number, "category_id": 1, "segmentation": outline})
    content = {"images": images, "annotations": annotations, "categories": [{"id": 1, "name": "box"}]}
    (folder / "annotations.json").write_text(json.dumps(content))
    return folder
