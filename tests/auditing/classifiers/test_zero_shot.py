import json
import string
from types import SimpleNamespace

import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from torch.nn.functional import normalize

from compogen import CompogenError
from compogen.auditing.models.opening import is_classifier, is_no_backbone
from compogen.auditing.models.zero_shot import class_prompts

TOWER = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
LENGTH = 24


def clip_tokenizer(folder):
    letters = string.ascii_lowercase + "."
    words = ["<|startoftext|>", *letters, *(f"{letter}</w>" for letter in letters), "<|endoftext|>"]
    (folder / "vocab.json").write_text(json.dumps({word: number for number, word in enumerate(words)}))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    return transformers.CLIPTokenizer.from_pretrained(folder)


def siglip_tokenizer():
    words = ["<pad>", "</s>", "<unk>", "a", "photo", "of", "cat", "dog", "."]
    tokenizer = Tokenizer(models.WordLevel({word: number for number, word in enumerate(words)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 1)])
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="</s>")


@pytest.fixture(params=["CLIP", "Siglip"])
def whole(request, tmp_path):
    """A tiny checkpoint, and transformers' own answer for some texts and images."""
    family, folder = request.param, tmp_path / "whole"
    folder.mkdir()
    tokenizer = clip_tokenizer(folder) if family == "CLIP" else siglip_tokenizer()
    text = TOWER | {"vocab_size": 56, "max_position_embeddings": LENGTH, "eos_token_id": 55, "bos_token_id": 0}
    sizes = {"text_config": text, "vision_config": TOWER | {"image_size": 32, "patch_size": 8}}
    config = getattr(transformers, f"{family}Config")(**sizes, **({"projection_dim": 6} if family == "CLIP" else {}))
    model = getattr(transformers, f"{family}Model")(config).eval().requires_grad_(False)
    model.logit_scale.fill_(2)
    getattr(model, "logit_bias", torch.zeros(1)).fill_(-3)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    processor = {"image_processor_type": "SiglipImageProcessor", "size": {"height": 32, "width": 32}}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))

    def run(texts, images):
        ids = tokenizer(texts, padding="max_length", max_length=LENGTH, return_tensors="pt")["input_ids"]
        pixels = transformers.AutoImageProcessor.from_pretrained(folder)(images, return_tensors="pt")
        return model(input_ids=ids, **pixels)

    return SimpleNamespace(folder=folder, run=run, family=family)


def test_the_logits_are_those_of_the_whole_model(whole, opened, pets, pictures):
    classifier = opened(whole.folder)
    expected = whole.run(["a photo of a cat.", "a photo of a dog."], pictures).logits_per_image
    torch.testing.assert_close(classifier(pictures).logits, expected, atol=1e-4, rtol=1e-4)
    assert classifier.output_names == ("cat", "dog") and "'a photo of a cat.'" in classifier.prepare.description
    assert is_classifier(whole.folder, pets) and not is_no_backbone(str(whole.folder))


def test_the_prompts_of_a_class_are_averaged(whole, opened, pictures):
    usual, own = opened(whole.folder), opened(whole.folder, prompts=["A {}", "{} photo"])
    texts = whole.run(["a cat", "cat photo", "a dog", "dog photo"], pictures).text_embeds
    torch.testing.assert_close(normalize(own.layer.weight), normalize(texts.view(2, 2, -1).mean(1)))
    assert own.fingerprint == usual.fingerprint  # so that they share their features


def test_a_new_layer_is_saved_and_opened_again(whole, opened, pets, pictures, another, agree, tmp_path):
    classifier, loaded = opened(whole.folder), {}
    layer = another(classifier.layer)
    expected, code = layer.logits(classifier(pictures).features), classifier.save(tmp_path / "new", layer)
    exec(code, loaded)
    agree(loaded["model"](**loaded["processor"](pictures, return_tensors="pt")), expected)
    again = opened(tmp_path / "new")
    agree(again(pictures).logits, expected)
    assert (again.output_names, again.fingerprint) == (("cat", "dog"), classifier.fingerprint)
    assert is_classifier(tmp_path / "new", pets)
    with pytest.raises(CompogenError, match="takes prompts"):
        opened(tmp_path / "new", prompts=["a {}"])


def test_without_tokenizer_json_the_vocabulary_serves_or_it_is_an_encoder(whole, opened, pets):
    expected = opened(whole.folder).layer.weight
    (whole.folder / "tokenizer.json").unlink()
    (whole.folder / "preprocessor_config.json").unlink()
    assert is_classifier(whole.folder, pets) == (whole.family == "CLIP")
    if whole.family == "CLIP":
        classifier = opened(whole.folder)
        assert torch.equal(classifier.layer.weight, expected) and not classifier.prepare.undeclared


def test_short_names_stay_encoders(pets, scenes):
    assert not any(is_classifier(name, pets) for name in ("clip", "siglip2"))
    assert is_classifier("openai/clip-vit-base-patch16", pets)
    assert not is_classifier("openai/clip-vit-base-patch16", scenes)  # several objects an image


@pytest.mark.parametrize(
    ("file", "content", "expected"),
    [
        (None, None, [["a photo of a Sea gull."], ["a photo of a owl."]]),
        (None, "one {}", [["one Sea gull"], ["one owl"]]),
        ("a.txt", "one {}\n\n{}, flying \n", [["one Sea gull", "Sea gull, flying"], ["one owl", "owl, flying"]]),
        ("a.json", '{"OWL": ["at night", "an {}"]}', [["a photo of a Sea gull."], ["at night", "an owl"]]),
        ("a.yaml", "owl: at night\nsea gull: at sea", [["at sea"], ["at night"]]),
    ],
)
def test_prompts_come_from_names_templates_or_a_mapping(file, content, expected, tmp_path):
    if file:
        (tmp_path / file).write_text(content)
    assert class_prompts(["01.Sea_gull", "owl"], tmp_path / file if file else content) == expected


@pytest.mark.parametrize(
    ("names", "prompts", "message"),
    [
        (["cat", "dog"], ["a cat", "a dog"], "'a cat' would be the same for every class"),
        (["cat", "dog"], {"dgo": "a dog"}, "no class 'dgo'"),
        (["cat", "dog"], {"dog": None}, "given as None"),
        (["cat", "dog"], [], r"given as \[\]"),
        (["cat", "dog"], "missing.txt", "missing.txt"),
        (["0", "1"], None, "'0' has no name"),
        (["n01440764", "n02102040"], ["a {}"], "WordNet id"),
    ],
)
def test_unusable_prompts_are_refused(names, prompts, message):
    with pytest.raises(CompogenError, match=message):
        class_prompts(names, prompts)
