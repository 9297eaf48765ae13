import json
import shutil
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import compogen
from compogen.auditing.encoders.adapters import open_encoder
from compogen.cli.main import main
from compogen.data.store.writer import create_dataset
from compogen.runs.encoder_record import AuditConfig

QUICK = ["--steps", "3", "--grid", "2", "--test-images", "60", "--pairs", "12"]
MODULE = """
import torch

def pixels(images): return images.flatten(1)
def build(width=4): return torch.nn.Sequential(torch.nn.Conv2d(3, width, 4, 4))
class Net(torch.nn.Flatten): pass
def pair(images): return images, images
def pooled(images): return images.mean(dim=0)
def diverged(images): return images / 0
def grey(images): return torch.nn.Conv2d(1, 1, 1)(images)
number = 3
"""


@pytest.fixture
def here(tmp_path, monkeypatch):
    (tmp_path / "my_encoders.py").write_text(MODULE)
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    sys.modules.pop("my_encoders", None)


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    """An audit of two encoders, of which the module leaves a mark whenever it is imported."""
    folder = tmp_path_factory.mktemp("audit")
    (folder / "marking.py").write_text(f"{MODULE}\nopen({str(folder / 'imported')!r}, 'w').close()")
    np.save(folder / "saved.npy", np.random.default_rng(0).normal(size=(len(data), 3, 5)))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        main(["audit", "marking:build", "saved.npy", "--data", str(data.path), "--out", "run", *QUICK])
    (folder / "imported").unlink()
    del sys.modules["marking"]
    return folder / "run"


def refused(capsys, *arguments):
    with pytest.raises(SystemExit, match="1"):
        main([str(argument) for argument in arguments])
    return capsys.readouterr().err


def test_rows_hold_each_encoder_with_its_baselines_and_protocol(run, data):
    rows = json.loads((run / "results.json").read_text())["rows"]
    scores = [row for row in rows if row["metric"] == "accuracy"]
    assert [(row["encoder"], row["method"], row["split"]) for row in scores] == [
        (encoder, method, split)
        for encoder in ("marking:build", "saved.npy")
        for method in ("encoder", "untrained", "chance")
        for split in ("id", "ood")
    ]
    assert all(row["low"] <= row["value"] <= row["high"] for row in rows)
    assert {row["train_images"] for row in rows} == {len(data.splits["train"])}
    assert [(row["features"], row["tokens"], row["n"]) for row in scores[1::6]] == [
        ("patches", 4, 60),
        ("slots", 3, 60),
    ]
    assert "re-initialised" in scores[2]["untrained"] and "stand-in" in scores[8]["untrained"]


def test_the_page_shows_both_encoders_and_keeps_labels_as_text(run):
    page = (run / "report.html").read_text()
    assert "<h2>marking:build</h2>" in page and "<h2>saved.npy</h2>" in page
    assert "&lt;b&gt;ant&lt;/b&gt;" in page and "<b>" not in page


@pytest.mark.usefixtures("blank_figures")
def test_runs_go_side_by_side_without_importing_their_encoders(run, tmp_path, monkeypatch, capsys):
    other = shutil.copytree(run, tmp_path / "other")
    config = other / "config.yaml"
    config.write_text(config.read_text().replace("hash: ", "hash: other-").replace("'", ""))
    monkeypatch.chdir(run.parent)
    monkeypatch.syspath_prepend(run.parent)
    main(["report", str(other), str(run)])
    assert capsys.readouterr().out.splitlines()[-1] == str(other / "comparison.html")
    page = (other / "comparison.html").read_text()
    assert "Audit of 4 encoders" in page and "saved.npy in other" in page and "different data" in page
    assert not (run.parent / "imported").exists()
    (other / "audit-2.json").unlink()
    assert "has not finished" in refused(capsys, "report", other)


@pytest.mark.parametrize("command", ["eval", "replay", "predict x.png", "export --out x"])
def test_commands_that_need_a_model_say_that_an_audit_has_none(run, command, capsys):
    name, *rest = command.split()
    assert "is an audit" in refused(capsys, name, run, *rest)
    with pytest.raises(compogen.CompogenError, match="is an audit"):
        compogen.load(run)


