import json
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

import compogen
from compogen import CompogenError
from compogen.data.store.dataset import Dataset
from compogen.data.store.writer import create_dataset
from compogen.pipeline.scoring.small_images import _binding_warning
from tests.presets import IMAGE_PRESETS

METHODS = ["supervised", "encoder", "search", "replay", "replay+search"]


@pytest.fixture(scope="module")
def learned(scenes, tiny, tmp_path_factory):
    torch.set_num_threads(1)
    run = tmp_path_factory.mktemp("learned") / "run"
    compogen.learn(scenes, run, steps=5, settings=tiny)
    return run


def rewritten(dataset, out, frames, labels, splits=None):
    with create_dataset(out, {}) as writer:
        for frame in frames:
            writer.add_image(frame)
        if labels:
            writer.set_labels(labels)
        writer.set_splits(splits or dataset.splits, {} if splits else dataset.split_rule)
    return Dataset(out)


def weights(run):
    return {
        str(path.relative_to(run)): path.read_bytes()
        for path in run.rglob("*.safetensors")
        if path.parent.name != "latents"
    }


def value(rows, **fields):
    return next(row["value"] for row in rows if fields.items() <= row.items())


def test_learn_scores_five_methods_on_both_splits(learned, scenes):
    results = json.loads((learned / "results.json").read_text())
    assert results["format"] == 1
    scored = [(row["method"], row["split"], row["n"]) for row in results["rows"] if row["metric"] == "accuracy"]
    methods = [*METHODS, "majority"]
    assert scored == [(method, split, len(scenes.splits[split])) for method in methods for split in ("id", "ood")]
    assert {"fg-ari", "mse", "accuracy/scene", "j-ari", "jis", "interaction/2"} <= {
        row["metric"] for row in results["rows"]
    }


def test_the_report_is_offline_complete_and_warns_of_unbound_slots(learned):
    page = (learned / "report.html").read_text()
    assert page.count("<img") == page.count('src="data:image/png') == 8
    assert "://" not in page
    assert "The slots have not bound to objects" in page


@pytest.mark.parametrize(
    ("named", "start"),
    [
        ({"accuracy/objects": (0.99, 9)}, "The slots name the objects, but their masks"),
        ({"accuracy/objects": (0.5, 9)}, "The slots have not bound"),
        ({}, "The slots have not bound"),
    ],
)
def test_poor_masks_of_slots_that_name_their_objects_are_not_called_unbound(named, start):
    model = SimpleNamespace(has_masks=True, binding_remedy="wait")
    validation = SimpleNamespace(model=model, sharpness=np.ones(9), metrics=lambda: {"fg-ari": (0.1, 9)} | named)
    warning = _binding_warning(validation, masks_failed=True)
    assert warning.startswith(start) and "foreground ARI is 0.10" in warning


def test_accuracy_is_that_of_what_predict_says(learned, scenes):
    right = asked = 0
    labels, indices = scenes.labels, scenes.splits["ood"]
    for index, found in zip(indices, compogen.load(learned).predict(scenes.frames[indices]), strict=True):
        left = [labels.object_names[number] for number in labels.objects[index] if number >= 0]
        asked += max(len(left), len(found.objects)) + 1
        right += found.background.name == labels.background_names[labels.background[index]]
        for thing in found.objects:
            if thing.name in left:
                left.remove(thing.name)
                right += 1
    rows = json.loads((learned / "results.json").read_text())["rows"]
    assert value(rows, method="replay+search", split="ood", metric="accuracy") == pytest.approx(right / asked)
    assert right > 0


@pytest.mark.usefixtures("no_report")
def test_noise_in_place_of_all_test_images_and_labels_leaves_the_weights_unchanged(learned, scenes, tiny, tmp_path):
    random, hidden = np.random.default_rng(0), np.concatenate([scenes.splits["ood"], scenes.splits["id"]])
    frames, objects, background = (
        np.array(part) for part in (scenes.frames, scenes.labels.objects, scenes.labels.background)
    )
    frames[hidden] = random.integers(256, size=frames[hidden].shape)
    objects[hidden] = random.integers(32, size=objects[hidden].shape)
    background[hidden] = random.integers(10, size=len(hidden))
    noisy = rewritten(
        scenes, tmp_path / "noisy", frames, replace(scenes.labels, objects=objects, background=background)
    )
    rows = compogen.learn(noisy, tmp_path / "run", steps=5, settings=tiny)

    assert len(weights(learned)) == 3
    assert weights(tmp_path / "run") == weights(learned)
    clean = json.loads((learned / "results.json").read_text())["rows"]
    assert value(rows, split="ood", metric="mse") != value(clean, split="ood", metric="mse")


