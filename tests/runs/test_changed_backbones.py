"""A run opens after its backbone's repository, or transformers, has changed. The Hub is a cache folder, or a mock."""

import hashlib
import json
import shutil
from types import SimpleNamespace

import huggingface_hub.constants
import pytest
import torch
import transformers
from huggingface_hub.errors import LocalEntryNotFoundError
from safetensors.torch import load_file, save_file

import compogen
from compogen import CompogenError
from compogen.auditing.encoders.adapters import Pretrained, open_encoder
from compogen.auditing.encoders.auditor import Auditor
from compogen.auditing.models.opening import is_classifier
from compogen.backbones.pretrained import BASES, IMAGENET, PretrainedBackbone, load_base
from compogen.backbones.weights import Weights
from compogen.data import import_dataset
from compogen.runs.encoder_record import AuditConfig

NAME, FIRST, SECOND = "tiny/model", "1" * 40, "2" * 40


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Makes a checkpoint the latest commit of `NAME`, in an offline cache."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)

    def commit(folder, revision):
        repository = tmp_path / "hub/models--tiny--model"
        (repository / "refs").mkdir(parents=True, exist_ok=True)
        (repository / "refs/main").write_text(revision)
        return shutil.copytree(folder, repository / "snapshots" / revision)

    return commit


def test_a_run_loads_the_commit_that_it_was_trained_on(publish, checkpoint, scenes, tiny, tmp_path):
    first, run = publish(original := checkpoint("Dinov2"), FIRST), tmp_path / "run"
    compogen.train("supervised", scenes, run, steps=1, settings=tiny | {"encoder.base": NAME})
    assert json.loads((run / "revisions.json").read_text()) == {NAME: FIRST}
    expected = compogen.load(run).encode(scenes.frames[:2])
    publish(checkpoint("Dinov2"), SECOND)
    assert torch.equal(compogen.load(run).encode(scenes.frames[:2]), expected)

    shutil.rmtree(first)
    with pytest.raises(CompogenError, match=f"{NAME}@{SECOND} are not those"):
        compogen.load(run)
    publish(original, "3" * 40)  # as when a repository's history is squashed
    assert torch.equal(compogen.load(run).encode(scenes.frames[:2]), expected)


def test_a_file_that_could_not_be_asked_for_is_not_taken_to_be_absent(publish, checkpoint, monkeypatch):
    snapshot = publish(checkpoint("ViT"), FIRST)
    with pytest.raises(CompogenError, match=r"could not be asked for its preprocessor_config\.json"):
        load_base(NAME)
    (noted := snapshot.parents[1] / ".no_exist" / FIRST).mkdir(parents=True)
    (noted / "preprocessor_config.json").touch()
    assert load_base(NAME)[2].normalisation == IMAGENET
    (snapshot / "model.safetensors").rename(snapshot / "0.safetensors")
    with pytest.raises(CompogenError, match=r"could not be asked for its model\.safetensors"):
        load_base(NAME)
    (snapshot / "model.safetensors.index.json").write_text('{"weight_map": {"any": "0.safetensors"}}')
    assert load_base(NAME)[2].source == f"{NAME}@{FIRST}"


@pytest.mark.parametrize(("status", "message"), [(404, "It has no model"), (503, "could not be asked")])
def test_only_a_404_from_a_mirror_means_no_such_file(status, message, publish, checkpoint, monkeypatch):
    snapshot = publish(checkpoint("Dinov2"), FIRST)

    def download(repository, file, revision):
        if file == "config.json":
            return str(snapshot / file)
        (cause := OSError()).response = SimpleNamespace(status_code=status)
        raise LocalEntryNotFoundError("No answer.") from cause

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    with pytest.raises(CompogenError, match=message):
        load_base(NAME)


def test_a_digest_depends_on_values_and_layers_and_not_on_names_or_order():
    a, b, c = torch.randn(3, 4)

    def digest(stored, normalisation=IMAGENET):
        return tuple(Weights.of(stored, normalisation, "").digest.tolist())

    first = digest({"layer.0.query": a, "layer.0.key": b, "layer.1.key": c})
    assert first == digest({"m.layers.1.k_proj": c, "m.layers.0.k_proj": b, "m.layers.0.q_proj": a})
    assert first != digest({"layer.0.query": a, "layer.0.key": c, "layer.1.key": b})
    assert first != digest({"layer.0.query": a, "layer.0.key": b, "layer.1.key": c + 1e-6})
    assert first != digest({"layer.0.query": a, "layer.0.key": b, "layer.1.key": c}, IMAGENET[::-1])


