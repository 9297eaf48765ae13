"""What search, replay and the losses ask of a model. A user's class needs no base class.

Images are floats in [0, 1], shaped [batch, channel, H, W]. A latent is [batch, slots, dim].
"""

from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

from torch import Tensor


class Decoded(NamedTuple):
    values: Tensor  # [batch, channel, H, W], or [batch, channel, pixel] for a subset of pixels
    masks: Tensor | None = None  # the same with slots for channels; sums to one over slots
    penalty: Tensor | None = None  # the decoder's own regulariser, a scalar


class Posterior(NamedTuple):
    mean: Tensor
    log_variance: Tensor
    saliency: Tensor | None = None  # [batch, h, w] logits of where objects are, from encoders that locate them


@dataclass(frozen=True)
class Layout:
    """What a decoder's latent means. A decoder declares it as its `layout` attribute."""

    roles: tuple[str, ...]  # one for each slot; slots of one role can stand in for each other
    position: tuple[int, ...] = ()  # the dimensions that say where a slot is, and not what it is

    @classmethod
    def background_first(cls, slots: int, position_dims: int) -> Self:
        """Slot 0 is the background, and the rest are objects whose first dimensions are their position."""
        return cls(("background",) + ("object",) * (slots - 1), tuple(range(position_dims)))


class Encoder(Protocol):
    def __call__(self, images: Tensor, /) -> Tensor: ...


class Decoder(Protocol):
    """Maps a latent to images, bare or as `Decoded`.

    It may also take `pixels`, a vector of row-major pixel indices, and then decodes only those.
    """

    def __call__(self, latent: Tensor, /) -> Decoded | Tensor: ...
