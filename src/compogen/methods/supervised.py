"""Paper G's supervised objective (section 5.1): cross-entropy on each slot, matched to the unordered labels."""

from torch import Tensor, nn

from compogen.metrics.readout import matched_cross_entropy
from compogen.training.loop import Loss


def supervised_loss(encoder: nn.Module, readout: nn.Module, images: Tensor, targets: Tensor) -> Loss:
    return Loss(matched_cross_entropy(readout(encoder(images)), targets), {})