@pytest.mark.usefixtures("blank_figures")
def test_without_labels_the_same_model_is_learned_and_the_report_says_what_is_missing(learned, scenes, tiny, tmp_path):
    bare = rewritten(scenes, tmp_path / "bare", scenes.frames, None, scenes.splits | {"ood": []})
    rows = compogen.learn(bare, tmp_path / "run", steps=5, settings=tiny)
    assert {row["split"] for row in rows} == {"test"}
    assert {row["metric"].partition("/")[0] for row in rows} == {"mse", "jis", "interaction"}
    assert "no labels" in (tmp_path / "run" / "report.html").read_text()
    model = compogen.load(tmp_path / "run")
    torch.testing.assert_close(model.encoder.state_dict(), compogen.load(learned).encoder.state_dict(), rtol=0, atol=0)
    (found,) = model.predict(scenes.frames[0])
    assert (found.objects, found.background, found.mask.shape) == ([], None, (16, 16))


@pytest.mark.parametrize(
    ("preset", "extra"),
    [
        *((name, {}) for name in IMAGE_PRESETS if name not in ("pretrained", "features")),
        ("paper-g-vae", {"encoder.kind": "slot-attention"}),
        ("cross-attention", {"loss.cross_slot": 1, "loss.ramp": 0}),
    ],
)
def test_every_preset_trains_saves_and_reloads(scenes, tiny, tmp_path, preset, extra):
    for steps in (1, 2):
        compogen.train(preset, scenes, tmp_path / str(steps), steps=steps, settings=tiny | extra)
    short, long, again = (compogen.load(tmp_path / name).encode(scenes.frames[:4], search=True) for name in "122")
    assert short.shape == ((4, 1, 36) if "unstructured" in preset else (4, 3, 12))
    assert torch.equal(long, again)
    assert not torch.equal(short, long)


@pytest.mark.usefixtures("blank_figures")
def test_the_unstructured_baseline_is_searched_and_not_replayed(scenes, tiny, tmp_path):
    rows = compogen.learn(scenes, tmp_path, preset="unstructured", steps=2, settings=tiny)
    assert list(dict.fromkeys(row["method"] for row in rows)) == [*METHODS[:3], "majority"]
    assert compogen.load(tmp_path).predict(scenes.frames[0])[0].mask is None
    with pytest.raises(CompogenError, match="has none"):
        compogen.replay_run(tmp_path)


@pytest.mark.parametrize("degree", [1, 2])
@pytest.mark.usefixtures("blank_figures")
def test_the_report_finds_the_degree_of_a_polynomial_decoder(scenes, tiny, tmp_path, degree):
    compogen.train("polynomial", scenes, tmp_path, steps=40, settings=tiny | {"decoder.degree": degree})
    compogen.evaluate(tmp_path)
    assert f"interaction degree is {degree}:" in (tmp_path / "report.html").read_text()


@pytest.mark.usefixtures("blank_figures")
def test_published_rows_follow_ours_and_stay(learned, tmp_path):
    run = shutil.copytree(learned, tmp_path / "run")
    compogen.replay_run(run, variant="published")
    rows = compogen.evaluate(run, variant="published")
    for method in ("search", "replay", "replay+search"):
        chosen = [row for row in rows if (row["method"], row["metric"], row["split"]) == (method, "mse", "ood")]
        assert [row["variant"] for row in chosen] == ["ours", "published"]
        assert chosen[0]["value"] != chosen[1]["value"]
    assert {row["variant"] for row in rows if row.get("search_uses_readout")} == {"published"}
    assert compogen.evaluate(run) == rows


def test_a_changed_config_is_refused_with_the_difference(learned, scenes, tiny):
    before = weights(learned)
    with pytest.raises(CompogenError, match=r"training.steps: 5 -> 6"):
        compogen.learn(scenes, learned, steps=6, settings=tiny)
    assert weights(learned) == before


