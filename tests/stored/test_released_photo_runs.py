"""Datasets, runs and audits of photographs and real video, as release 975d2ea stored them.

If one of these fails, mend the code: never the archive.
"""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import compogen
from compogen.cli.main import main
from compogen.data import Dataset
from compogen.data.video.streams import open_video
from compogen.interfaces.forecasts import TrackTable
from tests.stored import photo_cases as cases
from tests.stored.comparing import assert_same_arrays, losses, rows, weights

TOLERANCE = 0.02  # features are rounded to half precision, and some processors embed in bfloat16

pytestmark = pytest.mark.usefixtures("blank_figures")
TRACKED = "tracked-dynamics"  # its tracks are those of today's tracker
every_run = pytest.mark.parametrize("name", [name for name in cases.RUNS if name != TRACKED])


@pytest.fixture
def root(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name("format2") / "release.tar.xz", tmp_path / "root", filter="data")
    cases.use_hub(tmp_path / "root", monkeypatch.setattr)
    return tmp_path / "root"


def values(found):
    return {(row["method"], row["split"], row["metric"]): row["value"] for row in found}


@pytest.mark.parametrize("name", ["masks", "boxes", "footage"])
def test_a_stored_dataset_opens_whole(name, root):
    assert cases.described(Dataset(root / "data" / name)) == json.loads((root / f"expected/{name}.json").read_text())
    assert compogen.verify(root / "data" / name).checked


@every_run
def test_a_stored_run_gives_the_same_answers(name, root):
    assert_same_arrays(cases.outputs(name, root, root / "runs" / name), root / f"expected/{name}.npz", TOLERANCE)


def test_a_stored_run_on_video_gives_the_same_codes_and_from_the_same_tracks_the_same_forecast(root):
    run = root / "runs" / TRACKED
    found, model = cases.outputs(TRACKED, root, run), compogen.load(run, device="cpu")
    with np.load(root / f"expected/{TRACKED}.npz") as recorded:
        for name in "train:latents", "train:latent_rollout":
            np.testing.assert_allclose(found[name], recorded[name], atol=TOLERANCE)
        frames, boxes = recorded["train:tracks/frames"], 100 * recorded["train:tracks/boxes"]
        numbers, order = 1 + np.cumsum(np.diff(frames, prepend=-1) <= 0), frames.argsort(kind="stable")
        columns = frames[order], numbers[order], numbers[order], boxes[order]
        tracks = TrackTable(open_video(root / "clip").size, len(found["train:latents"]), *columns)
        ahead = model.ahead(tracks)[tracks.rows(tracks.length - 1)].reshape(-1, 4)
        np.testing.assert_allclose(ahead / 100, recorded["train:rollout/boxes"], atol=1e-3)
    assert len(found["train:rollout/boxes"])


@pytest.mark.parametrize("name", [*cases.RUNS, *cases.AUDITS])
def test_a_stored_run_is_verified_and_reported(name, root):
    run = root / "runs" / name
    recorded = rows(run)
    assert run / "results.json" in compogen.verify(run).checked
    page = compogen.make_report(run).read_text("utf-8")
    first = recorded[0]["value"]
    assert any(shown in page for shown in (f"{first:.3f}", f"{first:.2f}", f"{first:.1%}"))
    assert rows(run) == recorded and not compogen.verify(run).unchecked


@pytest.mark.parametrize("name", [name for name in cases.RUNS if name != "probe-of-vit"])
def test_a_stored_run_is_scored_as_it_was(name, root):
    run = root / "runs" / name
    recorded, before = values(rows(run)), weights(run)
    shutil.rmtree(run / "latents", ignore_errors=True)
    now = values(compogen.evaluate(run, device="cpu"))
    assert recorded.keys() <= now.keys()
    recorded = {key: value for key, value in recorded.items() if name != TRACKED or key[2].startswith("hits")}
    assert recorded and {key: now[key] for key in recorded} == pytest.approx(recorded, rel=TOLERANCE, abs=TOLERANCE)
    assert weights(run) == before


def test_an_interrupted_run_ends_as_an_unbroken_one(root):
    name, run = "dinosaur", root / "interrupted/dinosaur"
    begun = losses(run)
    cases.learn(name, root, run, compogen.train)
    assert begun and begun.items() < losses(run).items()  # a run that began again would lack the line of the stop
    assert_same_arrays(cases.outputs(name, root, run), root / f"expected/{name}.npz", TOLERANCE)


def test_a_run_that_stopped_before_its_replay_is_replayed(root):
    run = root / "interrupted/photo"
    trained = weights(run)
    compogen.replay_run(run, device="cpu")
    assert trained.items() < weights(run).items()
    with np.load(root / "expected/photo.npz") as recorded:
        assert cases.outputs("photo", root, run)["replay:names"].tolist() == recorded["replay:names"].tolist()


@pytest.mark.parametrize("name", ["photo", "probe", "dinosaur", "audit", "repair"])
def test_a_stored_run_gives_replayed_images(name, root):
    main(["data", "replay", str(root / "runs" / name), "--out", str(root / "out"), "--size=4", "--train-images=4"])
    table = list(csv.DictReader((root / "out/labels.csv").read_text().splitlines()))
    assert sorted(row["object1"] for row in table) == ["blue", "blue", "red", "red"]
    for row in table:
        with Image.open(root / "out" / row["filename"]) as image, Image.open(root / "out" / row["mask"]) as mask:
            assert image.size == mask.size and 0 < np.count_nonzero(mask) < np.prod(mask.size)
