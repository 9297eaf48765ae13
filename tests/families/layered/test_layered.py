import math

import pytest
import torch
from scipy.stats import multivariate_t
from torch.nn import functional

from compogen.families.layered.decoder import OUTLIERS, BackgroundModel, LayeredDecoder, LayeredShape, student
from compogen.families.layered.encoder import LayeredEncoder
from compogen.families.layered.model import PRESETS
from compogen.families.layered.training import layered_loss
from compogen.interfaces.parts import LayersConfig

SHAPE = LayeredShape((16, 24), slots=4, dim=13, texture_dim=2, background_dim=3, window=8, canvas=8)


def test_the_nearer_object_covers_the_other_and_an_absent_one_paints_nothing(squares):
    latent = squares.latent(("red", -2, -2, 8), ("blue", 2, 2, -8))
    owner = torch.zeros(32, 32, dtype=torch.long)
    owner[15:21, 15:21] = 2
    owner[11:17, 11:17] = 1
    values, masks, _ = squares.decoder(latent)
    torch.testing.assert_close(masks[0], functional.one_hot(owner, 4).permute(2, 0, 1).float(), atol=1e-3, rtol=0)
    colours = torch.tensor([[0.5, 0.5, 0.5], [1, 0, 0], [0, 0, 1]])
    torch.testing.assert_close(values[0].permute(1, 2, 0), colours[owner], atol=1e-3, rtol=0)
    assert squares.decoder(squares.latent(("red", -2, -2, -8), ("blue", 2, 2, 8))).masks[0, 2, 16, 16] > 0.99


def test_layers_equal_a_plain_weighted_sum_of_resampled_canvases():
    decoder = LayeredDecoder(SHAPE, 8).double()
    objects = SHAPE.split(torch.randn(2, 4, 13, dtype=torch.float64))[1]._replace(presence=0.2 + torch.rand(2, 3) / 2)
    colour, alpha, _ = decoder.canvases(objects.appearance)
    pixels = torch.cartesian_prod(torch.arange(16) - 7.5, torch.arange(24) - 11.5).view(16, 24, 2)
    grid = (pixels - objects.position.view(6, 1, 1, 2)) / (4 * objects.scale.exp().view(6, 1, 1, 1))
    pasted = functional.grid_sample(
        torch.cat([colour * alpha, alpha], 2).flatten(0, 1), grid.flip(-1), align_corners=False
    )
    paint, cover = (pasted.view(2, 3, 4, 16, 24) * objects.presence.view(2, 3, 1, 1, 1)).split([3, 1], dim=2)
    nearness = objects.depth.exp().view(2, 3, 1, 1, 1)
    layers = decoder.layers(objects)
    torch.testing.assert_close(layers.cover, 1 - (1 - cover).prod(dim=1))
    torch.testing.assert_close(layers.colour, (paint * nearness).sum(1) / ((cover * nearness).sum(1) + 1e-7))


def test_a_subset_equals_those_pixels_of_the_whole_image():
    decoder, latent, pixels = LayeredDecoder(SHAPE, 8), torch.randn(2, 4, 13), torch.tensor([200, 0, 54])
    torch.testing.assert_close(decoder(latent, pixels).values, decoder(latent).values.flatten(2)[..., pixels])


def test_texture_changes_colours_and_never_the_outline():
    decoder, appearance = LayeredDecoder(SHAPE, 8), torch.randn(1, 1, 5).repeat(1, 2, 1)
    appearance[0, 1, SHAPE.shape_dim :] += 1
    colour, alpha, _ = decoder.canvases(appearance)
    torch.testing.assert_close(alpha[0, 0], alpha[0, 1])
    assert (colour[0, 0] - colour[0, 1]).abs().mean() > 0.01


def test_a_latent_survives_being_split_and_joined():
    latent = SHAPE.join(*SHAPE.split(torch.randn(5, 4, 13)))
    torch.testing.assert_close(SHAPE.join(*SHAPE.split(latent)), latent, atol=1e-3, rtol=0)


