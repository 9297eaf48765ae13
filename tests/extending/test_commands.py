"""The example's world, encoder and decoder, through the same commands as the built-in ones."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import compogen
from compogen import CompogenError
from compogen.cli.main import main
from compogen.data import Dataset
from compogen.pipeline.opening import ModelRun
from compogen.support.registry import load_code

EXAMPLE = Path(__file__).parents[2] / "examples" / "your_own_parts.py"
CODE = ["--code", str(EXAMPLE)]
OWN = {"encoder.kind": "my.conv", "decoder.kind": "my.layers"}


@pytest.fixture(autouse=True)
def _in_a_new_folder_without_reports(tmp_path, monkeypatch, no_report):
    monkeypatch.chdir(tmp_path)


def refusal(capsys, *words):
    with pytest.raises(SystemExit):
        main(words)
    return capsys.readouterr().err


def test_a_run_of_own_parts_opens_only_with_the_code_it_was_trained_with(tiny, forget, capsys):
    Path("tiny.yaml").write_text(json.dumps(tiny | OWN))
    main(["data", "make", *CODE, "my.patches", "--out", "data", "--size", "60"])
    learn = ["learn", "data", "--out", "run", "--preset", "polynomial", "--steps", "2", "--config", "tiny.yaml"]
    forget()
    assert "--code FILE" in refusal(capsys, *learn) and not Path("run").exists()
    main([*learn, *CODE])
    rows = json.loads(Path("run/results.json").read_text())["rows"]
    assert {row["method"] for row in rows if row["decoder"] == "my.layers"} >= {"encoder", "replay+search"}
    assert not any(EXAMPLE.stem.encode() in file.read_bytes() for file in Path("run").rglob("*.*"))

    forget()
    shutil.copy(EXAMPLE, "run")  # lying beside the run, or in the current folder, is not being named
    shutil.copy(EXAMPLE, "my.py")
    Image.fromarray(Dataset("data").frames[0]).save("new.png")
    assert "encoder 'my.conv' is not built in" in refusal(capsys, "predict", "run", "new.png")
    with pytest.raises(CompogenError, match="or import it in Python"):
        compogen.load("run")
    main(["predict", "run", "new.png", "--json", *CODE])
    assert np.shape(json.loads(capsys.readouterr().out)[0]["mask"]) == (16, 16)

    forget()
    Path("my.py").write_text(EXAMPLE.read_text().replace("sizes.width, 4, stride", "sizes.width, 2, stride"))
    assert "'my.conv' has changed since this run was trained" in refusal(capsys, "eval", "run", "--code", "my.py")


@pytest.mark.parametrize(
    ("preset", "part"), [("supervised", "encoder"), ("cross-attention", "encoder"), ("cross-attention", "decoder")]
)
def test_an_own_part_trains_beside_a_built_in_one(preset, part, scenes, tiny):
    load_code(EXAMPLE)
    weights = []
    for steps in 1, 3:
        compogen.train(preset, scenes, f"{steps}", steps=steps, settings=tiny | {f"{part}.kind": OWN[f"{part}.kind"]})
        weights.append(next(getattr(compogen.load(f"{steps}"), part).module.parameters()))
    assert not torch.equal(*weights)
    assert {method.variant for method in ModelRun("3").methods(published=False)} == {"ours"}


def test_an_own_world_of_images_shows_its_labels_and_holds_combinations_out():
    load_code(EXAMPLE)
    data, again = (compogen.worlds.make("my.patches", out, size=120) for out in ("data", "again"))
    labels, colours = data.labels, np.array([(230, 40, 40), (40, 200, 60), (50, 80, 240), (240, 220, 40)])
    for frame, mask, objects in zip(data.frames, data.masks, labels.objects, strict=True):
        assert all((frame[mask == place + 1] == colours[one]).all() for place, one in enumerate(objects) if one >= 0)
    shown = [
        {(one, behind) for one in row if one >= 0}
        for row, behind in zip(labels.objects, labels.background, strict=True)
    ]
    seen = set().union(*(shown[index] for index in data.splits["train"]))
    assert [shown[index] <= seen for index in data.splits["ood"]] == [False] * 15
    assert data.hash == again.hash


def test_an_own_world_of_videos_is_learned():
    load_code(EXAMPLE)
    data = compogen.worlds.make("my.sliders", "data", size=4, held_out=6, pairs=40)
    assert [len(part) for part in data.splits.values()] == [4, 6, 6, 0] and len(data.pairs.objects) == 40
    rows = compogen.learn(data, "run", steps=2)
    assert {"hits@1/3", "separability"} <= {row["metric"] for row in rows}


def test_a_studys_workers_load_what_this_process_imported(tiny, monkeypatch, capsys):
    model = {"preset": "supervised", "steps": 2, "settings": tiny | {"encoder.kind": "my.conv"}}
    grid = {"seeds": [0], "data": {"mine": {"world": "my.patches", "size": 40}}, "models": {"mine": model}}
    Path("grid.yaml").write_text(json.dumps(grid))
    assert "--code FILE" in refusal(capsys, "study", "grid.yaml", "--out", "results") and not Path("results").exists()

    Path("src/lab").mkdir(parents=True)
    shutil.copy(EXAMPLE, "src/lab/parts.py")
    monkeypatch.syspath_prepend("src")
    monkeypatch.setattr("compogen.studies.api.write_outputs", lambda *_: None)
    import lab.parts

    outcome = compogen.study("grid.yaml", "results", workers=1, device="cpu")
    assert (outcome.finished, outcome.failures) == (1, [])

    exec("compogen.register_encoder('my.conv')(make)", {"compogen": compogen, "make": lab.parts.conv_encoder})
    with pytest.raises(CompogenError, match="Move it to a file of its own"):
        compogen.study("grid.yaml", "results", dry_run=True)
