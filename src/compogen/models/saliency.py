"""Teaching a saliency map to point at the blobs of a foreground."""

from torch import Tensor
from torch.nn import functional

from compogen.models.windows import centred


def blurred(foreground: Tensor, cells: tuple[int, ...], window: float) -> Tensor:
    """How much of `foreground` [batch, H, W] lies around each cell [batch, cell] of a grid."""
    blurs = []
    for count, size in zip(cells, foreground.shape[1:], strict=True):
        offsets = centred(count, foreground)[:, None] * size / count - centred(size, foreground)
        blurs.append((-((offsets / (window / 6)) ** 2) / 2).exp())
    return (blurs[0] @ foreground @ blurs[1].T).flatten(1)


def saliency_loss(saliency: Tensor, foreground: Tensor, window: float) -> Tensor:
    """How far saliency logits [batch, h, w] are from peaks on the blobs of `foreground` [batch, H, W]."""
    peaks = blurred(foreground.float(), saliency.shape[1:], window) ** 4 + 1e-12
    target = peaks / peaks.sum(dim=1, keepdim=True)
    return functional.kl_div(saliency.flatten(1).log_softmax(dim=1), target, reduction="batchmean")
