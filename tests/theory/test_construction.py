import pytest
import torch
from torch.testing import assert_close

from compogen import CompogenError
from compogen.theory import construct, interaction, manifold_condition


def draws(*shape):
    return torch.randn(*shape, dtype=torch.float64)


def symmetric(latents, inputs):
    matrices = draws(latents, inputs, inputs)
    return (matrices + matrices.mT) / 2


def assert_theorem(jacobian, hessians):
    latents, inputs = jacobian.shape
    origin, latent = draws(inputs), draws(16, latents, 1)
    built = construct(jacobian, hessians, origin)

    def encoder(point):
        return built.encoder(point[None]).flatten()

    assert_close(built.generator(0 * latent[:1])[0], origin)
    assert_close(built.encoder(built.generator(3 * latent)), 3 * latent)
    assert_close(torch.func.jacrev(encoder)(origin), jacobian)
    assert_close(torch.func.jacrev(torch.func.jacrev(encoder))(origin), hessians)
    assert interaction(built.generator, latent).strengths[2] < 1e-12
    assert manifold_condition(built.encoder, built.generator, latent[:2]).max() < 1e-7


@pytest.mark.parametrize(("latents", "inputs"), [(1, 2), (2, 8), (3, 27), (4, 64), (2, 4), (3, 9)])
def test_any_derivatives_belong_to_the_inverse_of_an_additive_generator(latents, inputs):
    assert_theorem(draws(latents, inputs), symmetric(latents, inputs))


@pytest.mark.parametrize("matrix", [torch.zeros(8, 8), torch.eye(8), torch.ones(8, 8)], ids=["zero", "eye", "ones"])
def test_degenerate_hessians_are_covered(matrix):
    assert_theorem(draws(2, 8), matrix.double().expand(2, 8, 8))


def test_the_counterexample_of_remark_a6_is_refused_and_its_neighbours_are_not():
    jacobian, hessians = torch.eye(2, 8).double(), torch.zeros(2, 8, 8).double()
    hessians[0, 0, 1] = hessians[0, 1, 0] = 1
    with pytest.raises(CompogenError, match="Add a little noise"):
        construct(jacobian, hessians)
    assert_theorem(jacobian + 0.2 * draws(2, 8), hessians)


def test_results_keep_the_dtype():
    built, latent = construct(draws(2, 8).float(), symmetric(2, 8).float()), torch.randn(4, 2, 1)
    assert_close(built.encoder(built.generator(latent)), latent, atol=1e-3, rtol=0)


def test_mistakes_are_explained():
    for jacobian, hessians, message in [
        (draws(2, 8), symmetric(3, 8), "Got shapes"),
        (draws(2, 8), draws(2, 8, 8), "symmetric"),
        (draws(2, 8).long(), symmetric(2, 8), "finite floats"),
        (draws(2, 2), symmetric(2, 2), "d_x >= 4"),
        (draws(4, 8), symmetric(4, 8), "d_x >= 64"),
        (torch.zeros(2, 8).double(), symmetric(2, 8), "null set"),
    ]:
        with pytest.raises(CompogenError, match=message):
            construct(jacobian, hessians)
