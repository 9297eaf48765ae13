import subprocess
import sys

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from compogen import CompogenError
from compogen.backbones.dinov2 import Dinov2

SIZES = {"hidden_size": 12, "num_hidden_layers": 11, "num_attention_heads": 2, "image_size": 16, "patch_size": 4}


@pytest.mark.parametrize(
    ("family", "head", "is_gated"),
    [("Dinov2", "Model", False), ("Dinov2", "ForImageClassification", True), ("Dinov2WithRegisters", "Model", True)],
)
@torch.no_grad()
def test_it_computes_what_transformers_does(family, head, is_gated, tmp_path):
    torch.manual_seed(0)
    config = getattr(transformers, f"{family}Config")(**SIZES, use_swiglu_ffn=is_gated)
    theirs = getattr(transformers, family + head)(config).eval()
    for weight in theirs.parameters():  # norms, biases and scales begin alike, which would hide a mix-up
        weight.normal_(0, 0.3)
    theirs.save_pretrained(tmp_path)
    ours, picture = Dinov2(str(tmp_path)), torch.randint(256, (12, 20, 3), dtype=torch.uint8)
    wanted = theirs.base_model(((picture / 255 - ours.mean) / ours.deviation).permute(2, 0, 1)[None])
    patches = picture.view(3, 4, 5, 12).transpose(1, 2).reshape(1, 15, 48)
    torch.testing.assert_close(ours(patches, ours.places((3, 5)))[0], wanted.last_hidden_state)


def test_another_kind_of_model_and_an_incomplete_one_are_refused(checkpoint):
    with pytest.raises(CompogenError, match="is a vit model"):
        Dinov2(checkpoint("ViT"))
    weights = load_file(file := f"{(folder := checkpoint('Dinov2'))}/model.safetensors")
    save_file({name: weight.clone() for name, weight in weights.items() if name != "layernorm.bias"}, file)
    with pytest.raises(CompogenError, match=r"lacks 1 weight, such as layernorm\.bias"):
        Dinov2(folder)


def test_segmenting_photographs_imports_no_slow_library(checkpoint):
    code = (
        "import sys, numpy, compogen\n"
        "compogen.segment(numpy.random.default_rng(0).random((60, 60, 3)), backbone=sys.argv[1], device='cpu')\n"
        "print(*{'transformers', 'sympy', 'sklearn', 'onnx', 'matplotlib'} & set(sys.modules))"
    )
    assert not subprocess.check_output([sys.executable, "-c", code, checkpoint("Dinov2")], text=True).strip()
