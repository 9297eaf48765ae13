"""Which slot moves which pixel: Jacobian masks with J-ARI and JIS (Brady et al. 2025), and the sparsity of n = 0."""

from functools import partial, reduce
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from compogen.metrics.segmentation import foreground_ari
from compogen.models.cross_attention import CrossAttentionDecoder
from compogen.models.protocols import Decoded
from compogen.support.errors import CompogenError
from compogen.theory.derivatives import (
    Function,
    check_latent,
    differentiating,
    jacobian_columns,
    jacobian_rows,
    precise,
    values_of,
)

# Images differentiated at once: on a CPU, few enough that their activations stay in its cache.
CPU_IMAGES = 2
ACCELERATOR_IMAGES = 8


def _slot_norms(decoder: Function, latent: Tensor, copies: int = 1) -> Tensor:
    """[batch, slots, *output]: the L1 norm of each output value's derivative by each slot."""
    check_latent(latent)
    _, slots, dim = latent.shape
    parts = []
    with differentiating():
        for part in latent.detach().split(CPU_IMAGES if latent.device.type == "cpu" else ACCELERATOR_IMAGES):
            sizes = (precise(column.detach()).abs() for column in jacobian_columns(decoder, part, copies))
            parts.append(torch.stack([reduce(torch.add, islice(sizes, dim)) for _ in range(slots)], dim=1))
    return torch.cat(parts)


def _pixel_norms(decoder: Function, latent: Tensor, copies: int = 1) -> Tensor:
    norms = _slot_norms(decoder, latent, copies)
    return norms.sum(dim=2) if norms.ndim > 3 else norms


def _decode_pixels(decoder: CrossAttentionDecoder, wanted: Tensor, latent: Tensor) -> Decoded:
    return decoder(latent, wanted.nonzero()[:, 0])


def _wanted_pixel_norms(decoder: Function, latent: Tensor, only: Tensor | np.ndarray) -> Tensor:
    check_latent(latent)
    wanted = torch.as_tensor(only, device=latent.device) != 0
    with torch.no_grad():
        shape = values_of(decoder, latent[:1]).shape
    expected = (len(latent), *(shape[2:] or shape[1:]))
    if wanted.shape != expected:
        raise CompogenError(
            f"`only` must be {list(expected)}, and is {list(wanted.shape)}. Give it at the decoder's resolution."
        )
    if not isinstance(decoder, CrossAttentionDecoder):  # the others cost the same for any number of pixels
        return _pixel_norms(decoder, latent) * wanted[:, None]
    norms = precise(latent.new_zeros(*latent.shape[:2], wanted[0].numel()))
    for index, row in enumerate(wanted.flatten(1)):
        if row.any():
            copies = min(latent.shape[2], CPU_IMAGES * len(row) // int(row.sum()))
            norms[index, :, row] = _pixel_norms(partial(_decode_pixels, decoder, row), latent[index, None], copies)[0]
    return norms.unflatten(2, wanted.shape[1:])


def jacobian_masks(decoder: Function, latent: Tensor, only: Tensor | np.ndarray | None = None) -> Tensor:
    """[batch, slots, H, W]: the L1 norm of each pixel's Jacobian for each slot, normalised over slots.

    The decoder returns [batch, channel, H, W], [batch, channel, pixel] or [batch, pixel], and the masks follow.
    A pixel that no slot moves is shared equally, and so is one where `only` [batch, H, W] is zero. J-ARI and JIS need
    just the foreground, so passing the true masks as `only` saves time on the cross-attention decoder.
    """
    norms = _pixel_norms(decoder, latent) if only is None else _wanted_pixel_norms(decoder, latent, only)
    total = norms.sum(dim=1, keepdim=True)
    return torch.where(total == 0, 1 / norms.shape[1], norms / total)


def _labels(masks: Tensor, truth: Tensor | np.ndarray) -> np.ndarray:
    labels = truth.cpu().numpy() if isinstance(truth, Tensor) else np.asarray(truth)
    expected = (len(masks), *masks.shape[2:])
    if labels.shape != expected or labels.dtype.kind not in "biu":
        raise CompogenError(
            f"The true masks must be integers {list(expected)}, and are {labels.dtype} {list(labels.shape)}. "
            "Give each pixel its object's number, 0 for background, at the decoder's resolution."
        )
    return labels


def j_ari(masks: Tensor, truth: Tensor | np.ndarray) -> np.ndarray:
    """For each image, the foreground ARI of the slot that moves each pixel most. NaN with fewer than two objects.

    `masks` come from `jacobian_masks`. `truth` is [batch, H, W], with 0 for background.
    """
    return foreground_ari(masks.argmax(dim=1).cpu().numpy(), _labels(masks, truth))


def jis(masks: Tensor, truth: Tensor | np.ndarray | None = None) -> np.ndarray:
    """For each image, 1 where every foreground pixel answers to one slot and 0 where it answers equally to all.

    Without `truth`, all pixels count. It is NaN for an image with no foreground.
    """
    slots = masks.shape[1]
    if slots < 2:
        raise CompogenError("JIS compares slots, and these masks have one. Use a model with two slots or more.")
    largest = masks.detach().amax(dim=1).flatten(1).cpu().double()
    counted = torch.ones_like(largest) if truth is None else torch.from_numpy(_labels(masks, truth) > 0).flatten(1)
    mean = (largest * counted).sum(dim=1) / counted.sum(dim=1)
    return ((mean - 1 / slots) / (1 - 1 / slots)).numpy()


def _overlap(norms: Tensor) -> Tensor:
    """The products of `norms` [batch, slots, value] over pairs of slots, as a share of the most they could be."""
    total = norms.sum(dim=1, keepdim=True)
    most = total.square().sum(dim=(1, 2)) * (1 - 1 / norms.shape[1])
    return torch.where(most == 0, 0.0, (norms * (total - norms)).sum(dim=(1, 2)) / most)


def decoder_overlap(decoder: Function, latent: Tensor) -> Tensor:
    """For each latent, 0 where no output depends on two slots (the case n = 0), up to 1 where all do so equally."""
    return _overlap(_slot_norms(decoder, latent).flatten(2))


def encoder_overlap(encoder: Function, points: Tensor) -> Tensor:
    """For each point, 0 where no input feeds two slots (section 3.1, n = 0), up to 1 where all do so equally."""
    with differentiating():
        return _overlap(precise(jacobian_rows(encoder, points)).abs().sum(dim=2))
