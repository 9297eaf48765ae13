"""The benchmarks compare like with like: each fast path against the plain form that it is timed against."""

import copy

import pytest
import torch
from torch import nn

from benchmarks import plain
from compogen.families import contrastive
from compogen.families.slot_vae.model import slot_vae_loss
from compogen.interfaces.parts import LossConfig
from compogen.interfaces.video_config import Contrast, contrastive_dynamics_loss
from compogen.metrics.readout import matched_cross_entropy
from compogen.nn import cross_attention
from compogen.nn.cross_attention import CrossAttentionDecoder, CrossAttentionShape
from compogen.nn.layers import Convolution
from compogen.nn.slot_encoders import SlotEncoder, TransformerSlots, ViT
from compogen.nn.world_model import ActionCode, GraphDynamics, WorldModel, smooth
from compogen.training.frames import Clips
from compogen.training.state import seeded


def assert_same_loss(first, second, *modules):
    weights = list(nn.ModuleList(modules).parameters())
    torch.testing.assert_close(first, second)
    torch.testing.assert_close(*(torch.autograd.grad(loss, weights) for loss in (first, second)))


def slot_encoder():
    return SlotEncoder(ViT((12, 12), 4, 8, 1, 2), TransformerSlots(8, 3, 1, 2), 8, 5).double()


def test_the_vae_loss_equals_the_plain_one(monkeypatch):
    monkeypatch.setattr(cross_attention, "CPU_TILE", 1)
    encoder, decoder = slot_encoder(), CrossAttentionDecoder(CrossAttentionShape((12, 12), 5, 10, 3, 4, 9)).double()
    images = torch.rand(2, 3, 12, 12, dtype=torch.float64)
    with seeded(0):
        ours = slot_vae_loss(
            encoder, decoder, images, LossConfig(kl=0.2, penalty=0.6, ramp=0.5, error="sum"), 0.25
        ).total
    with seeded(0):
        assert_same_loss(ours, plain.vae_loss(encoder, decoder, images, 0.1, 0.3), encoder, decoder)


def test_the_supervised_loss_equals_the_plain_one():
    encoder, readout = slot_encoder(), nn.Linear(5, 7).double()
    images, targets = torch.rand(4, 3, 12, 12).double(), torch.randint(7, (4, 3))
    ours = matched_cross_entropy(readout(encoder(images)), targets)
    assert_same_loss(ours, plain.supervised_loss(encoder, readout, images, targets), encoder, readout)


def cswm():
    encoder = contrastive.ObjectMapEncoder((3, 6, 6), [*2 * [Convolution(4, 3, 1, 1)], Convolution(3, 3, 1, 1)], 8, 2)
    model = WorldModel(encoder, ActionCode(3, 6, per_slot=2), GraphDynamics(3, 2, 2, 8)).double()
    for weight in model.parameters():
        weight.data += 0.2 * torch.randn_like(weight)
    return model


def test_the_cswm_loss_on_windows_is_the_plain_ones_mean_over_negatives_from_other_clips():
    model, frames, actions = cswm().eval(), torch.rand(2, 3, 3, 6, 6).double(), torch.randint(6, (2, 2))
    ours = contrastive_dynamics_loss(model, Clips(frames, actions, torch.tensor([0, 9])), Contrast(scale=2))
    transitions = frames[:, :-1].flatten(0, 1), actions.flatten(), frames[:, 1:].flatten(0, 1)
    losses = [plain.cswm_loss(model, *transitions, torch.tensor(other)) for other in ([2, 3, 0, 1], [3, 2, 1, 0])]
    assert ours.terms["negative"] > 0
    assert_same_loss(ours.total, sum(losses) / 2, model)


@pytest.mark.parametrize(("chunk", "smoothed"), [(1, False), (3 * 4 * 36, False), (1, True)])
def test_chunked_convolutions_equal_whole_ones_in_value_gradient_and_running_statistics(monkeypatch, chunk, smoothed):
    monkeypatch.setattr(contrastive, "MOST_UNCHUNKED", 0)
    monkeypatch.setattr(contrastive, "CHUNK", chunk)
    model = cswm()
    if smoothed:
        smooth(model)
    chunked, images, probe = model.encoder, torch.rand(7, 3, 6, 6).double(), torch.randn(7, 3, 2).double()
    whole = copy.deepcopy(chunked)
    found, expected = chunked(images), whole.head(whole.maps(images).flatten(2))
    torch.testing.assert_close((found, chunked.state_dict()), (expected, whole.state_dict()))
    torch.testing.assert_close(
        torch.autograd.grad(found, list(chunked.parameters()), probe),
        torch.autograd.grad(expected, list(whole.parameters()), probe),
    )