def test_a_folder_of_other_files_is_not_written_to(scenes, tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(CompogenError, match="already exists"):
        compogen.learn(scenes, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_too_few_slots_stop_before_anything_is_written(scenes, tmp_path):
    with pytest.raises(CompogenError, match=r"Too few slots.*--slots 3"):
        compogen.learn(scenes, tmp_path / "run", settings={"slots": 2})
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("preset", ["layered", "cross-attention", "supervised"])
def test_a_diverging_run_stops_with_the_cause(scenes, tiny, tmp_path, preset):
    with pytest.raises(CompogenError, match="non-finite"):
        compogen.train(preset, scenes, tmp_path / "run", steps=30, settings=tiny | {"training.learning_rate": 1e30})


@pytest.mark.usefixtures("no_report")
def test_a_run_follows_its_data_and_refuses_other_data(scenes, tiny, tmp_path):
    data = shutil.copytree(scenes.path, tmp_path / "old" / "data")
    compogen.train("supervised", data, tmp_path / "old" / "run", steps=1, settings=tiny)
    home = (tmp_path / "old").rename(tmp_path / "new")
    rows = compogen.evaluate(home / "run")
    elsewhere = (home / "data").rename(tmp_path / "elsewhere")
    with pytest.raises(CompogenError, match="--data"):
        compogen.evaluate(home / "run")
    assert compogen.evaluate(home / "run", data=elsewhere) == rows
    other = rewritten(scenes, tmp_path / "other", scenes.frames[::-1], scenes.labels)
    with pytest.raises(CompogenError, match="not the data"):
        compogen.evaluate(home / "run", data=other.path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("config.yaml", "format: 2", "Upgrade"),
        ("config.yaml", "format: 1", "damaged"),
        ("replay.safetensors", "x", "damaged"),
    ],
)
def test_a_damaged_or_newer_run_gets_a_message(learned, tmp_path, name, content, message):
    run = shutil.copytree(learned, tmp_path / "run")
    (run / name).write_text(content)
    with pytest.raises(CompogenError, match=message):
        compogen.load(run)


def test_files_pictures_and_arrays_give_the_exported_slots(learned, scenes, tmp_path):
    compogen.export(learned, tmp_path / "arrays", split="val")
    slots, masks, indices = (np.load(tmp_path / "arrays" / f"{name}.npy") for name in ("slots", "masks", "indices"))
    np.testing.assert_array_equal(indices, scenes.splits["val"])
    frame = scenes.frames[indices[3]]
    Image.fromarray(frame).save(tmp_path / "frame.png")
    for found in compogen.load(learned).predict([frame, Image.fromarray(frame), tmp_path / "frame.png"], search=False):
        np.testing.assert_allclose(found.latent, slots[3], atol=1e-5)
        np.testing.assert_array_equal(found.mask, masks[3])


def test_labels_stay_text_in_the_report(scenes, tiny, tmp_path):
    names = tuple(f"<script>$\\x_{number}^$ 猫" for number in range(32))
    odd = rewritten(scenes, tmp_path / "odd", scenes.frames, replace(scenes.labels, object_names=names))
    compogen.learn(odd, tmp_path / "<b>run", preset="supervised", steps=1, settings=tiny)
    page = (tmp_path / "<b>run" / "report.html").read_text()
    assert "&lt;b&gt;run" in page
    assert "<script" not in page
    assert compogen.load(tmp_path / "<b>run").data.objects == names


def test_predict_flags_the_stated_share_of_val_and_no_more(scenes, tiny, tmp_path):
    compogen.train("layered", scenes, tmp_path, steps=5, settings=tiny | {"flagged": 0.2})
    found = compogen.load(tmp_path).predict(scenes.frames[scenes.splits["val"]])
    flags = [one.unexplained for one in sorted(found, key=lambda one: one.surprise)]
    assert flags == [False] * 20 + [True] * 5


def test_a_model_without_a_decoder_gives_no_surprise(learned, scenes):
    (found,) = compogen.load(learned / "supervised").predict(scenes.frames[0])
    assert (found.surprise, found.unexplained) == (None, False)


@pytest.mark.parametrize("size", [(10, 37), (41, 41), (64, 5)])
@pytest.mark.usefixtures("blank_figures")
def test_the_layered_model_takes_images_of_any_shape(scenes, tiny, tmp_path, size):
    frames = np.random.default_rng(0).integers(256, size=(12, *size, 3), dtype=np.uint8)
    data = rewritten(
        scenes, tmp_path / "data", frames, None, {"train": range(8), "val": [8], "id": [9, 10, 11], "ood": []}
    )
    compogen.learn(data, tmp_path / "run", steps=2, settings=tiny | {"slots": 5, "theory_images": 0})
    assert compogen.load(tmp_path / "run").predict(frames[0])[0].mask.shape == size
