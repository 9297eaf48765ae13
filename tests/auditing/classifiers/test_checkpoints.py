import json

import pytest
import torch
import transformers
from PIL import Image

from compogen import CompogenError
from compogen.auditing.encoders.adapters import open_encoder
from compogen.auditing.models.lora import adapted
from compogen.auditing.models.opening import is_classifier
from compogen.runs.encoder_record import AuditConfig

TOKENS = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 32, "patch_size": 8}
SIZES = {
    "ResNet": {"embedding_size": 4, "hidden_sizes": [8], "depths": [1]},
    "ConvNext": {"num_stages": 1, "hidden_sizes": [8], "depths": [1]},
    "Swin": {"image_size": 32, "embed_dim": 8, "depths": [1], "num_heads": [2], "window_size": 4},
    "ViT": TOKENS | {"intermediate_size": 8},
    "Dinov2": TOKENS,
    "CLIP": {"vision_config": TOKENS | {"intermediate_size": 8}},
}
# As older checkpoints on the Hub spell it.
PROCESSOR = {"feature_extractor_type": "ConvNextFeatureExtractor", "size": 32, "crop_pct": 0.8, "image_mean": [0.2] * 3}


def saved(folder, family="ResNet", names=("Dog", "Cat"), processor=PROCESSOR, **changes):
    config = getattr(transformers, f"{family}Config")(**SIZES[family], id2label=dict(enumerate(names)))
    model = getattr(transformers, f"{family}ForImageClassification")(config).eval()
    model.save_pretrained(folder)
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | changes))
    if processor:
        (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return model


@pytest.mark.parametrize("family", SIZES)
def test_a_checkpoint_runs_and_is_saved_as_transformers_has_it(family, tmp_path, opened, pictures, another, agree):
    model = saved(tmp_path / "own", family, processor={"size": 32} if family == "ViT" else PROCESSOR)
    inputs = transformers.AutoImageProcessor.from_pretrained(tmp_path / "own")(pictures, return_tensors="pt")
    classifier = opened(tmp_path / "own")
    logits, features = classifier(pictures)
    torch.testing.assert_close(logits, model(**inputs).logits)
    assert classifier.output_names == ("Dog", "Cat")

    layer, loaded = another(classifier.layer), {}
    exec(classifier.save(tmp_path / "new", layer), loaded)
    agree(loaded["model"](**loaded["processor"](pictures, return_tensors="pt")).logits, layer.logits(features))
    assert opened(tmp_path / "new").fingerprint == classifier.fingerprint
    torch.testing.assert_close(classifier(pictures).logits, logits)


@pytest.mark.parametrize("family", ["ResNet", "ViT"])
def test_lora_is_merged_into_a_plain_checkpoint(family, tmp_path, opened, pictures, agree):
    saved(tmp_path / "own", family)
    classifier, loaded = opened(tmp_path / "own"), {}
    model = adapted(classifier, classifier.layer)
    for weight in model.parameters():
        weight.data.normal_(std=0.3)
    merged = model.merged()
    exec(merged.save(tmp_path / "new", merged.layer), loaded)
    agree(loaded["model"](model.prepare(pictures)).logits, model(model.prepare(pictures)))


def test_without_a_processor_nothing_is_taken_for_declared(tmp_path, opened, pets):
    saved(tmp_path, "ViT", ("LABEL_0", "LABEL_1"), processor=None)
    guessed, given = opened(tmp_path), opened(tmp_path, normalisation="half")
    assert guessed.prepare.undeclared == ("channels", "normalisation", "crop") and guessed.output_names is None
    assert "32 x 32, in RGB, with mean 0.5" in given.prepare.description
    assert guessed.fingerprint != given.fingerprint
    with pytest.raises(CompogenError, match="does not declare how its images are normalised"):
        open_encoder(tmp_path, pets, AuditConfig(), torch.device("cpu"))


def test_mobilevit_gets_its_channels_reversed(tmp_path, opened, pictures):
    config = transformers.MobileViTConfig(hidden_sizes=[8] * 3, neck_hidden_sizes=[8] * 7, image_size=64)
    (model := transformers.MobileViTForImageClassification(config).eval()).save_pretrained(tmp_path)
    processor = {"feature_extractor_type": "MobileViTFeatureExtractor", "size": 72, "crop_size": 64}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(processor))
    classifier, red = opened(tmp_path), Image.new("RGB", (80, 80), "red")
    assert classifier.prepare(red)[:, 0, 0].tolist() == [0, 0, 1]
    torch.testing.assert_close(classifier([red]).logits, model(classifier.prepare(red)[None]).logits)
    assert opened(tmp_path, size=96).prepare(red)[:, 90, 90].tolist() == [0, 0, 1]


