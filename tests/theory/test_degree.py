import pytest
import torch
from torch import nn

from compogen import CompogenError
from compogen.theory import cross_slot_penalty, interaction


@pytest.fixture
def latent():
    return torch.randn(32, 3, 2, dtype=torch.float64)


def additive(z):
    return (3 * z.prod(dim=2)).sin().sum(dim=1)


@pytest.mark.parametrize(
    ("function", "degree"),
    [
        (lambda z: torch.ones(len(z), 2), 0),
        (lambda z: z.prod(dim=2).sin(), 0),
        (additive, 1),
        (lambda z: additive(z) + z[:, 0, 0] * z[:, 2, 1], 2),
        (lambda z: additive(z) + z[:, 0, 0] ** 2 * z[:, 1, 1], 3),
        (lambda z: additive(z) + z[:, :, 0].prod(dim=1), 3),
        (lambda z: additive(z) + z[:, :2, 0].prod(dim=1) ** 2, 4),
        (lambda z: z[:, 0].sin() * z[:, 1], None),
    ],
)
def test_known_degrees(function, degree, latent):
    assert interaction(function, latent, max_order=5).degree == degree


def test_strength_of_a_product_is_known():
    # One slot's effect d is scaled by the other's values a and b: E (a - b)^2 d^2 / 2 E (a^2 + b^2) d^2 = 1 / 2.
    latent = torch.randn(20_000, 2, 1, dtype=torch.float64)
    assert interaction(lambda z: z.prod(dim=1), latent).strengths[2] == pytest.approx(0.5**0.5, abs=0.01)


def test_strengths_ignore_the_units_of_the_output_and_of_each_slot(attending):
    latent, maps, shift = (torch.randn(shape, dtype=torch.float64) for shape in ((6, 2, 4), (2, 4, 4), (2, 4)))
    moved = torch.einsum("bkd,kde->bke", latent, maps) + shift

    def rescaled(z):
        return 1000 * attending(torch.einsum("bkd,kde->bke", z - shift, maps.inverse())).values + 5

    strengths = interaction(attending, latent).strengths
    assert all(0.01 < strength < 1 for strength in strengths.values())
    assert interaction(rescaled, moved).strengths == pytest.approx(strengths)


def test_it_sees_the_relu_interactions_that_derivatives_miss(latent):
    network = nn.Sequential(nn.Flatten(), nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 4)).double()
    assert not cross_slot_penalty(network, latent).any()
    found = interaction(network, latent)
    assert found.degree is None and found.strengths[2] > 0.1


def test_tolerance_forgives_a_weak_interaction_and_the_default_only_rounding(latent):
    def nearly(z):
        return additive(z) + 0.01 * z[:, 0, 0] * z[:, 1, 0]

    assert interaction(nearly, latent.float()).degree == 2
    assert interaction(nearly, latent.float(), tolerance=0.05).degree == 1
    assert interaction(additive, latent.float()).degree == 1


def test_mistakes_are_explained(latent):
    for alike in latent[:1], latent[:1].expand(4, -1, -1):
        with pytest.raises(CompogenError, match="two or more different"):
            interaction(additive, alike)
    with pytest.raises(CompogenError, match="max_order"):
        interaction(additive, latent, max_order=0)
    with pytest.raises(CompogenError, match="non-finite"):
        interaction(torch.log, latent)
