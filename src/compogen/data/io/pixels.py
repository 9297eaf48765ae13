"""Arrays and tensors of pixels, in any usual type and order of axes, as the bytes that a dataset stores."""

from typing import Any

import numpy as np

from compogen.support.errors import CompogenError

CHANNELS = 1, 3, 4
FORMS = "a path, a PIL image, or an array or tensor [H, W], [H, W, 3] or [3, H, W]"


def as_pixels(picture: Any) -> np.ndarray:
    """One picture, as [H, W] or [H, W, C]."""
    if hasattr(picture, "detach"):
        picture = (picture.float() if picture.is_floating_point() else picture).detach().cpu().numpy()
    if not isinstance(picture, np.ndarray):
        raise CompogenError(f"An image must be {FORMS}, and not {type(picture).__name__}.")
    pixels = picture[..., None] if picture.ndim == 2 else picture
    if pixels.ndim == 3 and pixels.shape[2] not in CHANNELS:
        pixels = np.moveaxis(pixels, 0, 2)
    if pixels.ndim != 3 or pixels.shape[2] not in CHANNELS or not pixels.size:
        raise CompogenError(f"An image must be {FORMS}, and this has the shape {list(picture.shape)}.")
    return _as_bytes(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def as_frames(frames: np.ndarray, channels: int) -> np.ndarray:
    """As [..., H, W, channels]."""
    if frames.ndim < 3 or channels not in (frames.shape[-1], frames.shape[-3]) or not frames.size:
        raise CompogenError(
            f"This model takes frames [..., H, W, {channels}] or [..., {channels}, H, W], of uint8 or of floats from "
            f"0 to 1, and got {frames.dtype} {frames.shape}."
        )
    return _as_bytes(frames if frames.shape[-1] == channels else np.moveaxis(frames, -3, -1))


def _as_bytes(pixels: np.ndarray) -> np.ndarray:
    if pixels.dtype == np.uint8:
        return pixels
    top = 1 if pixels.dtype.kind in "fb" else 255
    # Resizing a float image can overshoot its range a little.
    if pixels.dtype.kind not in "fbiu" or not ((pixels >= -0.01 * top) & (pixels <= 1.01 * top)).all():
        raise CompogenError(
            f"An image's values must be integers from 0 to 255, or floats from 0 to 1. These are {pixels.dtype}, "
            "and outside that range. Scale them, and undo any normalisation."
        )
    return np.rint(pixels * (255 / top)).clip(0, 255).astype(np.uint8)
