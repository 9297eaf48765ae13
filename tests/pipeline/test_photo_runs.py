import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import compogen
from compogen.backbones.patches import Backbone
from compogen.cli.main import main
from compogen.data import Dataset, import_dataset
from compogen.metrics import mbo
from compogen.pipeline.scoring.photos import outcome
from compogen.runs.report_content import ReportContent

STAGES = ["encoder", "search", "replay", "replay+search"]


@pytest.fixture(scope="module")
def data(snapshots, tmp_path_factory):
    return import_dataset(snapshots, tmp_path_factory.mktemp("photos") / "data")


@pytest.fixture(scope="module")
def small_photo(small_photo):
    return small_photo | {"replay.scenes": 64}


@pytest.fixture(scope="module")
def run(data, small_photo, tmp_path_factory):
    out = tmp_path_factory.mktemp("photo") / "run"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("COMPOGEN_CACHE", str(out.parent / "cache"))
        compogen.learn(data, out, settings=small_photo)
    return out


def rows_of(run):
    return {
        (row["method"], row["split"], row["metric"]): row
        for row in json.loads((run / "results.json").read_text())["rows"]
    }


def weights(run):
    return [(run / f"{stage}.safetensors").read_bytes() for stage in ("train", "replay")]


def test_learn_picks_photo_and_scores_each_stage_beside_the_baselines(run):
    rows = rows_of(run)
    for split in ("id", "ood", "test"):
        assert [key[0] for key in rows if key[1:] == (split, "mbo")] == [*STAGES, "blocks", "disc", "k-means"]
        named = [key[0] for key in rows if key[1:] == (split, "accuracy")]
        assert named == [*STAGES, "majority", "whole-image", "random-paste"]
    assert {row["preset"] for row in rows.values()} == {"photo"}
    assert rows["search", "test", "mbo"]["protocol"] == "whole"
    assert [rows[name, "test", "accuracy"]["labels"] for name in ("search", "replay")] == [
        "readout",
        "readout and replay",
    ]
    assert [rows["majority", "test", metric]["value"] for metric in ("accuracy", "accuracy/worst-group")] == [0.5, 0]
    assert rows["majority", "test", "accuracy/group/red on sand"]["n"] == 3


def test_the_rows_are_what_the_loaded_model_predicts_from_the_files(run, data, snapshots):
    ood, rows = data.splits["ood"], rows_of(run)
    for method, stage, search in (("encoder", "train", False), ("replay+search", None, True)):
        found = compogen.load(run, stage=stage).predict([snapshots / data.sources[one] for one in ood], search=search)
        overlap = np.mean([mbo(one.mask, data.annotation(index)) for one, index in zip(found, ood, strict=True)])
        right = [one.objects[0].name == ("red", "blue")[index % 2] for one, index in zip(found, ood, strict=True)]
        assert rows[method, "ood", "mbo"]["value"] == pytest.approx(overlap)
        assert rows[method, "ood", "accuracy"]["value"] == pytest.approx(np.mean(right))


def test_masks_backgrounds_and_test_pictures_teach_nothing(run, snapshots, small_photo, tmp_path):
    shutil.copytree(snapshots, tmp_path / "in")
    cells = [line.split(",") for line in (snapshots / "labels.csv").read_text().splitlines()]
    (tmp_path / "in" / "labels.csv").write_text("\n".join(",".join(row[::2]) for row in cells))
    for name in (row[0] for row in cells if row[-1] == "test"):
        Image.new("RGB", (150, 120)).save(tmp_path / "in" / name)
    compogen.train("photo", import_dataset(tmp_path / "in", tmp_path / "data"), tmp_path / "run", settings=small_photo)
    compogen.replay_run(tmp_path / "run")
    assert weights(tmp_path / "run") == weights(run)


def test_a_stopped_run_goes_on_from_the_cache_on_any_number_of_threads(run, data, small_photo, tmp_path, monkeypatch):
    plain, seen = Backbone.patches, []

    def stopping(self, picture, *asked):
        seen.append(picture.tobytes())
        if len(seen) == 10:
            raise KeyboardInterrupt
        return plain(self, picture, *asked)

    monkeypatch.setattr(Backbone, "patches", stopping)
    with pytest.raises(KeyboardInterrupt):
        compogen.train("photo", data, tmp_path / "run", settings=small_photo)
    torch.set_num_threads(2)
    compogen.train("photo", data, tmp_path / "run", settings=small_photo)
    assert torch.get_num_threads() == 2 and len(seen) == len(set(seen)) + 1 == 21
    resumed, whole = (compogen.load(one, stage="train").encode(data.picture(30)) for one in (tmp_path / "run", run))
    assert torch.allclose(resumed, whole, atol=1e-5)


