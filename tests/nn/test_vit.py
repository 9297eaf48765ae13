import pytest
import torch
from torch import nn

from compogen.nn.slot_encoders import ViT


def test_a_block_equals_torchs_layer_in_value_and_gradient():
    block = ViT((8, 8), patch=4, width=12, depth=1, heads=3).blocks[0].double()
    for weight in block.parameters():
        weight.data += 0.2 * torch.randn_like(weight)
    tokens = torch.randn(2, 5, 12, dtype=torch.float64, requires_grad=True)
    results = block(tokens), nn.TransformerEncoderLayer.forward(block, tokens)
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(r.square().sum(), [tokens, *block.parameters()]) for r in results))


@pytest.mark.parametrize("stem", [False, True])
@pytest.mark.parametrize("patch", [1, 2, 3, 8])
def test_there_is_one_token_for_each_patch(stem, patch):
    vit = ViT((2 * patch, 3 * patch), patch, width=8, depth=1, heads=2, stem=stem)
    assert vit(torch.rand(1, 3, 2 * patch, 3 * patch)).shape == (1, 2, 3, 8)