def test_an_option_overrules_one_part_of_a_processor(tmp_path, opened, pictures):
    saved(tmp_path)
    own, same, given = (opened(tmp_path, **one).prepare for one in ({}, {"channels": "rgb"}, {"normalisation": "none"}))
    assert (same(pictures[4]) - own(pictures[4])).abs().mean() < 0.03
    torch.testing.assert_close(given(pictures[4]), same(pictures[4]) * 0.5 + 0.2, atol=1e-4, rtol=0)


def test_the_settings_of_a_checkpoint_are_part_of_it(tmp_path, opened):
    saved(tmp_path)
    first, config = opened(tmp_path), json.loads((tmp_path / "config.json").read_text())
    changes = {"hidden_act": "gelu", "problem_type": "multi_label_classification"}
    (tmp_path / "config.json").write_text(json.dumps(config | changes))
    second = opened(tmp_path)
    assert first.is_identified and first.fingerprint != second.fingerprint
    assert second.is_multi_label and not first.is_multi_label


def test_a_nested_config_cannot_choose_a_kernel(tmp_path, opened):
    saved(tmp_path, "CLIP", vision_config=SIZES["CLIP"]["vision_config"] | {"attn_implementation": "paged|eager"})
    assert opened(tmp_path).module.config.vision_config._attn_implementation in ("sdpa", "eager")


@pytest.mark.parametrize(
    ("family", "names", "expected"),
    [
        ("ViT", ("dog", "cat"), True),
        ("ViT", ("dog", "bird"), False),
        ("ViT", ("LABEL_0", "LABEL_1"), True),
        ("ViT", ("LABEL_0", "LABEL_1", "LABEL_2"), False),
        ("ResNet", ("LABEL_0", "LABEL_1"), True),
    ],
)
def test_an_encoder_stays_one_unless_it_names_the_classes(family, names, expected, tmp_path, pets):
    saved(tmp_path, family, names)
    assert is_classifier(tmp_path, pets) == expected


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "detr", "architectures": ["DetrForObjectDetection"]}, "a detector"),
        ({"model_type": "bert", "architectures": ["BertForSequenceClassification"], "vocab_size": 9}, "of text"),
        ({"model_type": "own", "architectures": ["OwnForImageClassification"]}, "never run unasked"),
    ],
)
def test_another_kind_of_model_is_named(config, message, tmp_path, opened, pets):
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert is_classifier(tmp_path, pets)  # so that this message is the one shown
    with pytest.raises(CompogenError, match=message):
        opened(tmp_path)


def test_no_code_or_pickle_is_loaded(tmp_path, opened):
    model = saved(tmp_path, processor=PROCESSOR | {"auto_map": {"AutoImageProcessor": "own.Processor"}})
    with pytest.raises(CompogenError, match="never run unasked"):
        opened(tmp_path)
    (tmp_path / "model.safetensors").unlink()
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    with pytest.raises(CompogenError, match="never loaded"):
        opened(tmp_path)
    with pytest.raises(CompogenError, match="a pickle"):
        opened(tmp_path / "pytorch_model.bin")


def test_a_checkpoint_without_its_head_is_refused(tmp_path, opened):
    model = saved(tmp_path)
    model.resnet.save_pretrained(tmp_path)
    with pytest.raises(CompogenError, match="no classification head: it is ResNetModel"):
        opened(tmp_path)
    (tmp_path / "config.json").write_text(
        (tmp_path / "config.json").read_text().replace("Model", "ForImageClassification")
    )
    with pytest.raises(CompogenError, match="lacks 2 weights"):
        opened(tmp_path)
