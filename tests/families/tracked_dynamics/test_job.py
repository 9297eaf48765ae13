"""The whole job on real video. A tracker that knows the squares' colours stands in, so that the answers are known."""

import csv
import json

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from PIL import Image

import compogen
from compogen.cli.main import main
from compogen.data.video.streams import open_video
from compogen.interfaces.forecasts import Detections
from compogen.interfaces.real_videos import MOVE, paired_scenes, rolled_out
from compogen.pipeline.stages import configure
from compogen.report.figures import video_headline
from compogen.runs.report_content import ReportContent
from compogen.runs.settings import override
from compogen.tracking.tracker import TrackedFrame
from tests.families.tracked_dynamics.footage import COLOURS, SIZE, centres, circling, small_settings, write_frames


def by_colour(picture):
    near = np.abs(np.asarray(picture)[:, :, None] - COLOURS).max(axis=3) < 60
    return (near * np.arange(1, 4)).max(axis=2).astype(np.uint8)


def follow(frames, again, encoder, slots, advance, config):
    for picture in frames:
        labels = by_colour(picture)
        numbers = {slot: 10 - slot for slot in (1, 2, 3) if slot in labels}
        yield TrackedFrame(picture, labels, numbers, dict.fromkeys(numbers, 0.9), None, False, 0)


