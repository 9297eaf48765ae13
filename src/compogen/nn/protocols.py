"""What search, replay and the losses ask of a model. A user's class needs no base class.

Images are floats in [0, 1], shaped [batch, channel, H, W]. A latent is [batch, slots, dim].
"""

from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import torch
from torch import Tensor
from torch.nn import functional


class Decoded(NamedTuple):
    """What a decoder may return in place of bare images.

    Attributes:
        values: Images [batch, channel, H, W], or [batch, channel, pixel] for a subset of pixels.
        masks: The same with slots in place of channels, summing to one over slots.
        penalty: The decoder's own regulariser, a scalar.

    Example:
        >>> layers = torch.rand(5, 2, 3, 8, 8)  # an image for each of two slots
        >>> Decoded(layers.mean(dim=1), masks=torch.full((5, 2, 8, 8), 0.5)).penalty is None
        True
    """

    values: Tensor
    masks: Tensor | None = None
    penalty: Tensor | None = None


class Posterior(NamedTuple):
    mean: Tensor
    log_variance: Tensor
    saliency: Tensor | None = None  # [batch, h, w] logits of where objects are, from encoders that locate them


@dataclass(frozen=True)
class Layout:
    """What a decoder's latent means. A decoder declares it as its `layout` attribute.

    Attributes:
        roles: A name for each slot. Slots of one role can stand in for each other.
        position: The dimensions that say where a slot is, and not what it is.

    Example:
        >>> Layout.background_first(slots=3, position_dims=2)
        Layout(roles=('background', 'object', 'object'), position=(0, 1))
    """

    roles: tuple[str, ...]
    position: tuple[int, ...] = ()

    @classmethod
    def background_first(cls, slots: int, position_dims: int) -> Self:
        """Slot 0 is the background, and the rest are objects whose first dimensions are their position."""
        return cls(("background",) + ("object",) * (slots - 1), tuple(range(position_dims)))


def background_first(background: Tensor, *objects: Tensor) -> Tensor:
    """A latent from the background's code [batch, dim] and the parts [batch, object, dim] of the objects' codes.

    Slot 0 is the background. The two roles have separate dimensions, so that one linear readout serves all slots.
    """
    others = torch.cat(objects, dim=-1)
    first = functional.pad(background[:, None], (others.shape[-1], 0))
    return torch.cat([first, functional.pad(others, (0, background.shape[-1]))], dim=1)


class Encoder(Protocol):
    def __call__(self, images: Tensor, /) -> Tensor: ...


class Decoder(Protocol):
    """Maps a latent to images, bare or as `Decoded`.

    It may also take `pixels`, a vector of row-major pixel indices, and then decodes only those.
    """

    def __call__(self, latent: Tensor, /) -> Decoded | Tensor: ...
