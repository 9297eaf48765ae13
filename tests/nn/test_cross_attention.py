from itertools import combinations

import pytest
import torch

from benchmarks.plain import decode as textbook
from compogen.nn import cross_attention
from compogen.nn.cross_attention import CrossAttentionDecoder, CrossAttentionShape, attention_overlap


def small():
    shape = CrossAttentionShape((12, 14), dim=5, width=10, heads=3, head_dim=4, slot_hidden=9)
    decoder = CrossAttentionDecoder(shape).double()
    for weight in decoder.parameters():  # so that norms and biases are not at values that hide a mistake
        weight.data += 0.2 * torch.randn_like(weight)
    return decoder, torch.randn(2, 4, 5, dtype=torch.float64, requires_grad=True)


@pytest.fixture(params=["feed-forward folded", "attention folded"])
def folding(request, monkeypatch):
    monkeypatch.setattr(cross_attention, "LEAST_SAVED", -99 if request.param == "feed-forward folded" else 99)


@pytest.mark.parametrize(("tile", "most_stored"), [(2**30, 2**30), (1, 2**30), (1, 0)])
def test_fast_form_equals_plain_form_in_value_and_gradient(monkeypatch, folding, tile, most_stored):
    monkeypatch.setattr(cross_attention, "CPU_TILE", tile)
    monkeypatch.setattr(cross_attention, "MOST_STORED", most_stored)
    decoder, latent = small()
    fast, plain = decoder(latent), textbook(decoder, latent)
    torch.testing.assert_close(fast, plain)

    probes = [torch.randn_like(part) for part in plain]
    inputs = [latent, *decoder.parameters()]
    torch.testing.assert_close(torch.autograd.grad(fast, inputs, probes), torch.autograd.grad(plain, inputs, probes))


@pytest.mark.parametrize("tile", [2**30, 1])
@pytest.mark.parametrize("sampled", [False, True])
def test_the_tiled_loss_equals_the_plain_one_in_value_and_gradient(monkeypatch, folding, tile, sampled):
    monkeypatch.setattr(cross_attention, "CPU_TILE", tile)
    decoder, latent = small()
    images, pixels = torch.rand(2, 3, 12, 14, dtype=torch.float64), torch.randperm(168)[: 100 if sampled else 168]
    values, masks, _ = textbook(decoder, latent)
    mse = (values - images).flatten(2)[..., pixels].square().mean()
    penalty = attention_overlap(3 * masks.flatten(2)[..., pixels])
    expected = (3 * 168 if sampled else 1) * mse + 0.3 * penalty

    total, terms = decoder.loss(latent, images, pixels if sampled else None, 0.3, summed=sampled)
    torch.testing.assert_close((total, terms), (expected, {"mse": mse, "penalty": penalty}))
    inputs = [latent, *decoder.parameters()]
    torch.testing.assert_close(torch.autograd.grad(2 * total, inputs), torch.autograd.grad(2 * expected, inputs))


def test_fast_form_equals_plain_form_at_the_published_widths():
    decoder, latent = CrossAttentionDecoder(CrossAttentionShape((8, 8), dim=64)), torch.randn(3, 3, 64)
    torch.testing.assert_close(decoder(latent), textbook(decoder, latent))


def test_a_subset_equals_those_pixels_of_the_whole_image():
    decoder, latent = small()
    pixels = torch.tensor([167, 0, 15, 90])
    whole, part = textbook(decoder, latent), decoder(latent, pixels)
    torch.testing.assert_close(part.values, whole.values.flatten(2)[..., pixels])
    torch.testing.assert_close(part.masks, whole.masks.flatten(2)[..., pixels])


def test_slot_order_permutes_masks_and_leaves_the_image():
    decoder, latent = small()
    order = [2, 0, 3, 1]
    first, second = decoder(latent), decoder(latent[:, order])
    torch.testing.assert_close(first.values, second.values)
    torch.testing.assert_close(first.masks[:, order], second.masks)
    torch.testing.assert_close(first.masks.sum(dim=1), torch.ones(2, 12, 14, dtype=torch.float64))


def test_overlap_is_the_sum_over_pairs_of_slots():
    attention = torch.rand(2, 4, 7)
    expected = sum(attention[:, j] * attention[:, k] for j, k in combinations(range(4), 2)).mean()
    torch.testing.assert_close(attention_overlap(attention), expected)
    assert attention_overlap(torch.eye(3)[None]) == 0