def test_the_student_density_equals_scipys():
    point = torch.tensor([0.3, -1.0, 2.0])
    assert student(point.square().sum(), 4) == pytest.approx(multivariate_t([0, 0, 0], df=4).logpdf(point), abs=1e-5)


def test_a_backgrounds_density_integrates_to_one():
    model, steps = BackgroundModel((1, 1), 2, 4), torch.linspace(-2, 3, 70)
    with torch.no_grad():
        model.spreads.bias.copy_(torch.tensor([0.0, -0.2, 0.1, 1.0, -0.5, 0.7]))
        colours = torch.cartesian_prod(steps, steps, steps).view(-1, 3, 1, 1)
        odds = model(torch.ones(len(colours), 2), colours).odds
    inliers = (odds + math.log(OUTLIERS)).exp().sum() * (steps[1] - steps[0]) ** 3
    assert inliers == pytest.approx(1 - OUTLIERS, abs=0.005)


@pytest.mark.parametrize("colour", [(1.0, 0, 0), (0, 0, 1.0), (1.0, 1, 1), (1.0, 1, 0)])
def test_a_background_that_is_sure_of_another_colour_still_learns_a_saturated_one(colour):
    decoder = LayeredDecoder(SHAPE, 8)
    background = decoder.background
    encoder = LayeredEncoder(SHAPE, background, cell=2, width=6, hidden=8)
    with torch.no_grad():
        background.colours.weight.zero_()
        background.colours.bias.fill_(0.1)
        background.spreads.bias.view(6, -1)[:3] = 10
    images = torch.tensor(colour).view(1, 3, 1, 1).expand(2, 3, *SHAPE.resolution)
    weights = LayersConfig(**PRESETS["layered"]["layers"])
    torch.nn.ModuleList([encoder, decoder]).requires_grad_(False)
    optimiser = torch.optim.SGD([background.colours.bias.requires_grad_()], lr=1)
    for _ in range(60):
        optimiser.zero_grad()
        layered_loss(encoder, decoder, images, weights, torch.tensor(0.05))[0].total.backward()
        background.colours.bias.grad.clamp_(-0.02, 0.02)
        optimiser.step()
    torch.testing.assert_close(background.mean(torch.zeros(2, 3)), images, atol=0.05, rtol=0)


def test_peaks_come_in_order_and_a_second_slot_on_one_object_is_emptied():
    encoder = LayeredEncoder(SHAPE, BackgroundModel((16, 24), 3, 4), cell=2, width=6, hidden=8)
    saliency = torch.zeros(8, 12)
    saliency[1, 2], saliency[1, 3], saliency[6, 9] = 50, 40, 30
    peaks = encoder.peaks(saliency.view(1, -1), 2)
    torch.testing.assert_close(peaks[0], torch.tensor([[-5.0, -7], [5, 7]]), atol=1e-3, rtol=0)
    objects = SHAPE.split(torch.ones(1, 4, 13))[1]._replace(position=torch.tensor([[[0.0, 0], [5, 5], [1, 0]]]))
    assert encoder.distinct(objects).presence.tolist() == [[1, 1, 0]]


@pytest.mark.parametrize(("exclusion", "kept"), [(0.42, [1, 0, 1]), (0.25, [1, 0, 1]), (0.18, [1, 1, 1])])
def test_slots_may_be_nearer_only_once_replay_has_taught_overlaps(exclusion, kept):
    encoder = LayeredEncoder(SHAPE, BackgroundModel((16, 24), 3, 4), cell=2, width=6, hidden=8)
    encoder.exclusion.fill_(exclusion)
    position = SHAPE.window * torch.tensor([[[0.0, 0], [0, 0.26], [0, -0.28]]])
    objects = SHAPE.split(torch.ones(1, 4, 13))[1]._replace(position=position)
    assert encoder.distinct(objects).presence.tolist() == [kept]