def test_a_loaded_model_encodes_draws_and_moves_objects(run, snapshots):
    model, first, second = compogen.load(run), snapshots / "0.png", snapshots / "1.png"
    (found,) = model.predict(first)
    slots = model.encode([first, second], search=True)
    assert isinstance(model, compogen.PhotoModel) and slots.shape == (2, 4, 16)
    assert np.array_equal(slots[0], found.latent) and slots[0].any(dim=1).sum() == found.mask.max() + 1
    assert not torch.allclose(slots, compogen.load(run, stage="train").encode([first, second], search=True))
    assert model.draw(first).size == Image.open(first).size
    moved = np.asarray(model.transplant(first, second)).astype(int)
    # A random backbone may take the red disc or its grass for the subject. The second picture has neither colour.
    from_first = (moved[..., 0] - moved[..., 1] > 150) | (moved[..., 1] - moved[..., 0] > 50)
    assert moved.shape[1::-1] == Image.open(second).size and from_first.sum() > 500
    with pytest.raises(compogen.CompogenError, match="no object in slot 9"):
        model.transplant(first, second, slot=9)
    with pytest.raises(compogen.CompogenError, match="no stage 'typo'"):
        compogen.load(run, stage="typo")


def test_predict_names_the_class_first_and_indexes_full_size_masks(run, snapshots, tmp_path, capsys):
    main(["predict", str(run), str(snapshots / "0.png"), "--json", "--masks", str(tmp_path / "masks")])
    (record,) = json.loads(capsys.readouterr().out)
    assert record["objects"][0]["name"] == "red" and not record["unexplained"]
    assert (tmp_path / "masks" / "index.csv").read_text().split() == ["input,mask", f"{snapshots / '0.png'},0.png"]
    mask = Image.open(tmp_path / "masks" / "0.png")
    assert mask.size == Image.open(snapshots / "0.png").size and np.array_equal(mask, record["mask"])


def test_predict_prints_no_half_of_a_list(run, snapshots, tmp_path, capsys):
    (tmp_path / "cut.png").write_bytes((snapshots / "0.png").read_bytes()[:500])
    for files, cause in ([snapshots / "0.png"] * 4 + [tmp_path / "cut.png"], "cut.png"), ([], "No images"):
        with pytest.raises(SystemExit):
            main(["predict", str(run), *map(str, files), "--json", "--masks", str(tmp_path / "masks")])
        printed = capsys.readouterr()
        assert not printed.out and cause in printed.err and not (tmp_path / "masks").exists()


@pytest.mark.usefixtures("inline")
def test_a_study_holds_only_the_models_own_methods(data, small_photo, tmp_path, monkeypatch):
    monkeypatch.setattr("compogen.studies.api.write_outputs", lambda *_: None)
    models = {"mine": {"preset": "photo", "settings": small_photo}}
    (tmp_path / "grid.yaml").write_text(
        json.dumps({"seeds": [0], "data": {"d": {"path": str(data.path)}}, "models": models})
    )
    outcome = compogen.study(tmp_path / "grid.yaml", tmp_path / "out", workers=1, device="cpu")
    assert {row["method"] for row in outcome.rows} == {"encoder", "search"}


def test_noise_is_flagged(run):
    noise = np.random.default_rng(0).integers(0, 256, (5, 120, 130, 3), dtype=np.uint8)
    assert all(one.unexplained for one in compogen.load(run).predict(noise))


@pytest.mark.usefixtures("blank_figures")
def test_the_report_leads_with_pictures_and_is_drawn_again_without_the_data(run):
    page = compogen.make_report(run).read_text()
    places = [
        page.index(f"<h2>{title}") for title in ("Objects found", "Replayed scenes", "Worst masks", "Accuracy by")
    ]
    assert places == sorted(places)


def test_export_and_align_take_a_photo_run(run, data, tmp_path):
    compogen.export(run, tmp_path / "out", split="val")
    masks = np.load(tmp_path / "out" / "masks.npy")
    assert np.load(tmp_path / "out" / "slots.npy").shape == (4, 4, 16) and masks.shape == (4, 64, 64)
    assert masks.any() and not masks[data.ignored[data.splits["val"]]].any()
    assert compogen.align(run, run).cka == pytest.approx(1)