def saved(family, checkpoint, folder):
    if family == "ResNet":
        config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8, 8], depths=[1, 2])
        transformers.ResNetForImageClassification(config).save_pretrained(folder)
    elif family in ("deep", "gated"):
        sizes = {"hidden_size": 4, "num_attention_heads": 1, "image_size": 14, "num_hidden_layers": 11}
        config = transformers.Dinov2Config(use_swiglu_ffn=family == "gated", **sizes)
        transformers.Dinov2Model(config).save_pretrained(folder)
    else:
        folder = shutil.copytree(checkpoint(family), folder)
    stored = load_file(folder / "model.safetensors")  # made unlike each other, so that their order shows
    save_file({name: torch.rand(one.shape).to(one) for name, one in stored.items()}, folder / "model.safetensors")
    return str(folder)


@pytest.mark.skipif(not transformers.__version__.startswith("5.27."), reason="the release's order is this version's")
@pytest.mark.parametrize("family", ["ViT", "IJepa", "Dinov2WithRegisters", "CLIP", "Siglip", "ResNet", "deep", "gated"])
def test_the_digest_of_the_first_releases_is_known_from_the_files_alone(family, checkpoint, tmp_path):
    model, _, weights = load_base(saved(family, checkpoint, tmp_path / "base"), BASES)
    parts = [*model.state_dict().values(), torch.tensor(weights.normalisation)]
    released = torch.tensor(list(hashlib.sha256(b"".join(part.numpy().tobytes() for part in parts)).digest()))
    weights.require(released)
    with pytest.raises(CompogenError, match="not those"):
        weights.require(released.flip(0))


def test_lora_weights_load_under_other_names_for_their_layers(checkpoint):
    trained, fresh = (PretrainedBackbone(folder, (2, 2), lora=True) for folder in [checkpoint("ViT")] * 2)
    state, older = trained.state_dict(), {}
    for name, weight in state.items():
        if "lora_" in name:
            kind = next(kind for kind in ("query", "key", "value") if name.split(".")[-4][0] == kind[0])
            older[f"model.encoder.layer.0.attention.attention.{kind}.{name[name.index('lora_') :]}"] = weight.normal_()
    fresh.load_state_dict(older | {"digest": state["digest"]})
    assert len(older) == 6
    torch.testing.assert_close(fresh.state_dict(), state)


def test_an_audit_stops_where_the_hub_cannot_say_what_a_model_is(publish, scenes):
    with pytest.raises(CompogenError, match=r"could not be asked for its config\.json"):
        is_classifier(NAME, scenes)


def test_an_audit_of_a_classifier_records_its_commit_and_follows_the_latest(publish, snapshots, small_photo, tmp_path):
    def release(revision):
        config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1], id2label=names)
        transformers.ResNetForImageClassification(config).save_pretrained(tmp_path / revision)
        (tmp_path / revision / "preprocessor_config.json").write_text('{"size": 32}')
        publish(tmp_path / revision, revision)

    data, names = import_dataset(snapshots, tmp_path / "data"), {0: "red", 1: "blue"}
    settings = small_photo | {"swapped_images": 0}
    release(FIRST)
    compogen.audit(NAME, data, tmp_path / "run", settings=settings)
    release(SECOND)
    with pytest.raises(CompogenError, match=r"another model or other data:\s+weights"):
        compogen.audit(NAME, data, tmp_path / "run", settings=settings)
    assert json.loads((tmp_path / "run/revisions.json").read_text()) == {NAME: FIRST}


def test_an_audit_knows_a_backbone_by_its_weights_however_its_features_are_rounded(checkpoint, scenes, monkeypatch):
    config, cpu = (
        AuditConfig(grid=2, steps=1, train_images=16, val_images=8, test_images=8, pairs=0),
        torch.device("cpu"),
    )
    auditor, (one, other) = (
        Auditor(scenes, config, cpu),
        (open_encoder(checkpoint("Dinov2"), scenes, config, cpu) for _ in "ab"),
    )
    earlier, exact = auditor.audit(one), Pretrained.of_frames
    monkeypatch.setattr(Pretrained, "of_frames", lambda *arguments: exact(*arguments) * 1.001)
    assert auditor.audit(one, earlier) is earlier
    with pytest.raises(CompogenError, match="other features"):
        auditor.audit(other, earlier)
