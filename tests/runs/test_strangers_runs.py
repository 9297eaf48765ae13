"""A run from a stranger is only data."""

import json
import os
import shutil

import pytest
import torch
import yaml
from safetensors.torch import load_file, save_file

import compogen
from compogen import CompogenError
from compogen.backbones.pretrained import PretrainedBackbone
from compogen.runs.folder import Run


@pytest.fixture(scope="module")
def scored(scenes, tiny, tmp_path_factory):
    run = tmp_path_factory.mktemp("scored") / "run"
    compogen.learn(scenes, run, preset="supervised", steps=1, settings=tiny | {"test_images": 4})
    return run


@pytest.fixture
def run(scored, tmp_path):
    return shutil.copytree(scored, tmp_path / "run")


ROW = {"method": "encoder", "split": "id", "metric": "accuracy", "value": 0.5, "n": 1}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("config.yaml", "name: another program's", "is not compogen's"),
        ("config.yaml", "{format: 1, data: [], config: 3}", "damaged, or is from a newer"),
        ("config.yaml", "!!python/object/apply:os.getpid []", "config.yaml"),
        ("results.json", json.dumps({"format": 2}), "Upgrade"),
        ("results.json", "[]", "damaged"),
        ("results.json", json.dumps({"format": 1, "rows": [ROW | {"value": "high"}]}), "damaged"),
        pytest.param("results.json", "[" * 100_000, "damaged", id="nested"),
        ("log.jsonl", "3\n", "damaged"),
        ("log.jsonl", '{"stage": "train", "step": 1, "loss": [1]}\n', "damaged"),
        ("log.jsonl", '{"stage": "train", "step": 1, "loss": 1}\n{"stage": "train", "step": 2}\n', "damaged"),
        ("exhibits.json", "{}", "damaged"),
    ],
)
def test_a_damaged_or_newer_file_gets_a_message(run, name, content, message):
    (run / name).write_text(content)
    with pytest.raises(CompogenError, match=message):
        Run(run).log() if name == "log.jsonl" else compogen.make_report(run)


@pytest.mark.parametrize("name", ["figures", "latents", "supervised", ".lock"])
def test_a_link_cannot_lead_writes_out_of_the_run(run, tmp_path, name):
    (tmp_path / "mine").mkdir()
    shutil.rmtree(run / name, ignore_errors=True)
    (run / name).unlink(missing_ok=True)
    (run / name).symlink_to(tmp_path / "mine")
    with pytest.raises(CompogenError, match="leads out of the run"):
        compogen.evaluate(run)
    assert not list((tmp_path / "mine").iterdir())


def test_a_link_to_a_file_is_read_and_never_written_through(run, tmp_path):
    mine = tmp_path / "mine"
    mine.write_text("mine")
    (run / "train.safetensors").rename(tmp_path / "blob")
    for name, target in ("train.safetensors", tmp_path / "blob"), ("results.json", mine), ("report.html", mine):
        (run / name).unlink(missing_ok=True)
        (run / name).symlink_to(target)
    assert compogen.evaluate(run) == json.loads((run / "results.json").read_text())["rows"]
    assert mine.read_text() == "mine"


def test_a_pipe_is_refused_and_not_waited_for(run):
    os.mkfifo(run / "replay.safetensors")
    with pytest.raises(CompogenError, match="device"):
        compogen.load(run, stage="train")


def test_a_base_in_a_pickle_is_not_opened(checkpoint, scenes, tiny, tmp_path, monkeypatch):
    base = shutil.copytree(checkpoint("Dinov2"), tmp_path / "base")
    compogen.train("supervised", scenes, tmp_path / "run", steps=1, settings=tiny | {"encoder.base": str(base)})
    torch.save(load_file(base / "model.safetensors"), base / "pytorch_model.bin")
    (base / "model.safetensors").unlink()
    monkeypatch.setattr(torch, "load", lambda *_, **__: pytest.fail("A pickle was opened."))
    with pytest.raises(CompogenError, match="never loaded"):
        compogen.load(tmp_path / "run")

    # Nor as a folder that has the name of a known model.
    stored = yaml.safe_load((tmp_path / "run" / "config.yaml").read_text())
    stored["config"]["encoder"]["base"] = "dinov2"
    (tmp_path / "run" / "config.yaml").write_text(yaml.safe_dump(stored))
    shutil.copytree(base, tmp_path / "facebook" / "dinov2-small")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(CompogenError, match="never loaded"):
        compogen.load("run")


def test_a_base_gives_only_its_sizes_and_its_own_weights(checkpoint, tmp_path):
    plain = PretrainedBackbone(checkpoint("Dinov2"), (2, 2))
    base = shutil.copytree(plain.name, tmp_path / "base")
    asks = {
        "auto_map": {"AutoModel": "theirs.Model", "AutoConfig": "theirs.Config"},
        "attn_implementation": "flex_attention",
        "_attn_implementation_internal": "flex_attention",
        "quantization_config": {"quant_method": "bitsandbytes", "load_in_8bit": True},
        "transformers_weights": "adapter_model.bin",
    }
    (base / "config.json").write_text(json.dumps(json.loads((base / "config.json").read_text()) | asks))
    (base / "theirs.py").write_text("raise SystemExit('It ran.')")
    (base / "adapter_config.json").write_text(json.dumps({"base_model_name_or_path": str(tmp_path / "other")}))
    loaded = PretrainedBackbone(str(base), (2, 2))
    assert loaded.fingerprint == plain.fingerprint
    assert loaded.model.config._attn_implementation == plain.model.config._attn_implementation


def test_shards_are_read_only_from_their_own_folder(checkpoint, tmp_path):
    plain = PretrainedBackbone(checkpoint("Dinov2"), (2, 2))
    base = shutil.copytree(plain.name, tmp_path / "base")
    weights = load_file((base / "model.safetensors").rename(tmp_path / "outside.safetensors"))
    shards = {name: f"{number % 2}.safetensors" for number, name in enumerate(weights)}
    for shard in set(shards.values()):
        save_file({name: weights[name] for name in weights if shards[name] == shard}, base / shard)
    (base / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    assert PretrainedBackbone(str(base), (2, 2)).fingerprint == plain.fingerprint

    outside = dict.fromkeys(weights, "../outside.safetensors")
    (base / "model.safetensors.index.json").write_text(json.dumps({"weight_map": outside}))
    with pytest.raises(CompogenError, match="outside its folder"):
        PretrainedBackbone(str(base), (2, 2))