@pytest.mark.usefixtures("blank_figures")
def test_a_run_that_found_nothing_says_so_first(small_photo, tmp_path, capsys):
    (tmp_path / "in").mkdir()
    for number in range(60):
        Image.new("RGB", (120 + number, 110), (4 * number, 90, 90)).save(tmp_path / "in" / f"blank-{'x' * number}.png")
    import_dataset(tmp_path / "in", tmp_path / "data", kind="images")
    flags = [f"--{name}={value}" for name, value in small_photo.items()]
    main(["learn", str(tmp_path / "data"), "--out", str(tmp_path / "run"), *flags])
    assert capsys.readouterr().out.startswith("Warning: The masks find nothing")
    assert "Replay changed nothing" in ReportContent.read(tmp_path / "run").notes[0]


@pytest.mark.usefixtures("blank_figures")
def test_a_class_with_one_picture_and_no_val_still_learn(snapshots, small_photo, tmp_path):
    (tmp_path / "labels.csv").write_text(
        "filename,object1\n" + "\n".join(f"{snapshots / f'{number}.png'},class {number}" for number in range(4))
    )
    data = import_dataset(tmp_path / "labels.csv", tmp_path / "data")
    assert compogen.learn(data, tmp_path / "run", settings=small_photo) == [] and not len(data.splits["val"])
    assert compogen.load(tmp_path / "run").predict(snapshots / "2.png")[0].objects[0].name == "class 2"


def test_a_setting_of_another_model_is_refused_and_switches_no_preset(data, tiny, tmp_path):
    with pytest.raises(compogen.CompogenError, match=r"those of photo, .* Choose another model with --preset"):
        compogen.learn(data, tmp_path / "run", settings=tiny)
    assert not (tmp_path / "run").exists()


def test_a_picture_of_nothing_gets_no_name_and_counts_as_a_mistake(run, data):
    (found,) = compogen.load(run).predict(Image.new("RGB", data.picture(0).size, "red"))
    assert found.objects == [] and outcome(data, 0, found).counts.errors == [1]


@pytest.mark.usefixtures("no_report")
def test_a_few_test_pictures_are_enough_for_the_warning(small_photo, tmp_path):
    for number, split in enumerate(["train"] * 12 + ["test"] * 2):
        (tmp_path / "in" / split).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (120, 110 + number), (9 * number, 90, 90)).save(
            tmp_path / "in" / split / f"{'x' * number}x.png"
        )
    data = import_dataset(tmp_path / "in", tmp_path / "data", kind="images")
    compogen.learn(data, tmp_path / "run", settings=small_photo | {"backbone": Path(small_photo["backbone"])})
    assert ReportContent.read(tmp_path / "run").warnings[0].startswith("The masks find nothing")


def test_a_readout_of_other_classes_is_refused(run, tmp_path):
    config = shutil.copytree(run, tmp_path / "run") / "config.yaml"
    config.write_text(config.read_text().replace("  - red\n", ""))
    with pytest.raises(compogen.CompogenError, match="another number of classes"):
        compogen.load(tmp_path / "run")


def test_mistakes_are_named_before_a_run_is_begun(run, data, snapshots, small_photo, tmp_path):
    (tmp_path / "two.csv").write_text(f"filename\n{snapshots / '0.png'}\n{snapshots / '1.png'}")
    import_dataset(tmp_path / "two.csv", tmp_path / "two")
    for source, settings, cause in (
        (Dataset(tmp_path / "two"), small_photo, "compogen segment"),
        (data, {"backbone": str(tmp_path / "absent")}, "Without a network"),
        (data, small_photo | {"replay.scene": 3}, "Did you mean 'replay.scenes'"),
    ):
        with pytest.raises(compogen.CompogenError, match=cause):
            compogen.learn(source, tmp_path / "run", settings=settings)
    assert not (tmp_path / "run").exists()
    with pytest.raises(compogen.CompogenError, match="no published"):
        compogen.replay_run(run, variant="published")


def test_other_weights_under_the_backbones_name_are_refused(run, small_photo, checkpoint, tmp_path):
    shutil.copytree(run, tmp_path / "run")
    config = tmp_path / "run" / "config.yaml"
    config.write_text(config.read_text().replace(small_photo["backbone"], checkpoint("Dinov2")))
    with pytest.raises(compogen.CompogenError, match="not those that this run was trained on"):
        compogen.load(tmp_path / "run")