@pytest.fixture(scope="module", autouse=True)
def _known_tracks(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("compogen.families.tracked_dynamics.model.follow", follow)
        patch.setenv("COMPOGEN_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return circling(tmp_path_factory.mktemp("circling"), 80, masks=True)


@pytest.fixture(scope="module")
def learned(data, small_photo, tmp_path_factory):
    run, settings = tmp_path_factory.mktemp("learned") / "run", small_settings(small_photo)
    rows = compogen.learn(data, run, steps=100, settings=settings | {"training.learning_rate": 0.02}, device="cpu")
    return run, {(row["method"], row["metric"]): row for row in rows}


def test_the_dynamics_learn_curves_and_the_baselines_are_right(data, learned):
    run, rows = learned
    errors = [
        rows[one, "position-error/4"]["value"] for one in ("tracked-dynamics", "constant-velocity", "no-dynamics")
    ]
    times = range(80)[-20:][1:-4]
    assert errors[2] == pytest.approx(np.mean([np.linalg.norm(centres(t + 4) - centres(t), axis=1) for t in times]))
    assert errors[0] < 0.7 * errors[1] < errors[2]
    assert rows["constant-velocity", "position-error/4"]["chosen_on"] == "val"
    assert not any("The dynamics" in warning for warning in ReportContent.read(run).warnings)
    assert "own track" in (run / "report.html").read_text() and (run / "figures" / "roll-out.gif").exists()


def test_masks_and_codes_are_scored_beside_baselines(learned):
    rows = learned[1]
    for metric in "video-mbo", "video-fg-ari":
        assert rows["tracked-dynamics", metric]["value"] == pytest.approx(1)
        assert rows["blocks", metric]["value"] < 0.9 and ("unlinked", metric) in rows
    for metric in "separability", "separability/control":
        assert {method for method, one in rows if one == metric} == {
            "cwm",
            "untrained",
            "frozen-features",
            "frozen-mean",
        }
    assert {method for method, one in rows if one == "hits@1/4"} == {"cwm", "untrained", "no-dynamics"}


def test_the_report_starts_by_saying_when_a_baseline_is_not_beaten(data, small_photo, tmp_path, no_report):
    settings = small_settings(small_photo) | {"pairs.scenes": 0, "training.learning_rate": 1e-9}
    compogen.learn(data, tmp_path / "run", steps=1, settings=settings, device="cpu")
    content = ReportContent.read(tmp_path / "run")
    assert any(warning.startswith("The dynamics do not beat constant velocity") for warning in content.warnings)
    assert any(note.startswith("There is no separability") for note in content.notes)


@pytest.mark.parametrize(("own", "answer"), [(0.9, "more separable than"), (0.55, "about as"), (0.2, "less separable")])
def test_the_answer_on_separability_falls_either_way(own, answer):
    values = {"cwm": own, "untrained": 0.5, "frozen-features": 0.5}
    rows = [{"method": "tracked-dynamics", "metric": "video-mbo", "split": "test", "value": 1}]
    for metric in "separability", "separability/control":
        rows += [{"method": one, "metric": metric, "split": "test", "value": values[one], "n": 60} for one in values]
    assert video_headline(rows).count(answer) == 2


def test_a_pair_moves_one_object_and_its_control_shows_none(data, learned):
    model = compogen.load(learned[0], device="cpu")
    clips = model.follow(data, [range(*data.offsets[-2:])])
    asked, moved = model.config.pairs, []
    for scene, control in zip(
        *(paired_scenes(data, clips, asked.scenes, asked.objects, hollow) for hollow in (False, True)), strict=True
    ):
        before, *after = (Detections.of(by_colour(one)).boxes[:, :2] for one in (scene.before, *scene.after))
        distances = np.linalg.norm(np.array(after) - before, axis=2)
        assert_allclose(np.sort(distances), [[0, 0, MOVE * clips[0].tracks.side]] * 3, atol=1.5)
        moved.append(distances.argmax(axis=1).tolist())
        assert not by_colour(control.before).any() and control.before != control.after[0]
    assert moved == [[0, 1, 2]] * 3


def test_a_roll_out_is_made_of_the_objects_own_pixels(data):
    mask = by_colour(data.picture(0))
    boxes = Detections.of(mask).boxes + np.array([(5, -3, 0, 0), (0, 0, 0, 0), (-4, 6, 6, 6)])
    (drawn,) = rolled_out(data.picture(0), mask, boxes[:, None])
    assert_allclose(Detections.of(by_colour(drawn)).boxes, boxes, atol=0.5)


def test_predict_gives_tracks_and_a_roll_out(learned, tmp_path, capsys):
    clip = write_frames(tmp_path / "clip", 9)
    main(["predict", str(learned[0]), str(clip), "--json", "--masks", str(tmp_path / "out")])
    (found,) = json.loads(capsys.readouterr().out)
    assert [(one["number"], one["slot"]) for one in found["tracks"]] == [(7, 3), (8, 2), (9, 1)]
    assert found["tracks"][2]["centres"] == [centres(time)[0].tolist() for time in range(9)]
    assert found["rollout"][2]["frames"] == [9, 10, 11, 12] and np.shape(found["latent_rollout"]) == (4, 1, 4)
    assert np.linalg.norm(found["rollout"][2]["centres"][0] - centres(9)[0]) < 3
    index = list(csv.DictReader((tmp_path / "out" / "index.csv").read_text().splitlines()))
    assert len(index) == 9 and np.asarray(Image.open(tmp_path / "out" / index[0]["mask"])).shape == SIZE
    assert len(list(open_video(tmp_path / "out" / "clip" / "rollout.mp4"))) == 4


def test_a_lone_frame_or_an_empty_scene_is_forecast(learned, tmp_path):
    model, clip = compogen.load(learned[0], device="cpu"), write_frames(tmp_path / "clip", 1)
    assert len(model.predict(clip).rollout) == 3
    Image.new("RGB", (50, 30)).save(clip / "frame0.png")
    found = model.predict(clip)
    assert (found.tracks, found.rollout, len(found.draw())) == ([], [], 4)


def test_a_forecast_does_not_see_later_frames(data, learned):
    model = compogen.load(learned[0], device="cpu")
    whole, start = (clip.tracks for clip in model.follow(data, [range(12), range(6)]))
    torch.testing.assert_close(model.ahead(whole)[: len(start.frames)], model.ahead(start))


def test_cached_tracks_are_those_of_the_runs_own_tracker_settings(data, learned, monkeypatch):
    model, used = compogen.load(learned[0], device="cpu"), []
    monkeypatch.setattr(f"{type(model).__module__}.follow", lambda *given: used.append(given[-1]) or follow(*given))
    model.remember_pictures()
    for patience in (25, 25, 3, 25):
        model.config = override(model.config, {"tracker.patience": patience})
        model.follow(data, [range(1, 4)])
    assert [config.patience for config in used] == [25, 3]


def test_what_cannot_be_learned_is_refused(data, small_photo, tmp_path, monkeypatch):
    settings = small_settings(small_photo)
    with pytest.raises(compogen.CompogenError, match="Training needs a clip of 102 frames"):
        configure(None, data, 0, None, settings | {"horizon": 100})
    with pytest.raises(compogen.CompogenError, match=r"no setting 'window'.*tracked-dynamics.*--preset"):
        configure(None, data, 0, None, {"window": 3})
    monkeypatch.setattr(data, "picture", lambda _: data.photos[0])
    with pytest.raises(compogen.CompogenError, match="Nothing was seen to move"):
        compogen.train("tracked-dynamics", data, tmp_path / "run", settings=settings, device="cpu")
