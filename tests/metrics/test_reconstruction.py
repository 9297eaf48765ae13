import sys

import numpy as np
import pytest
import torch

from compogen import CompogenError
from compogen.metrics import lpips, mse, psnr, ssim

FIRST, SECOND = np.random.default_rng(0).random((2, 2, 6, 32, 33))


def test_known_answers():
    grey = np.full((1, 3, 12, 12), 0.5)
    assert mse(grey, grey + 0.1) == pytest.approx([0.01])
    assert psnr(grey, grey + 0.1) == pytest.approx([20])
    assert psnr(grey, grey) == pytest.approx([100])
    assert ssim(FIRST, FIRST) == pytest.approx([1, 1])
    assert np.abs(ssim(FIRST, SECOND)).max() < 0.1


def test_ssim_is_its_definition_on_one_window():
    one, other = FIRST[0, 0, :11, :11], (FIRST + SECOND)[0, 0, :11, :11] / 3
    bell = np.exp(-(np.arange(-5, 6) ** 2) / (2 * 1.5**2))
    weights = np.outer(bell, bell).ravel()
    means = np.average([one.ravel(), other.ravel()], axis=1, weights=weights)
    spread = np.cov(one.ravel(), other.ravel(), aweights=weights, ddof=0)
    luminance = (2 * means.prod() + 1e-4) / (np.square(means).sum() + 1e-4)
    expected = luminance * (2 * spread[0, 1] + 9e-4) / (np.trace(spread) + 9e-4)
    assert ssim(one[None, None], other[None, None]) == pytest.approx([expected])


def test_lpips_gives_its_network_single_pictures_from_minus_one_to_one():
    def network(one, other):
        assert one.shape[1:] == (3, 32, 33) and -1 <= one.min() < -0.99 and 0.99 < one.max() <= 1
        return (one - other).square().mean(dim=(1, 2, 3), keepdim=True)

    assert lpips(FIRST, SECOND, network) == pytest.approx(4 * mse(FIRST, SECOND), rel=1e-5)


def test_lpips_is_the_real_package_with_a_random_backbone():
    package = pytest.importorskip("lpips")
    network = package.LPIPS(net="alex", pnet_rand=True, verbose=False).eval()
    one, other = (torch.from_numpy(images[:, :3]).float() for images in (FIRST, SECOND))
    expected = network(one, other, normalize=True).detach().flatten().numpy()
    assert expected.min() > 0
    assert lpips(one, other, network) == pytest.approx(expected, rel=1e-4)
    assert lpips(one, one, network) == pytest.approx([0, 0])


def test_lpips_without_its_package_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "lpips", None)
    with pytest.raises(CompogenError, match=r"\[lpips\]"):
        lpips(FIRST, SECOND)


@pytest.mark.parametrize(
    ("measure", "decoded", "true", "cause"),
    [
        (mse, FIRST, FIRST[:1], "shapes"),
        (psnr, FIRST, FIRST.astype(np.uint8), "divide by 255"),
        (ssim, FIRST[..., :10], FIRST[..., :10], "11 x 11"),
        (lpips, FIRST[..., :31], FIRST[..., :31], "32 x 32"),
    ],
)
def test_bad_input(measure, decoded, true, cause):
    with pytest.raises(CompogenError, match=cause):
        measure(decoded, true)
