"""How close decoded images are to true ones. Images are floats in [0, 1], [image, channel, H, W]; each gets a score."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.ndimage import gaussian_filter
from torch import Tensor

from compogen.metrics.codes import as_array
from compogen.support.errors import CompogenError, require

SSIM_SIGMA, SSIM_RADIUS = 1.5, 5
SMALLEST_LPIPS_SIDE = 32  # AlexNet's poolings leave nothing of a smaller image
IMAGES_AT_ONCE = 64
TRUE_SLACK, DECODED_SLACK = 0.25, 10  # beyond [0, 1]: resizing overshoots a little, and an unclamped decoder more


def _paired(decoded: ArrayLike, truth: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    first, second = as_array(decoded), as_array(truth)
    if first.shape != second.shape or first.ndim != 4:
        raise CompogenError(f"The images have shapes {first.shape} and {second.shape}. Give both as [image, C, H, W].")
    if first.dtype.kind != "f" or second.dtype.kind != "f":
        raise CompogenError(f"The images are {first.dtype} and {second.dtype}. Give floats in [0, 1]: divide by 255.")
    return first.astype(np.float64), second.astype(np.float64)


def _paired_in_range(decoded: ArrayLike, truth: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """For the measures whose constants take 1 as white."""
    pair = _paired(decoded, truth)
    for name, images, slack in zip(("decoded", "true"), pair, (DECODED_SLACK, TRUE_SLACK), strict=True):
        if (images < -slack).any() or (images > 1 + slack).any():
            raise CompogenError(
                f"The {name} images have values from {np.nanmin(images):.3g} to {np.nanmax(images):.3g}. "
                "Give floats in [0, 1]: divide by 255, or undo any normalisation."
            )
    return pair


def mse(decoded: ArrayLike, truth: ArrayLike) -> np.ndarray:
    """Each image's mean squared error, as [image].

    Args:
        decoded: Floats in [0, 1], [image, channel, H, W], as an array or a tensor.
        truth: The true images, in the same form.

    Example:
        >>> mse(np.zeros((1, 3, 4, 4)), np.full((1, 3, 4, 4), 0.5)).tolist()
        [0.25]
    """
    first, second = _paired(decoded, truth)
    return np.square(first - second).mean(axis=(1, 2, 3))


def psnr(decoded: ArrayLike, truth: ArrayLike) -> np.ndarray:
    """Each image's peak signal-to-noise ratio in decibels, as [image].

    An exact copy scores 100 and not infinity, so that means stay finite.

    Args:
        decoded: Floats in [0, 1], [image, channel, H, W], as an array or a tensor.
        truth: The true images, in the same form.

    Example:
        >>> psnr(np.zeros((1, 3, 4, 4)), np.full((1, 3, 4, 4), 0.1)).round(1).tolist()
        [20.0]
    """
    return -10 * np.log10(np.maximum(mse(*_paired_in_range(decoded, truth)), 1e-10))


def ssim(decoded: ArrayLike, truth: ArrayLike) -> np.ndarray:
    """Each image's structural similarity (Wang et al. 2004), as [image].

    It is taken in 11 x 11 Gaussian windows, and averaged over windows and channels.

    Args:
        decoded: Floats in [0, 1], [image, channel, H, W], with sides of 11 or more.
        truth: The true images, in the same form.

    Example:
        >>> images = np.random.default_rng(0).random((2, 3, 16, 16))
        >>> ssim(images, images).round(3).tolist()
        [1.0, 1.0]
    """
    first, second = _paired_in_range(decoded, truth)
    if min(first.shape[2:]) <= 2 * SSIM_RADIUS:
        raise CompogenError(f"SSIM needs images of 11 x 11 or more, and these are {first.shape[2:]}. Enlarge them.")

    def local_mean(values: np.ndarray) -> np.ndarray:
        inside = slice(SSIM_RADIUS, -SSIM_RADIUS)
        return gaussian_filter(values, SSIM_SIGMA, radius=SSIM_RADIUS, axes=(2, 3))[..., inside, inside]

    one, other = local_mean(first), local_mean(second)
    variances = local_mean(first**2 + second**2) - one**2 - other**2
    covariance = local_mean(first * second) - one * other
    luminance = (2 * one * other + 0.01**2) / (one**2 + other**2 + 0.01**2)
    return (luminance * (2 * covariance + 0.03**2) / (variances + 0.03**2)).mean(axis=(1, 2, 3))


def lpips_network() -> Callable[[Tensor, Tensor], Tensor]:
    """The `lpips` package's AlexNet distance. torchvision downloads its weights on first use."""
    try:
        return require("lpips", "lpips", "LPIPS").LPIPS(net="alex", verbose=False).eval()
    except OSError as error:
        raise CompogenError(
            f"LPIPS could not get AlexNet's weights ({error}). Run once online, or copy them to TORCH_HOME."
        ) from error
    except RuntimeError as error:
        raise CompogenError(f"LPIPS could not start ({error}). Install the torchvision made for your torch.") from error


@torch.no_grad()
def lpips(
    decoded: ArrayLike, truth: ArrayLike, network: Callable[[Tensor, Tensor], Tensor] | None = None
) -> np.ndarray:
    """Each image's perceptual distance (Zhang et al. 2018), as [image].

    By default this needs the `lpips` extra, and torchvision then downloads AlexNet's weights. It has been checked
    against `lpips` 0.1.4 with a random backbone only, and never with those weights.

    Args:
        decoded: Floats in [0, 1], [image, channel, H, W], with sides of 32 or more. Pictures stacked in one frame's
            channels are averaged.
        truth: The true images, in the same form.
        network: An `lpips.LPIPS` on the CPU, to reuse one or to choose another backbone. It is called with two
            batches [picture, 3, H, W] in [-1, 1].

    Example:
        >>> def stand_in(one, other):  # so that this example downloads nothing
        ...     return (one - other).abs().mean(dim=(1, 2, 3))
        >>> lpips(np.zeros((1, 3, 32, 32)), np.ones((1, 3, 32, 32)), stand_in).tolist()
        [2.0]
    """
    first, second = _paired_in_range(decoded, truth)
    count, channels, height, width = first.shape
    if channels % 3 or min(height, width) < SMALLEST_LPIPS_SIDE:
        raise CompogenError(
            f"LPIPS needs colour images of {SMALLEST_LPIPS_SIDE} x {SMALLEST_LPIPS_SIDE} or more, and these have "
            f"{channels} channels of {height} x {width}. Use a larger resolution, or score by SSIM."
        )
    network = network or lpips_network()
    one, other = (
        torch.from_numpy(2 * images - 1).float().reshape(-1, 3, height, width).split(IMAGES_AT_ONCE)
        for images in (first, second)
    )
    return torch.cat([network(*pair) for pair in zip(one, other, strict=True)]).view(count, -1).mean(dim=1).numpy()
