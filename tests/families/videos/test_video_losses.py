from itertools import product

import pytest
import torch
from torch import nn
from torch.nn import functional

from compogen.interfaces.video_config import (
    SHARPNESS,
    Contrast,
    autoencoder_loss,
    contrastive_dynamics_loss,
    contrastive_static_loss,
    sequential_autoencoder_loss,
)
from compogen.nn.layers import ConvDecoder, Convolution
from compogen.nn.world_model import ActionCode, MlpDynamics, WorldModel
from compogen.training.frames import Clips, random_shift


def model_of(slots):
    encoder = nn.Sequential(nn.Flatten(), nn.Linear(48, 2 * slots), nn.Unflatten(1, (slots, 2)))
    decoder = ConvDecoder((3, 4, 4), [Convolution(2, 3)], 8, 2 * slots)
    return WorldModel(encoder, ActionCode(slots, count=2), MlpDynamics(2, 2, 8), decoder)


def clips_at(*starts):
    return Clips(torch.rand(len(starts), 3, 3, 4, 4), torch.randint(2, (len(starts), 2)), torch.tensor(starts))


@pytest.mark.parametrize("anchor", ["prediction", "state"])
def test_the_contrastive_loss_equals_equation_7_written_out(anchor):
    model, clips = model_of(3), clips_at(0, 2, 5)  # the first two share a frame
    latents = model.encode(clips.frames)
    predicted = model.predict(latents[:, :2], clips.actions)
    anchors = predicted if anchor == "prediction" else latents

    def energy(first, second):
        return 2 * (first - second).square().sum() / 3

    positive = sum(energy(predicted[clip, t], latents[clip, t + 1]) for clip, t in product(range(3), range(2))) / 6
    hinges = torch.stack(
        [
            functional.relu(0.3 - energy(anchors[one, t], latents[other, u]))
            for (one, other), t, u in product([(0, 2), (1, 2), (2, 0), (2, 1)], (0, 1), (1, 2))
        ]
    )
    assert 0 < (hinges > 0).sum() < len(hinges)
    found = contrastive_dynamics_loss(model, clips, Contrast(margin=0.3, scale=2, anchor=anchor)).total
    torch.testing.assert_close(found, positive + hinges.mean())


def test_the_inverse_loss_names_each_action_by_the_other_steps_changes():
    model, clips = model_of(2), clips_at(0, 9, 20)._replace(actions=torch.tensor([[0, 1], [1, 1], [0, 1]]))
    changes, actions = model.encode(clips.frames).diff(dim=1).reshape(6, 4), clips.actions.flatten()
    changes = changes / changes.square().sum(dim=1).mean().sqrt()
    logits = [
        changes[step] @ changes[(actions == action) & (torch.arange(6) != step)].mean(dim=0)
        for step, action in product(range(6), range(2))
    ]
    ours, published = (contrastive_dynamics_loss(model, clips, Contrast(inverse=weight)).total for weight in (2, 0))
    expected = functional.cross_entropy(SHARPNESS * torch.stack(logits).view(6, 2), actions)
    torch.testing.assert_close(ours - published, 2 * expected)


def test_a_collapsed_encoder_pays_the_whole_margin():
    model = model_of(1)
    nn.init.zeros_(model.encoder[1].weight)
    nn.init.constant_(model.encoder[1].bias, 1e4)
    assert contrastive_static_loss(model, clips_at(0, 9), Contrast(margin=3, shift=1)).total == 3


def test_clips_that_all_overlap_have_no_negatives():
    assert contrastive_dynamics_loss(model_of(1), clips_at(0, 1), Contrast()).terms["negative"] == 0


def test_the_static_loss_pulls_a_frame_towards_its_shifted_view():
    model, clips = model_of(1), clips_at(0, 9)
    assert contrastive_static_loss(model, clips, Contrast(shift=0)).terms["positive"] < 1e-10
    assert contrastive_static_loss(model, clips, Contrast(shift=2)).terms["positive"] > 1e-3


def test_a_random_shift_is_a_crop_of_the_padded_image():
    image = torch.rand(1, 3, 5, 6)
    padded = functional.pad(image, (1, 1, 1, 1), mode="replicate")[0]
    crops = [padded[:, top : top + 5, left : left + 6] for top, left in product(range(3), repeat=2)]
    matches = torch.tensor(
        [[view.equal(crop) for crop in crops] for view in random_shift(image.repeat(99, 1, 1, 1), 1)]
    )
    assert matches.any(dim=1).all() and matches.any(dim=0).all()


def test_the_autoencoding_losses_equal_equations_4_and_5():
    model, clips = model_of(1), clips_at(0)
    frames = clips.frames[0]
    latents = model.encoder(frames)
    static = (frames - model.decoder(latents).values).square().sum() / 3
    predicted = model.predict(latents[None, :2], clips.actions)[0]
    dynamic = (frames[1:] - model.decoder(predicted).values).square().sum() + (latents[1:] - predicted).square().sum()
    torch.testing.assert_close(autoencoder_loss(model, clips).total, static)
    torch.testing.assert_close(autoencoder_loss(model, clips, frozen_encoder=True).total, static)
    torch.testing.assert_close(sequential_autoencoder_loss(model, clips).total, dynamic / 2)


def test_the_detached_error_trains_the_dynamics_alone_and_leaves_the_logged_loss():
    model, clips = model_of(1), clips_at(0, 9)
    published, ours = (sequential_autoencoder_loss(model, clips, weight) for weight in (0, 5))
    torch.testing.assert_close(ours.total, published.total)
    for name, weights in model.named_parameters():
        before, after = (torch.autograd.grad(one.total, weights, retain_graph=True)[0] for one in (published, ours))
        if name.startswith("dynamics"):
            before = before + 5 * torch.autograd.grad(published.terms["prediction"], weights, retain_graph=True)[0]
        torch.testing.assert_close(after, before, atol=1e-4, rtol=1e-4)