def test_a_repeated_command_fits_nothing_again_and_replaces_nothing(data, here, capsys, monkeypatch):
    monkeypatch.setattr("compogen.auditing.api.write_audit_report", lambda *_: None)  # drawing is slow
    command = ["audit", "codes.npy", "--data", str(data.path), "--out", "run", *QUICK]
    fitted = []
    for seed in (0, 0):
        np.save("codes.npy", np.random.default_rng(seed).normal(size=(len(data), 4)))
        main(command)
        printed = capsys.readouterr()
        fitted.append("linear head" in printed.err)
        assert "accuracy/objects" in printed.out
    assert fitted == [True, False]
    earlier = (here / "run/audit-1.json").read_text()
    np.save("codes.npy", np.ones((len(data), 4)))
    assert "with other features" in refused(capsys, *command) and (here / "run/audit-1.json").read_text() == earlier
    assert "seed: 0 -> 1" in refused(capsys, *command, "--seed", "1")


@pytest.mark.parametrize("name", ["my_encoders:pixels", "my_encoders:Net", "./my_encoders.py:pixels"])
def test_functions_and_classes_are_found_in_the_current_folder(data, here, name):
    path = list(sys.path)
    features = open_encoder(name, data, AuditConfig(), torch.device("cpu")).of_frames(data, np.array([5]))
    assert features.tolist() == (data.frames[5].transpose(2, 0, 1).reshape(1, -1) / 255).tolist()
    assert sys.path == path


def test_saved_embeddings_are_read_by_row_in_every_format(data, here):
    codes, pairs = torch.randn(len(data), 4).bfloat16(), torch.randn(48, 4)
    save_file({"anything": codes}, "a.safetensors")
    np.savez("a.npz", embeddings=codes.float(), other=[1], pair_before=pairs, pair_after=-pairs)
    for name in ("a.safetensors", "a.npz"):
        source = open_encoder(name, data, AuditConfig(), torch.device("cpu"))
        assert torch.equal(source.of_frames(data, np.array([9, 2])), codes[[9, 2]].float())
    assert torch.equal(source.of_pairs(data, np.array([3]))[1], -pairs[[3]])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("short.npy", "[7, 4] for the 1,200 images"),
        ("pickled.npy", "pickled objects"),
        ("two.npz", "holds a, b"),
        ("cut.safetensors", "damaged"),
        ("absent.npy", "does not exist"),
        ("weights.pt", "looks like a pickle"),
        ("dinov22", "module:callable"),
        ("absent_module:f", "No module named"),
        ("my_encoders:absent", "no attribute"),
        ("my_encoders:number", "cannot be called"),
        ("my_encoders:pair", "returns a tuple"),
        ("my_encoders:pooled", "for 2 images"),
        ("my_encoders:diverged", "NaN"),
        ("my_encoders:grey", "must take float images [2, 3, 8, 8]"),
        ("my_encoders:pixels --features slots", "one vector"),
        ("my_encoders:pixels --pairs 5", "too few"),
        ("my_encoders:pixels --train-images 0", "train_images"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_run(data, here, capsys, arguments, message):
    np.save("short.npy", np.zeros((7, 4)))
    np.save("pickled.npy", np.array([{}], dtype=object))
    np.savez("two.npz", a=[1], b=[2])
    (here / "cut.safetensors").write_bytes(b"cut")
    assert message in refused(capsys, "audit", *arguments.split(), "--data", data.path, "--out", "run")
    assert not (here / "run").exists()


def test_unlabelled_data_is_refused(tmp_path):
    with create_dataset(tmp_path / "data", {}) as writer:
        writer.add_image(np.zeros((8, 8, 3), np.uint8))
        writer.set_splits({"train": [0]}, {})
    with pytest.raises(compogen.CompogenError, match="has no labels"):
        compogen.audit_encoder(torch.nn.Flatten(), tmp_path / "data")


def test_a_checkpoint_is_audited_beside_its_architecture_with_new_weights(scenes, checkpoint):
    folder = checkpoint("Dinov2")
    found = compogen.audit_encoder(folder, scenes, settings={"steps": 2, "grid": 2, "pairs": 15})
    assert (found.features, found.grid, found.fits["untrained"].tokens) == ("patches", (2, 2), 4)
    assert found.score("test", "separability", "chance").value == 0.2

    source = open_encoder(folder, scenes, found.config, torch.device("cpu"))
    trained, first, again = (
        encoder.of_frames(scenes, scenes.splits["ood"])
        for encoder in (source, source.untrained(7), source.untrained(7))
    )
    assert torch.equal(first, again) and (trained - first).abs().mean() > 0.1, "the cache must tell them apart"
