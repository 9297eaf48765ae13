"""Pixels of any depth, colour profile, type and order of axes, as the 8-bit sRGB that a dataset stores."""

import io
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np
from PIL import Image, ImageCms

from compogen.support.errors import CompogenError

CHANNELS = 1, 3, 4
FORMS = "a path, a PIL image, or an array or tensor [H, W], [H, W, 3] or [3, H, W]"
FILL = (128, 128, 128)  # behind transparent pixels, and around an image of another shape


class Levels(NamedTuple):
    """The values of over 8 bits that become black and white. Microscopes and thermal cameras seldom fill the range."""

    black: float
    white: float

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        """White is 1 for floats up to that, and otherwise the top of 8, 10, 12, ... bits, as sensors have."""
        values = np.nan_to_num(np.atleast_3d(values)[..., :3], posinf=0, neginf=0)  # without alpha
        black, top = min(0.0, float(values.min())), float(values.max())
        if values.dtype.kind == "f" and top <= 1:
            return cls(black, 1.0)
        bits = max(8, int(top).bit_length())
        return cls(black, float(2 ** (bits + bits % 2) - 1))

    def joined(self, other: "Levels") -> "Levels":
        return Levels(min(self.black, other.black), max(self.white, other.white))

    def to_8_bits(self, values: np.ndarray) -> Image.Image:
        shares = (np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0) - self.black) / (self.white - self.black)
        return Image.fromarray((shares * 255).round().clip(0, 255).astype(np.uint8))


def is_deep_grey(image: Image.Image) -> bool:
    return image.mode.startswith("I") or image.mode == "F"


def to_rgb(image: Image.Image, levels: Levels | None = None) -> Image.Image:
    """Opaque sRGB, with no metadata. `levels` are those of the set that the image belongs to."""
    if is_deep_grey(image):  # Pillow would clip it to 255
        image = (levels or Levels.of(np.asarray(image))).to_8_bits(np.asarray(image))
    alpha = image.convert("RGBA").getchannel("A") if image.has_transparency_data else None
    transform = profile_transform(image)
    plain = image if alpha is None else image.convert("RGBA")
    rgb = transform.apply(plain.convert(transform.input_mode)) if transform else plain.convert("RGB")
    if alpha is not None:
        rgb.putalpha(alpha)
        rgb = Image.alpha_composite(Image.new("RGBA", image.size, FILL), rgb).convert("RGB")
    rgb.info = {}
    return rgb


def profile_transform(image: Image.Image) -> ImageCms.ImageCmsTransform | None:
    """From its colour profile to sRGB. None where that changes nothing, or the profile is invalid, as in browsers."""
    profile, mode = image.info.get("icc_profile"), {"L": "L", "LA": "L", "CMYK": "CMYK"}.get(image.mode, "RGB")
    return _transform(profile, mode) if isinstance(profile, bytes) else None


@lru_cache(maxsize=8)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        return None
    colours = Image.fromarray((np.indices((6, 6, 6)).T * 51).astype(np.uint8).reshape(1, -1, 3)).convert(mode)
    change = np.asarray(transform.apply(colours), dtype=int) - np.asarray(colours.convert("RGB"))
    return transform if np.abs(change).max() > 2 else None  # sRGB's own profiles differ by rounding


def as_pixels(picture: Any) -> np.ndarray:
    """One image, as [H, W] or [H, W, C]."""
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
