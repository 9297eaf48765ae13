import pytest
import torch
from torch.testing import assert_close

from compogen import CompogenError
from compogen.theory import cross_slot_penalty, inverse_condition, manifold_condition


def draws(*shape):
    return torch.randn(*shape, dtype=torch.float64)


def slots(*coordinates):
    return torch.stack(coordinates, dim=1)[..., None]


def test_the_inverse_of_an_additive_map_passes_though_it_is_not_additive_itself():
    mixing = draws(2, 2)

    def encoder(x):  # inverts x = (exp z1, z2 + z1^3) times the mixing matrix's inverse
        first, second = (x @ mixing).T
        return slots(first.log(), second - first.log() ** 3)

    points = (draws(6, 2).abs() + 0.5) @ mixing.inverse()
    assert inverse_condition(encoder, points).max() < 1e-10
    assert cross_slot_penalty(lambda x: encoder(x[..., 0]), points[..., None]).min() > 1e-2


def test_the_inverse_of_a_product_fails_by_the_known_amount():
    # For x = (z1, z1 z2), equation A.2 leaves -1 / z1 in both off-diagonal entries of g_2's matrix.
    points = draws(6, 2).abs() + 0.5
    with torch.inference_mode():
        residual = inverse_condition(lambda x: slots(x[:, 0], x[:, 1] / x[:, 0]), points.clone())
    assert_close(residual, 2**0.5 / points[:, 0])


def test_products_within_a_slot_are_allowed():
    def flat(x):
        return torch.stack([x[:, 0], x[:, 1], x[:, 2] - x[:, 0] * x[:, 1], x[:, 3]], dim=1)

    points = draws(3, 4)
    assert inverse_condition(lambda x: flat(x).view(-1, 2, 2), points).max() < 1e-12
    assert inverse_condition(lambda x: flat(x).view(-1, 4, 1), points).tolist() == pytest.approx([2**0.5] * 3)


def surface(z):
    first, second = z[:, 0, 0], z[:, 1, 0]
    return torch.stack([first, second, first.sin() + second**2], dim=1)


def left_inverse(x):
    off_surface = x[:, 2] - x[:, 0].sin() - x[:, 1] ** 2
    return slots(x[:, 0] + off_surface * x[:, 1].exp(), x[:, 1] + off_surface**2)


def test_a_left_inverse_fails_only_when_the_generator_is_not_additive():
    latent = draws(5, 2, 1)
    assert_close(left_inverse(surface(latent)), latent)
    assert manifold_condition(left_inverse, surface, latent).max() < 1e-12

    def saddle(z):
        return torch.cat([z[:, 0], z[:, 1], z[:, 0] * z[:, 1]], dim=1)

    def from_saddle(x):
        return slots(x[:, 0] + x[:, 2] - x[:, 0] * x[:, 1], x[:, 1])

    assert manifold_condition(from_saddle, saddle, latent).tolist() == pytest.approx([2**0.5] * 5)
    # The condition is necessary and not sufficient: a linear left inverse of the saddle passes.
    assert not manifold_condition(lambda x: x[:, :2, None], saddle, latent).any()


def test_it_equals_equation_3_4_as_written_in_any_chart():
    weights, chart, latent = draws(3, 2), draws(2, 2), draws(1, 2, 1)

    def encoder(x):
        return (x @ weights + x[..., :2] * x[..., 1:]).unsqueeze(-1)

    point = surface(latent)[0]
    tangents = torch.func.jacrev(surface)(latent).view(3, 2)
    inverse = torch.linalg.pinv(torch.func.jacrev(encoder)(point).view(2, 3) @ tangents @ tangents.pinverse())
    matrices = inverse.T @ torch.func.jacrev(torch.func.jacrev(encoder))(point).view(2, 3, 3) @ inverse
    expected = (matrices * (1 - torch.eye(2))).norm()[None]
    assert expected > 0.01
    assert_close(manifold_condition(encoder, surface, latent), expected)
    assert_close(manifold_condition(encoder, lambda z: surface(chart @ z), chart.inverse() @ latent), expected)


def test_mistakes_are_explained():
    with pytest.raises(CompogenError, match="manifold_condition"):
        inverse_condition(left_inverse, draws(2, 3))
    with pytest.raises(CompogenError, match="singular at point 0"):
        inverse_condition(lambda x: slots(x[:, 0], x[:, 0]), draws(2, 2))
    with pytest.raises(CompogenError, match="as many latents"):
        manifold_condition(lambda x: x[..., None], surface, draws(2, 2, 1))
