"""timm is kept out of this environment, so a stand-in has its few functions."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from compogen import CompogenError
from compogen.auditing.models.classes import match_classes
from compogen.auditing.models.opening import is_classifier

SETTINGS = {"input_size": [3, 24, 24], "mean": [0.5] * 3, "std": [0.25] * 3, "crop_pct": 0.9}
SYNSETS = {"n00000001": "dog, hound", "n00000002": "cat"}


def network():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2))


def create_model(place, pretrained):
    model = network()
    model.load_state_dict(load_file(Path(place.removeprefix("local-dir:"), "model.safetensors")))
    model.pretrained_cfg, model.num_classes = SETTINGS, 2
    return model


@pytest.fixture
def checkpoint(tmp_path, monkeypatch):
    known = SimpleNamespace(label_names=SYNSETS.keys, label_name_to_description=SYNSETS.get)
    data = SimpleNamespace(infer_imagenet_subset=lambda model: "tiny", ImageNetInfo=lambda subset: known)
    monkeypatch.setitem(sys.modules, "timm", SimpleNamespace(create_model=create_model, data=data, __spec__=None))
    (tmp_path / "config.json").write_text(json.dumps({"architecture": "tiny", "pretrained_cfg": SETTINGS}))
    save_file(network().state_dict(), tmp_path / "model.safetensors")
    return tmp_path


def test_a_checkpoint_runs_with_timms_settings_and_is_saved(checkpoint, opened, pets, pictures, another, agree):
    classifier, loaded = opened(checkpoint), {}
    assert is_classifier(checkpoint, pets) and "(0.9) to 24 x 24" in classifier.prepare.description
    batch = torch.stack([classifier.prepare(picture) for picture in pictures])
    logits, features = classifier(pictures)
    agree(logits, create_model(str(checkpoint), True)(batch))
    for classes in ("cat", "dog"), ("n00000002", "n00000001"):
        assert match_classes(classifier.output_names, 2, classes).members.tolist() == [[False, True], [True, False]]
    layer = another(classifier.layer)
    exec(classifier.save(checkpoint / "new", layer), loaded)
    agree(loaded["model"](batch), layer.logits(features))
    again = opened(checkpoint / "new")
    agree(again(pictures).logits, layer.logits(features))


def test_a_pickle_is_not_left_to_timm(checkpoint, opened):
    (checkpoint / "model.safetensors").rename(checkpoint / "pytorch_model.bin")
    with pytest.raises(CompogenError, match="never loaded"):
        opened(checkpoint)


def test_without_timm_the_message_says_what_to_install(checkpoint, opened, monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    for name in checkpoint, "timm/resnet18.a1_in1k":
        with pytest.raises(CompogenError, match=r"is a timm checkpoint.*pip install timm"):
            opened(name)
